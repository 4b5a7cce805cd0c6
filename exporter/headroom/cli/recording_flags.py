"""The flags that say how to read a recording, which `replay` and `size` share."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from typing import get_args

from headroom.core.pools import Kind
from headroom.core.units import flag_type
from headroom.tools.replay.amounts import parse_unit
from headroom.tools.replay.inputs import parse_capacity, parse_zone
from headroom.tools.replay.options import ReadOptions


def add_value_flags(add: Callable[..., argparse.Action]) -> None:
    add(
        "--capacity",
        type=flag_type(parse_capacity),
        metavar="SIZE",
        help="the limit, in place of the input's",
    )
    add("--available", action="store_true", help="the values are what is left, not what is used")
    add("--unit", type=flag_type(parse_unit), help="of values that state none, such as MiB or %%")
    add(
        "--kind",
        choices=get_args(Kind),
        help="of pool; by default a volume or a GPU if its name says so, or else host",
    )


def add_csv_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("CSV, where the file does not explain itself").add_argument
    add("--column", dest="columns", action="append", default=[], metavar="NAME", help="usage; repeatable")
    add("--capacity-column", metavar="NAME")
    add("--time-column", metavar="NAME")
    add("--date-order", choices=["dmy", "mdy", "ymd"], type=str.lower, help="how to read 01/02/03")
    add("--decimal-mark", choices=[".", ","], metavar="MARK", help="how to read 1,234: a point or a comma")
    add("--timezone", type=flag_type(parse_zone), metavar="ZONE", help="of dates that state none (UTC)")


def read_options(args: argparse.Namespace) -> ReadOptions:
    """An option that the command has no flag for keeps its default."""
    return ReadOptions(**{f.name: getattr(args, f.name) for f in fields(ReadOptions) if f.name in args})
