"""What to change: one module for each kind of trouble. A server's own flags and wording are in its module."""
