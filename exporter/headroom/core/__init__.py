"""The plain data that every other layer shares. It imports from none of them."""
