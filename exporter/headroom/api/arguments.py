"""Reads keyword arguments with the parsers of the flags that they stand for."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from headroom.core.errors import InputError

PathName = str | os.PathLike[str]


def parse_arguments(
    given: Mapping[str, object], parsers: Mapping[str, Callable[[str], object]]
) -> dict[str, Any]:
    """Those that are None are left out."""
    parsed = {}
    for name, value in given.items():
        if name not in parsers:
            raise TypeError(f"unexpected keyword argument {name!r}")
        try:
            if value is not None:
                parsed[name] = parsers[name](
                    os.fspath(value) if isinstance(value, os.PathLike) else str(value)
                )
        except ValueError as error:
            raise InputError(f"{name}: {error}") from None
    return parsed
