"""Run a server, and watch it.

Signals, input and output pass through, and the exit status is the command's. A bad flag is refused
with status 2. No other fault of headroom's keeps the command from running: it is reported on standard error.
"""

import argparse

from headroom.core.errors import InputError
from headroom.tools.run.wrapper import supervise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Nothing looks like a flag to this parser. Reading them takes libraries that the wrapper does without.
    parser.prefix_chars = "\0"
    parser.add_argument("words", nargs=argparse.REMAINDER)


def run(args: argparse.Namespace) -> int:
    flags, command = _split(args.words)
    if {"-h", "--help"} & set(flags):
        from headroom.tools.run.settings import flag_parser

        flag_parser(__doc__).print_help()
        return 0
    if not command or not command[0]:
        raise InputError("no command to run; write it after --, like: headroom run -- python server.py")
    return supervise(command, flags)


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    if words and not words[0].startswith("-"):
        return [], words
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end + 1 :]
