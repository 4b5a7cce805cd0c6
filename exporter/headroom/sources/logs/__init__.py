"""Follows log files, and counts their error lines."""
