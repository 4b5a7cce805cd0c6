"""The status page: its static files, and the history that its charts draw."""
