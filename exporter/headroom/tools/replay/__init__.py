"""Recorded usage, from files or Prometheus, and its replay through the daemon's analysis."""
