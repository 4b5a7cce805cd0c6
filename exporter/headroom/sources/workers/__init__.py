"""Finds the workers, names them and measures their memory."""
