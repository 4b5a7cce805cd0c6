"""Finds data files that the repository keeps outside the package, and that a wheel carries inside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def data_folder(in_wheel: str, in_checkout: str) -> Path:
    """Return the folder, given the two paths that `force-include` in pyproject.toml pairs."""
    packaged = _PACKAGE / in_wheel
    return packaged if packaged.is_dir() else _PACKAGE.parents[1] / in_checkout
