"""The public Python API: the functions that `headroom` offers under its own name."""
