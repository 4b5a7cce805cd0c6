"""What the daemon keeps in `--state-dir`."""
