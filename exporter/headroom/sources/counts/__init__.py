"""What is counted against a limit: descriptors, and tasks."""
