"""Find the request size limit that a server really enforces.

Sends about 30 POST requests, whose bodies are invalid on purpose so that no inference runs.
A server without a limit may hold the largest of them in memory, so mind --max.

Exit status: 0 if measured, even when there is no limit; 1 if the server is down, refuses
the login or answers unsteadily; 2 for bad input.
"""

import argparse
import json
import sys
import time

from headroom.core.errors import InputError
from headroom.core.units import HOUR, flag_type, format_size, parse_duration, parse_size
from headroom.traffic.probe.exchange import Sender
from headroom.traffic.probe.search import Probe, ProbeError, ProbeResult
from headroom.traffic.probe.target import (
    DEFAULT_MAX,
    DEFAULT_TIMEOUT,
    LARGEST_MAX,
    expand_headers,
    parse_target,
)

NOT_MEASURED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL", help="where requests go, like http://127.0.0.1:8080/embed")
    parser.add_argument(
        "--max",
        type=flag_type(parse_size),
        default=DEFAULT_MAX,
        metavar="SIZE",
        help=f"the largest body to send (default: {format_size(DEFAULT_MAX)})",
    )
    parser.add_argument(
        "-H",
        "--header",
        action="append",
        default=[],
        metavar="HEADER",
        help="'Name: value', or @FILE with one header a line; may be repeated",
    )
    parser.add_argument(
        "--timeout",
        type=flag_type(parse_duration),
        default=DEFAULT_TIMEOUT,
        metavar="DURATION",
        help=f"how long the server may stay silent (default: {DEFAULT_TIMEOUT}s)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.max <= LARGEST_MAX:
        raise InputError(f"--max must be from 1 byte to {format_size(LARGEST_MAX)}")
    if not 0 < args.timeout <= HOUR:
        raise InputError("--timeout must be above 0s, and at most 1h")
    target = parse_target(args.url, expand_headers(args.header))
    try:
        result = Probe(target, Sender(target, args.timeout), time.sleep).run(args.max)
    except ProbeError as error:
        print(f"headroom: {error}", file=sys.stderr)
        return NOT_MEASURED
    print(_as_json(target.url, result) if args.json else _as_text(target.url, result))
    return 0


def _as_json(url: str, result: ProbeResult) -> str:
    return json.dumps(
        {
            "url": url,
            "limit_bytes": result.limit,
            "max_bytes": result.maximum,
            "rejection": result.rejection,
            "size_refusal": result.size_refusal,
            "requests": result.requests,
            "caveat": result.caveat,
        }
    )


def _as_text(url: str, result: ProbeResult) -> str:
    if result.limit is None:
        lines = [f"{url} has no limit up to {format_size(result.maximum)}. Raise --max to look further."]
    else:
        verb = "accepts" if result.size_refusal else "seems to accept"
        lines = [
            f"{url} {verb} bodies of up to {result.limit:,} bytes ({format_size(result.limit)}).",
            f"One byte more gets {result.rejection}. Found in {result.requests} requests.",
        ]
    return "\n".join([*lines, result.caveat] if result.caveat else lines)
