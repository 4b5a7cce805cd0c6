"""Finds the program that a command line really runs, behind an interpreter or a process title."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from headroom.servers.flags import flag_value, has_flag

_PYTHON = re.compile(r"(?:platform-)?(?:python|pypy)[\d.]*[dmt]?")
# Flags may be bundled and their values attached: `-um server`, `-Wignore`.
_PYTHON_OPTION = re.compile(r"-[bBdEhiIOPqRsSuvVx]*([cmWX])(.*)", re.DOTALL)
# A title that a process gave itself: `NAME: what it does`, or `NAME::Part`.
_TITLE = re.compile(r"\w+:(?::|$| )")
_PORT = re.compile(r"(?:.*\.sock\.)?([0-9]{1,5})")

FIRST_EPHEMERAL_PORT = 32768  # From here up a port was probably picked at random, and would not recur.

SPAWNED = "<spawned>"  # The program of a child that Python's multiprocessing started afresh.


class CommandLine(NamedTuple):
    """A program and its own arguments, without those of its interpreter."""

    program: str  # A file's base name, a Python module, a whole title, or SPAWNED.
    path: str  # The file as the command line gives it.
    args: Sequence[str]

    def option(self, *names: str) -> str | None:
        return flag_value(self.args, *names)

    def has(self, *names: str) -> bool:
        return has_flag(self.args, *names)

    def port(self, *names: str) -> str | None:
        """The port that one of these flags gives, if it is likely to be the same after a restart."""
        match = _PORT.fullmatch(self.option(*names) or "")
        return match[1] if match and 0 < int(match[1]) < FIRST_EPHEMERAL_PORT else None


def parse_command(argv: Sequence[str]) -> CommandLine:
    if not argv:
        return CommandLine("", "", ())
    if _TITLE.match(argv[0]):
        return CommandLine(" ".join(argv).strip(), "", ())  # A title is padded to the old arguments' length.
    command = _file(argv)
    return _python_target(command.args) if _PYTHON.fullmatch(command.program) else command


def first_operand(args: Sequence[str], is_switch: Callable[[str], bool]) -> str | None:
    """The first argument that is neither a flag nor a flag's value. A switch is a flag that takes none."""
    for before, word in zip(("", *args), args, strict=False):
        is_value = before.startswith("-") and "=" not in before and not is_switch(before)
        if not word.startswith("-") and not is_value:
            return word
    return None


def is_python(argv: Sequence[str]) -> bool:
    return bool(argv and _PYTHON.fullmatch(_file(argv).program))


def _file(argv: Sequence[str]) -> CommandLine:
    return CommandLine(argv[0].rpartition("/")[2], argv[0], argv[1:])


def _python_target(args: Sequence[str]) -> CommandLine:
    rest = iter(args)
    for arg in rest:
        if arg == "-":  # The script is on standard input, and the rest are its arguments.
            break
        if not arg.startswith("-"):
            return _file((arg, *rest))
        if option := _PYTHON_OPTION.fullmatch(arg):
            value = option[2] or next(rest, "")
            if option[1] == "m":
                return CommandLine(value, "", tuple(rest))
            if option[1] == "c":
                spawned = value.startswith("from multiprocessing.spawn import spawn_main")
                return CommandLine(SPAWNED if spawned else "", "", ())
    return CommandLine("", "", ())
