"""Say what request and limit to set, from what was observed.

It reads a running daemon, a recording as `headroom replay` takes it, or a fleet's Prometheus.

  headroom size
  headroom size usage.csv --patch compose
  headroom size --prometheus http://localhost:9090 --selector 'namespace="prod"'
"""

import argparse
import sys
from functools import partial
from typing import get_args

import msgspec

from headroom.analysis.sizing.advice import PoolSize
from headroom.analysis.sizing.peaks import SIZED_SECONDS
from headroom.cli.daemon_status import fetch_status
from headroom.cli.recording_flags import add_csv_flags, add_value_flags, read_options
from headroom.cli.render.progress import ProgressLine
from headroom.config.schema import Config
from headroom.core.errors import InputError
from headroom.core.text import printable
from headroom.core.units import flag_type
from headroom.tools.replay.inputs import prometheus_at
from headroom.tools.replay.prometheus import QueryRange
from headroom.tools.size.fleet import parse_selector, size_fleet
from headroom.tools.size.gpus import with_smaller_gpu
from headroom.tools.size.patch import Platform
from headroom.tools.size.recording import size_file
from headroom.tools.size.text import describe_sizes

LOCAL_DAEMON = f"http://{Config().listen}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("file", nargs="?", metavar="FILE", help="CSV or Prometheus JSON; - is standard input")
    add("--url", help=f"a running daemon ({LOCAL_DAEMON})")
    add(
        "--prometheus",
        metavar="URL",
        help="one that scrapes headroom; a token goes in HEADROOM_PROMETHEUS_TOKEN",
    )
    add = parser.add_argument
    add(
        "--patch",
        choices=get_args(Platform),
        default="kubernetes",
        help="whose settings to print (kubernetes)",
    )
    add("--json", action="store_true", help="print one object")

    add = parser.add_argument_group("Prometheus").add_argument
    add(
        "--selector", type=flag_type(parse_selector), metavar="MATCHERS", help="only series with these labels"
    )
    add("--start", metavar="TIME", help="a date, epoch seconds, or how long ago (14 days before the end)")
    add("--end", metavar="TIME", help="likewise (now)")
    add_value_flags(parser.add_argument_group("FILE").add_argument)
    add_csv_flags(parser)


def run(args: argparse.Namespace) -> int:
    if not args.prometheus and (args.selector or args.start or args.end):
        raise InputError("--selector, --start and --end go with --prometheus URL")
    sizes = [with_smaller_gpu(size) for size in _read_sizes(args)]
    if not sizes:
        raise InputError("there is no pool to size")
    print(msgspec.json.encode({"pools": sizes}).decode() if args.json else describe_sizes(sizes, args.patch))
    return 0


def _read_sizes(args: argparse.Namespace) -> list[PoolSize]:
    if args.file:
        return _size_file(args)
    if args.prometheus:
        span = QueryRange.parse(args.start, args.end, None, read_options(args), SIZED_SECONDS)
        return size_fleet(prometheus_at(args.prometheus), span.start, span.end, args.selector or "")
    status = fetch_status(args.url or LOCAL_DAEMON)
    if status.sizes is None:
        raise InputError(
            f"that daemon is version {status.version[:20]}, which gives no sizes; use --prometheus"
        )
    return status.sizes


def _size_file(args: argparse.Namespace) -> list[PoolSize]:
    notes: list[str] = []
    progress = ProgressLine()
    try:
        return size_file(args.file, read_options(args), notes, partial(progress.show, f"reading {args.file}"))
    except InputError as error:
        raise InputError(f"{args.file}: {error}") from None
    finally:
        progress.clear()
        for note in notes:
            print(f"headroom: {printable(f'{args.file}: {note}')}", file=sys.stderr)
