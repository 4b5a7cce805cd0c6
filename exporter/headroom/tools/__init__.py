"""The work behind the commands other than `serve`."""
