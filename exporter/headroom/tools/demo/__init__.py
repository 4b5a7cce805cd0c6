"""`headroom demo`: fills a small private volume, and prints the daemon's warnings as they come."""
