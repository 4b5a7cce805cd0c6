"""Show every pool, tightest first.

With --url the figures come from a running daemon, with its forecasts and alerts. Otherwise this machine
is sampled once, which shows levels but no trends.
"""

import argparse

from headroom.alerts.muting import Muting
from headroom.alerts.state import AlertState
from headroom.analysis.assessment import Analysis
from headroom.analysis.report import Report
from headroom.cli.daemon_status import STATUS_PATH, fetch_status
from headroom.cli.render.status import print_status
from headroom.config.load import add_config_flag, load_config
from headroom.sources.sampler import sample_once
from headroom.web.status import Status, build_status, encode_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="a running daemon, such as http://127.0.0.1:9849")
    parser.add_argument("--json", action="store_true", help=f"print the document that {STATUS_PATH} serves")
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    status = fetch_status(args.url) if args.url else _sample_status(args)
    if args.json:
        print(encode_status(status).decode())
    else:
        print_status(status)
    return 0


def _sample_status(args: argparse.Namespace) -> Status:
    config = load_config(args.config)
    snapshot = sample_once(config)
    assessment = Analysis(config).assess(snapshot)
    alerts = AlertState()
    alerts.update(snapshot, assessment.findings, Muting(config.mute).covers)
    return build_status(Report(snapshot, assessment, tuple(alerts.firing()), muted=tuple(alerts.muted())))
