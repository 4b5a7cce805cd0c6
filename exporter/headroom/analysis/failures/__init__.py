"""Detects failures from the kernel's OOM-kill counters, process exits, full volumes and logged errors."""
