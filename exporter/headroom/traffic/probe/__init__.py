"""Finds the request size limit that a server enforces, by sending it invalid bodies."""
