"""Builds values from type hints, with nothing left empty, so that code given one takes every branch."""

import dataclasses
import inspect
import types
import typing
from collections.abc import Mapping
from itertools import cycle
from typing import Any, Literal

import msgspec


def examples(hint: Any, text: str, given: Mapping[str, object]) -> list[Any]:
    """Values that show every choice in `hint`. Each string is `text`; `given` sets fields by name."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return list(arguments)
    if origin is None:
        return [text] if hint is str else _instances(hint, text, given)
    parts = [examples(each, text, given) for each in arguments if each not in (type(None), ...)]
    if origin in (typing.Union, types.UnionType):
        return [value for part in parts for value in part]
    if issubclass(origin, Mapping):
        return [dict(_side_by_side(parts))]
    if origin is tuple and ... not in arguments:
        return _side_by_side(parts)
    return [(origin if origin in (set, frozenset, list) else tuple)(parts[0])]


def _instances(kind: Any, text: str, given: Mapping[str, object]) -> list[Any]:
    if issubclass(kind, int | float):
        return [kind(1)]
    if not (dataclasses.is_dataclass(kind) or issubclass(kind, tuple | msgspec.Struct)):
        return [kind()]
    hints, names = typing.get_type_hints(kind), list(inspect.signature(kind).parameters)
    fields = [[given[name]] if name in given else examples(hints[name], text, given) for name in names]
    return [kind(**dict(zip(names, values, strict=True))) for values in _side_by_side(fields)]


def _side_by_side(columns: list[list[Any]]) -> list[tuple[Any, ...]]:
    """As many rows as the longest column has values. The others repeat theirs."""
    rows = zip(*map(cycle, columns), strict=False)
    return [next(rows) for _ in range(max(map(len, columns)))]
