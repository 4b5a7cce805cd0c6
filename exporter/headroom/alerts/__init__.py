"""What can fire, what is firing, and the same alerts as rule files."""
