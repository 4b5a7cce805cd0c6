"""The `headroom` command: finds the subcommand and turns bad input into one line."""

import argparse
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence

from headroom import __version__
from headroom.cli import commands
from headroom.core.errors import InputError
from headroom.core.text import printable

BAD_INPUT = 2


def build_parser(chosen: str | None) -> argparse.ArgumentParser:
    """Build the parser for one subcommand, or for all if `chosen` is none of them."""
    parser = argparse.ArgumentParser(
        prog="headroom", description="What runs out first, when, and what to change."
    )
    parser.add_argument("--version", action="version", version=f"headroom {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [chosen] if chosen in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def _hold_standard_descriptors() -> None:
    """Open /dev/null on any closed standard descriptor, so that no later file gets its number."""
    while (descriptor := os.open(os.devnull, os.O_RDONLY)) <= 2:
        pass
    os.close(descriptor)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` names, and return the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    _hold_standard_descriptors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        gc.disable()  # Importing a command makes many objects, and little garbage.
        try:
            parser = build_parser(arguments[0] if arguments else None)
        finally:
            gc.enable()
        args = parser.parse_args(arguments)
        status: int = args.run(args)
        if sys.stdout:
            sys.stdout.flush()
    except InputError as error:
        print(f"headroom: {printable(str(error))}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes once more at exit, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
