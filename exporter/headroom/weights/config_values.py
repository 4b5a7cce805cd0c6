"""Reads numbers out of a model's configuration, in which any value may be of any type."""

from collections.abc import Mapping
from typing import Any

ConfigValues = Mapping[str, Any]
MAX_LAYERS = 1024
_MAX_DIMENSION = 2**31


def dimension(value: object) -> int:
    """`value` if it is a plausible size, or zero."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return 0
    return int(value) if 1 <= value < _MAX_DIMENSION else 0


def number(config: ConfigValues, *keys: str) -> int:
    """The first of `keys` that is set, or zero. Where there is a value per layer, the largest."""
    for key in keys:
        value = config.get(key)
        if largest := max(map(dimension, value if isinstance(value, list) else [value]), default=0):
            return largest
    return 0


def section(config: ConfigValues, *keys: str) -> ConfigValues:
    return next((config[key] for key in keys if isinstance(config.get(key), dict)), {})


def of_layer(config: ConfigValues, index: int, *keys: str) -> Any:
    """A layer's entry in the first of `keys` that lists one, or None."""
    lists = (value for key in keys if isinstance(value := config.get(key), list))
    return next((value[index] for value in lists if index < len(value)), None)
