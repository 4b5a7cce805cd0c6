"""Turns YAML nodes into typed settings, with errors that name the place, the key and the cause.

`msgspec.convert` builds and validates the settings. It takes one spelling of each, so the others that people
write (`State-Dir`, `yes`, a list of one without brackets) are normalized first.
"""

import functools
import os
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import yaml

from headroom.core.errors import InputError
from headroom.core.text import nearest_name
from headroom.core.units import Duration, Size, parse_duration, parse_size

LEFT_OUT = "left out"  # The tag of a node that is to be skipped.
MAX_ITEMS = 1000
MAX_PATH_LENGTH = 4096

_MERGE_TAG = "tag:yaml.org,2002:merge"
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_PLAIN_CAUSES = {  # For msgspec's messages, which speak of Python's types.
    r"Expected `int[^`]*`, got `str`": "must be a whole number",
    r"Expected `float[^`]*`, got `str`": "must be a number, such as 0.5",
    r"Expected `bool[^`]*`, got `str`": "must be true or false",
    r"Expected `\w+` (.+)": r"must be \1",
    r"Object missing required field `(\w+)`": r"\1 is missing",
}

Section = TypeVar("Section", bound=msgspec.Struct)


class SettingError(InputError):
    """A fault in one setting. `node` is what to leave out to be rid of it."""

    def __init__(self, message: str, key: str, node: yaml.Node) -> None:
        super().__init__(message)
        self.key, self.node = key, node


@dataclass(frozen=True, slots=True)
class Given:
    """A value, and the file, variable or flag that gave it."""

    node: yaml.Node
    origin: str
    in_file: bool = False

    def child(self, node: yaml.Node) -> "Given":
        return Given(node, self.origin, self.in_file)

    def error(self, key: str, cause: str) -> InputError:
        place = f"{self.origin}, line {self.node.start_mark.line + 1}" if self.in_file else self.origin
        return SettingError(": ".join(filter(None, (place, key, cause))), key, self.node)


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def required_type(kind: Any) -> Any:
    """`X` from `X | None`."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return next(member for member in typing.get_args(kind) if member is not type(None))
    return kind


class Converter:
    """Builds a section from a file's nodes and from `overrides`, which are by dotted key and win."""

    def __init__(self, overrides: Mapping[str, Given]) -> None:
        self._overrides = overrides
        # The key and source of each value, by its path in msgspec's errors. Paths do not count empty items.
        self._sources: dict[str, tuple[str, Given]] = {}

    def section(self, kind: type[Section], given: Given | None, key: str = "") -> Section:
        self._sources = {"": (key, given)} if given else {}
        data = self._normalize_section(kind, given, key, "")
        try:
            return msgspec.convert(data, kind, dec_hook=lambda custom, text: _PARSERS[custom](text))
        except msgspec.ValidationError as error:
            raise self._locate(error) from None

    def _locate(self, error: msgspec.ValidationError) -> InputError:
        """The same fault in the user's terms, at the line, variable or flag that caused it."""
        located = re.fullmatch(r"(.*) - at `\$([^`]*)`", str(error), re.DOTALL)
        cause, path = located.groups() if located else (str(error), "")
        for pattern, plain in _PLAIN_CAUSES.items():
            if match := re.fullmatch(pattern, cause):
                cause = match.expand(plain)
        # A section that only flags or variables set has no source of its own.
        inside = (source for inner, (_, source) in self._sources.items() if inner.startswith(f"{path}."))
        key, given = self._sources.get(path) or (path.lstrip("."), next(inside))
        # A section's own checks begin with the setting's name.
        _, given = self._sources.get(f"{path}.{cause.partition(' ')[0]}", (key, given))
        return given.error(key, cause)

    def _normalize_section(self, kind: Any, given: Given | None, key: str, path: str) -> dict[str, Any]:
        fields = _fields(kind)
        entries = _entries(given, key, functools.partial(_field_name, fields, key)) if given else {}
        data = {}
        for name, field in fields.items():
            inner_key, inner_path = f"{key}.{name}".lstrip("."), f"{path}.{name}"
            inner = self._overrides.get(inner_key) or entries.get(name)
            if inner and not _is_null(inner.node):
                data[name] = self._normalize(field.type, inner, inner_key, inner_path)
            elif is_section(field.type) and not field.required:
                data[name] = self._normalize_section(field.type, None, inner_key, inner_path)
        return data

    def _normalize(self, kind: Any, given: Given, key: str, path: str) -> Any:
        self._sources[path] = key, given
        kind, node = required_type(kind), given.node
        if is_section(kind):
            return self._normalize_section(kind, _expand_shorthand(kind, given), key, path)
        if typing.get_origin(kind) in (tuple, list):
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            if len(items) > MAX_ITEMS:
                raise given.error(key, f"more than {MAX_ITEMS:,} items")
            present = [(index, item) for index, item in enumerate(items) if not _is_null(item)]
            return [
                self._normalize(typing.get_args(kind)[0], given.child(item), f"{key}[{i}]", f"{path}[{kept}]")
                for kept, (i, item) in enumerate(present)
            ]
        if typing.get_origin(kind) is dict:
            return {
                name: self._normalize(typing.get_args(kind)[1], value, f"{key}.{name}", f"{path}[...]")
                for name, value in _entries(given, key).items()
            }
        if not isinstance(node, yaml.ScalarNode):
            raise given.error(key, "takes one value, not a list or a section")
        return _normalize_scalar(kind, given, key)


@functools.cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(kind)}


def _field_name(fields: Mapping[str, object], key: str, written: Given) -> str:
    """The field that a key stands for, in any letter case and with dashes or spaces."""
    name: str = re.sub("[- ]", "_", written.node.value.strip().lower())[:64]
    if name not in fields:
        close = nearest_name(name, fields)
        hint = f"did you mean {close}?" if close else f"the settings here are {', '.join(fields)}"
        raise written.error(f"{key}.{name}".lstrip("."), f"no such setting; {hint}")
    return name


def _entries(given: Given, key: str, field_name: Callable[[Given], str] | None = None) -> dict[str, Given]:
    """A mapping's values by name. Its own win over those that `<<` merges in; the first merged wins next."""
    own: dict[str, Given] = {}
    merged: dict[str, Given] = {}
    for written, value in _pairs(given, key):
        if written.node.tag == _MERGE_TAG:
            for source in value.node.value if isinstance(value.node, yaml.SequenceNode) else [value.node]:
                if source.tag != LEFT_OUT:
                    merged = _entries(given.child(source), key, field_name) | merged
            continue
        name = field_name(written) if field_name else written.node.value
        if field_name and name in own:
            raise written.error(f"{key}.{name}".lstrip("."), "is given twice")
        own[name] = value
    return merged | own


def _pairs(given: Given, key: str) -> Iterator[tuple[Given, Given]]:
    node = given.node
    if not isinstance(node, yaml.MappingNode) or not all(
        isinstance(name, yaml.ScalarNode) for name, _ in node.value
    ):
        raise given.error(key, "expected `name: value` lines, with a space after each colon")
    for name, value in node.value:
        if LEFT_OUT not in (name.tag, value.tag):
            yield given.child(name), given.child(value)


def _expand_shorthand(kind: Any, given: Given) -> Given:
    """A section may name, as its `shorthand`, the setting that a lone value stands for."""
    node = given.node
    if not (isinstance(node, yaml.ScalarNode) and hasattr(kind, "shorthand")):
        return given
    name = yaml.ScalarNode("tag:yaml.org,2002:str", kind.shorthand)
    return given.child(yaml.MappingNode("tag:yaml.org,2002:map", [(name, node)], node.start_mark))


def _is_null(node: yaml.Node) -> bool:
    return node.tag in ("tag:yaml.org,2002:null", LEFT_OUT)


def _normalize_scalar(kind: Any, given: Given, key: str) -> Any:
    """Text that is not a spelling of its type stays text, for msgspec to refuse."""
    text: str = given.node.value
    word = text.strip().lower()
    if typing.get_origin(kind) is Literal:
        choices = {str(choice).lower(): choice for choice in typing.get_args(kind)}
        if word not in choices:  # msgspec would not list them.
            listed = ", ".join(map(str, choices.values()))
            raise given.error(key, f"must be {'one of ' if len(choices) > 1 else ''}{listed}")
        return choices[word]
    bare = typing.get_args(kind)[0] if typing.get_origin(kind) is Annotated else kind
    if bare in (int, float):
        with suppress(ValueError):
            return bare(text)  # Unlike msgspec, Python takes .5, +5 and 10_000.
    return _BOOLEANS.get(word, text) if bare is bool else text


def _parse_path(text: str) -> Path:
    if not text or "\0" in text or len(text) > MAX_PATH_LENGTH:
        raise ValueError("is not a path")
    return Path(os.path.expanduser(text))


_PARSERS: dict[type, Callable[[str], Any]] = {Size: parse_size, Duration: parse_duration, Path: _parse_path}
