"""The long-running process: its loop, reloads, log and systemd notifications."""
