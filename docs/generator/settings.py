"""The settings, from the config structs. A setting's description is the comment after it, or above it."""

import ast
import inspect
import operator
import typing
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from generator.markdown import code, table
from headroom.alerts.rules.promql import duration
from headroom.config.convert import is_section
from headroom.config.load import FLAGS, PREFIX
from headroom.config.schema import Config
from headroom.config.web import Web
from headroom.core.units import MIB, Duration, Size

INTRODUCTION = """\
# Settings

None is required. [Change settings](../guides/change-settings.md) says how to write them, and which of a flag,
a variable and the file wins."""
WEB_INTRODUCTION = """\
## The web config

The file that `web_config` names, for [TLS and passwords](../guides/tls-and-passwords.md)."""
TYPE_NAMES = {
    bool: "true or false",
    int: "whole number",
    float: "number",
    str: "text",
    Path: "path",
    Size: "size",
    Duration: "duration",
}
BOUNDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to"}
HEADER = ("Key", "Takes", "Default", "Meaning")


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    header = (*HEADER, "Variable and flag")
    sections = [field for field in msgspec.structs.fields(Config) if is_section(field.type)]
    rows = [(*row, _other_spellings(row[0].strip("`"))) for row in _rows(Config)]
    yield table(header, (row for row in rows if "." not in row[0]))
    for field in sections:
        yield f"## {field.name}\n\n{_description(Config, field.name)}"
        yield table(header, (row for row in rows if row[0].startswith(f"`{field.name}.")))
    for entry in dict.fromkeys(_entries(Config)):
        yield f"## {entry.__name__}\n\nAn entry of a list above."
        if shorthand := getattr(entry, "shorthand", None):
            yield f"A lone value stands for `{shorthand}`."
        yield table(HEADER, _rows(entry))
    yield WEB_INTRODUCTION
    yield table(HEADER, _rows(Web))


def _structs(hint: Any) -> list[Any]:
    return [each for each in (hint, *typing.get_args(hint)) if is_section(each)]


def _entries(section: Any) -> Iterator[Any]:
    """The structs that lists hold."""
    for field in msgspec.structs.fields(section):
        for struct in _structs(field.type):
            yield from [struct] if typing.get_origin(field.type) is tuple else _entries(struct)


def _rows(section: Any, prefix: str = "") -> Iterator[tuple[str, ...]]:
    for field in msgspec.structs.fields(section):
        key, structs = prefix + field.name, _structs(field.type)
        if structs and typing.get_origin(field.type) is not tuple:
            yield from _rows(structs[0], f"{key}.")
        else:
            default = "required" if field.required else _written(field.default)
            yield code(key), _takes(field.type), default, _description(section, field.name)


def _other_spellings(key: str) -> str:
    variables = [] if key == "version" else [PREFIX + key.replace(".", "_").upper()]
    return code(*variables, *(flag.name for flag in FLAGS if flag.key == key))


def _takes(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if is_section(hint):
        return f"[{hint.__name__}](#{hint.__name__.lower()})"
    if origin is Literal:
        return code(*arguments)
    if origin is Annotated:
        bounds = zip(BOUNDS.values(), operator.attrgetter(*BOUNDS)(arguments[1]), strict=True)
        return " ".join([_takes(arguments[0]), *(f"{word} {n:,}" for word, n in bounds if n is not None)])
    if origin is tuple:
        return f"list: {_takes(arguments[0])}"
    if origin is dict:
        return "map"
    if arguments:
        return " or ".join(_takes(each) for each in arguments if each is not type(None))
    return TYPE_NAMES[hint]


def _written(value: object) -> str:
    """A default as it would stand in the file."""
    if value in (None, (), msgspec.NODEFAULT):
        return ""
    if isinstance(value, tuple):
        return ", ".join(map(_written, value))
    if isinstance(value, Duration):
        return code(duration(value))
    if isinstance(value, Size) and value % MIB == 0:
        return code(f"{value // MIB}MiB")
    return code(str(value).lower() if isinstance(value, bool) else value)


def _description(section: type, name: str) -> str:
    section = next(base for base in section.__mro__ if name in inspect.get_annotations(base))
    lines = inspect.getsource(section).splitlines()
    field = next(
        node
        for node in ast.walk(ast.parse("\n".join(lines)))
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == name
    )
    after = lines[(field.end_lineno or field.lineno) - 1][field.end_col_offset :].strip()
    above = takewhile(lambda line: line.startswith("#"), map(str.strip, reversed(lines[: field.lineno - 1])))
    comments = [after] if after else reversed(list(above))
    if description := " ".join(comment.removeprefix("# ") for comment in comments):
        return description
    raise SystemExit(f"{section.__name__}.{name} needs a comment that describes it")
