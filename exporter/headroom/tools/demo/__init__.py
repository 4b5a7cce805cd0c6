"""`headroom demo`: a small place that fills for real, and the account of it."""
