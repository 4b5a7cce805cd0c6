"""What headroom can and cannot see from where it runs."""
