"""The HTTP server, its logins, the status document and the status page."""
