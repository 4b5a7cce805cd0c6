"""Finds what ran out in the text that programs print."""
