"""Turns observed usage into the request and the limit to set."""
