"""Request sizes, and the limits on them."""
