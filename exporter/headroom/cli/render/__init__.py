"""What the commands print or draw."""
