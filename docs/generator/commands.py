"""The commands, from their parsers. argparse's own layout varies with Python's version, so it is not used."""

import argparse
import re
from collections.abc import Iterator

from generator.markdown import code, table
from headroom.cli import build_parser
from headroom.config.load import FLAGS

INTRODUCTION = """\
# Commands

`headroom COMMAND --help` prints the same. Bad input exits with status 2 and a message that names the cause.
[Sizes and durations](../guides/change-settings.md) are written as in the settings."""


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    commands = list(_subcommands(build_parser(None)))
    yield table(
        ("Command", "Does"),
        ((f"[`{name}`](#headroom-{name})", _description(each).partition("\n")[0]) for name, each in commands),
    )
    for name, parser in commands:
        yield from _command(f"headroom {name}", parser)
    yield "## The daemon's flags\n\nEach stands for a [setting](settings.md)."
    yield table(
        ("Flag", "Setting", "Meaning"),
        (
            (
                code(f"{flag.name} {flag.metavar}"),
                code(flag.key),
                flag.help + "; repeatable" * flag.repeatable,
            )
            for flag in FLAGS
        ),
    )


def _subcommands(parser: argparse.ArgumentParser) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from action.choices.items()


def _description(parser: argparse.ArgumentParser) -> str:
    text = (parser.description or "").strip()
    # Examples are indented by two spaces, and Markdown wants four.
    return re.sub(r"(?m)^  ", "    ", text[:1].upper() + text[1:])


def _command(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"{'#' * len(name.split())} {name}"
    if parser.usage:
        yield code(parser.usage % {"prog": name})
    yield _description(parser)
    daemon_flags = {flag.name for flag in FLAGS}
    takes_daemon_flags = daemon_flags <= set(parser._option_string_actions)
    left_out = {"--help", *(daemon_flags if takes_daemon_flags else ())}
    for position, group in enumerate(parser._action_groups):
        rows = [
            (code(_spelling(action)), _meaning(action))
            for action in group._group_actions
            if left_out.isdisjoint(action.option_strings)
            and action.help != argparse.SUPPRESS
            and not isinstance(action, argparse._SubParsersAction)
        ]
        if rows:  # argparse's own two groups come first.
            yield table((("Argument", "Flag", f"Flag ({group.title})")[min(position, 2)], "Meaning"), rows)
    if takes_daemon_flags:
        yield "It also takes [the daemon's flags](#the-daemons-flags)."
    for word, subcommand in _subcommands(parser):
        yield from _command(f"{name} {word}", subcommand)


def _spelling(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    shape = {"?": "[{}]", "*": "[{} ...]", "+": "{} ..."}.get(str(action.nargs), "{}")
    return f"{', '.join(action.option_strings)} {shape.format(value)}".strip()


def _meaning(action: argparse.Action) -> str:
    text = (action.help or "") % vars(action)
    if all(str(choice) in text for choice in action.choices or ()):
        return text
    return "; ".join(filter(None, (text, f"one of {code(*action.choices or ())}")))
