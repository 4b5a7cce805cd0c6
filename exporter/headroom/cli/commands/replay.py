"""Show what would have fired on recorded usage.

Runs the daemon's own analysis over a CSV file (time,used,capacity, or an export from Grafana), over the
JSON of a Prometheus range query, or over a query that it fetches itself.

  headroom replay outage.csv --capacity 16GiB --svg outage.svg
  headroom replay --prometheus http://localhost:9090 --start 7d \\
      --query node_filesystem_avail_bytes --capacity-query node_filesystem_size_bytes
"""

import argparse
import json
import os
import sys
from pathlib import Path

from rich.console import Console

from headroom.alerts.muting import Muting
from headroom.cli import BAD_INPUT
from headroom.cli.recording_flags import add_csv_flags, add_value_flags, read_options
from headroom.cli.render.progress import ProgressLine
from headroom.cli.render.replay_svg import render_svg
from headroom.cli.render.replay_terminal import print_outcome
from headroom.config.load import add_config_flag, load_config
from headroom.config.thresholds import Thresholds
from headroom.core.errors import InputError
from headroom.core.reserve import parse_reserve
from headroom.core.text import printable
from headroom.core.units import flag_type, parse_duration
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.inputs import prometheus_at, replay_input
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.outcome import Outcome
from headroom.tools.replay.prometheus import QueryInput, QueryRange
from headroom.tools.replay.reserves import Reserves
from headroom.tools.replay.result import ReplayResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="CSV or Prometheus JSON; - is standard input")
    add_value_flags(add)
    add(
        "--reserve",
        type=flag_type(parse_reserve),
        metavar="R",
        help="room on volumes that does not count, as 15%% or a size",
    )
    add_config_flag(parser)
    add("--svg", metavar="FILE", help="also draw the result in this file")
    add("--json", action="store_true", help="print one object per input")

    add_csv_flags(parser)

    add = parser.add_argument_group("Prometheus").add_argument
    add("--prometheus", metavar="URL", help="a bearer token goes in HEADROOM_PROMETHEUS_TOKEN")
    add("--query", metavar="PROMQL", help="usage, in bytes")
    add("--capacity-query", metavar="PROMQL", help="capacity, matched with usage by their shared labels")
    add("--start", metavar="TIME", help="a date, epoch seconds, or how long ago (7 days before the end)")
    add("--end", metavar="TIME", help="likewise (now)")
    add("--step", type=flag_type(parse_duration), metavar="DURATION", help="between samples (by the span)")


def run(args: argparse.Namespace) -> int:
    options = read_options(args)
    inputs = _list_inputs(args, options)
    config = load_config(args.config)
    muting, reserves = Muting(config.mute), Reserves(config.volumes, args.reserve)
    console, progress = Console(highlight=False), ProgressLine()
    panels: list[tuple[str, Outcome]] = []
    status = 0
    for source in inputs:
        try:
            outcomes = _replay_input(source, options, config.thresholds, muting, reserves, progress)
        except InputError as error:
            _warn(f"{source.name}: {error}")
            status = BAD_INPUT
            continue
        titled = [(_title(source.name, outcome), outcome) for outcome in outcomes]
        panels += titled if args.svg else []
        if args.json:
            print(json.dumps(ReplayResult.of(source.name, outcomes).as_json()), flush=True)
            continue
        for title, outcome in titled:
            print_outcome(console, title, outcome, options.timezone)
    if panels:
        try:
            Path(args.svg).write_text(render_svg(panels, options.timezone), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {args.svg}: {error.strerror}") from None
    return status


def _list_inputs(args: argparse.Namespace, options: ReadOptions) -> list[FileInput | QueryInput]:
    inputs: list[FileInput | QueryInput] = [FileInput(name, options) for name in args.files]
    if args.prometheus and args.query:
        span = QueryRange.parse(args.start, args.end, args.step, options)
        inputs.append(
            QueryInput(prometheus_at(args.prometheus), args.query, args.capacity_query, span, options)
        )
    elif args.prometheus or args.query or args.capacity_query or args.start or args.end or args.step:
        raise InputError("a query needs both --prometheus URL and --query PROMQL")
    if not inputs:
        raise InputError("give a FILE, or --prometheus URL --query PROMQL")
    if args.svg and os.path.isfile(args.svg) and not args.svg.lower().endswith(".svg"):
        raise InputError(f"--svg would overwrite {args.svg}; it takes the name of the picture to write")
    return inputs


def _replay_input(
    source: FileInput | QueryInput,
    options: ReadOptions,
    thresholds: Thresholds,
    muting: Muting,
    reserves: Reserves,
    progress: ProgressLine,
) -> list[Outcome]:
    notes: list[str] = []
    try:
        return replay_input(source, options, thresholds, notes, progress.show, muting, reserves)
    finally:
        progress.clear()
        for note in notes:
            _warn(f"{source.name}: {note}")


def _warn(message: str) -> None:
    print(f"headroom: {printable(message)}", file=sys.stderr)


def _title(name: str, outcome: Outcome) -> str:
    series = outcome.series.name
    return name if series.lower() in ("used", "value") else f"{name}: {series}"
