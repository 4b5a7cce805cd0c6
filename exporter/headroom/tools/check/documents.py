"""Reads the documents of a manifest as text, lists and mappings, within limits that suit a rendered chart.

YAML's guesses at types are not used, and no message quotes the file, which may hold secrets.
"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import msgspec
import yaml

from headroom.core.errors import InputError
from headroom.core.text import decode_text
from headroom.core.units import MIB

MAX_MANIFEST_BYTES = 32 * MIB
MAX_MANIFEST_NODES = 1_000_000
MAX_MANIFEST_DEPTH = 100  # The schemas in custom resource definitions nest deeply.
_NULLS = ("", "~", "null", "Null", "NULL")
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

T = TypeVar("T")


class _Composer:
    """Builds values from the parser's events. An alias counts as all that it stands for."""

    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, _PARSER)
        self._anchors: dict[str, tuple[object, int, int]] = {}
        self._nodes = self._characters = 0

    def documents(self) -> Iterator[object]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._value(event, 0)

    def _count(self, event: Any, nodes: int, characters: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if self._nodes > MAX_MANIFEST_NODES:
            raise _refusal(
                event, f"more than {MAX_MANIFEST_NODES:,} keys and values, with aliases written out"
            )
        if self._characters > MAX_MANIFEST_BYTES:
            raise _refusal(event, f"more than {MAX_MANIFEST_BYTES // MIB} MiB, with aliases written out")

    def _value(self, event: Any, depth: int) -> object:
        value: object
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _refusal(event, "an alias has no finished anchor before it")
            value, nodes, characters = self._anchors[event.anchor]
            self._count(event, nodes, characters)
            return value
        if depth > MAX_MANIFEST_DEPTH:
            raise _refusal(event, f"nested too deeply: more than {MAX_MANIFEST_DEPTH} levels")
        nodes, characters = self._nodes, self._characters
        self._count(event, 1, len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            if "\0" in event.value:  # No path or argument can, and `start.placeholder` relies on that.
                raise _refusal(event, "a value holds a NUL character")
            value = None if not event.style and event.value in _NULLS else event.value
        else:
            items = []
            while not isinstance(child := next(self._events), yaml.CollectionEndEvent):
                items.append(self._value(child, depth + 1))
            value = _mapping(event, items) if isinstance(event, yaml.MappingStartEvent) else items
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - nodes, self._characters - characters
        return value


def _refusal(event: Any, problem: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {problem}")


def _mapping(event: Any, items: list[Any]) -> dict[str, object]:
    if any(isinstance(key, dict | list) for key in items[::2]):
        raise _refusal(event, "this looks like a template; render it first, as with `helm template`")
    mapping = dict(zip(items[::2], items[1::2], strict=True))
    merged = mapping.pop("<<", [])
    for other in merged if isinstance(merged, list) else [merged]:
        if isinstance(other, dict):
            mapping = other | mapping
    return mapping


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    number = error.problem_mark.line if error.problem_mark else 0
    # A fault often shows only on the next line.
    lines = "".join(text.split("\n", number + 1)[max(0, number - 1) : number + 1])
    causes = {
        "\t": "indent with spaces, not tabs",
        "\xa0": "it holds a no-break space, as text copied from a web page may; retype the spaces",
        "```": "it holds a Markdown fence; keep only what is inside",
        "{{": "it looks like a template; render it first, as with `helm template`",
    }
    cause = next((cause for sign, cause in causes.items() if sign in lines), str(error.problem)[:200])
    return f"line {number + 1}: not valid YAML: {cause}"


def read_documents(file: str) -> Iterator[object]:
    """Each document of a file, or of standard input for `-`."""
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            content = stream.read(MAX_MANIFEST_BYTES + 1)
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    if len(content) > MAX_MANIFEST_BYTES:
        raise InputError(f"larger than {MAX_MANIFEST_BYTES // MIB} MiB")
    text = decode_text(content)
    try:
        yield from _Composer(text).documents()
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(error, text)) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError("not YAML text: it holds a control character; save it as UTF-8") from None


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if None not in (key, item)}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def convert(value: object, kind: type[T], subject: str) -> T:
    """Check a part of a document against its schema. A null counts as left out."""
    try:
        return msgspec.convert(_without_nulls(value or {}), kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{subject}: {error}") from None


def dig(value: object, *keys: str) -> Any:
    """The value under these keys in turn, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
