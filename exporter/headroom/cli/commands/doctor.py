"""Say what headroom can and cannot see from here, and the setting that closes each gap.

Takes the daemon's settings. Run it where the daemon runs: in its container, or with --unit under systemd.
Exits 1 if there is a gap. Hardware that the machine does not have is no gap.
"""

import argparse
import shutil
import textwrap
import typing

import msgspec

from headroom.config.load import FLAGS, add_flags, from_args
from headroom.core.check_result import Place
from headroom.core.errors import InputError
from headroom.tools.doctor.examine import CHECKS, examine
from headroom.tools.doctor.place import find_place
from headroom.tools.doctor.result import DoctorReport
from headroom.tools.doctor.unit import examine_unit

_PLACES = {
    "shell": "a shell",
    "unit": "a systemd unit",
    "container": "a container",
    "sidecar": "a pod",
    "daemonset": "a DaemonSet's pod",
    "sagemaker": "a SageMaker container",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--unit",
        nargs="?",
        const="headroom.service",
        metavar="NAME",
        help="look with this systemd unit's user, sandbox and settings (default headroom.service)",
    )
    parser.add_argument("--place", choices=typing.get_args(Place), help="where this is, if it guesses wrong")
    parser.add_argument(
        "--only", action="append", choices=CHECKS, metavar="SUBJECT", help=f"repeatable: {', '.join(CHECKS)}"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.unit:
        if args.config or args.place or any(getattr(args, flag.attribute) for flag in FLAGS):
            raise InputError("--unit uses the unit's own settings; only --only and --json go with it")
        report = examine_unit(args.unit, args.only or ())
    else:
        config = from_args(args)
        report = examine(config, args.place or find_place(config), args.only or CHECKS)
    print(msgspec.json.encode(report).decode() if args.json else _text(report))
    return 0 if report.ok else 1


def _text(report: DoctorReport) -> str:
    width = max(60, shutil.get_terminal_size((120, 0)).columns)

    def row(lead: str, text: str) -> str:
        # Settings are for copying, so no word is split.
        wrapper = textwrap.TextWrapper(width, f"{lead:<19}", " " * 19, break_long_words=False)
        wrapper.break_on_hyphens = False
        return wrapper.fill(text)

    lines = [f"Looking from {_PLACES[report.place]}, as {report.user}.", ""]
    for check in report.checks:
        lines.append(row(f"{'GAP' if check.state == 'gap' else check.state:<8}{check.subject}", check.text))
        if check.fix:
            lines.append(row("", f"-> {check.fix}"))
    gaps = sum(check.state == "gap" for check in report.checks)
    return "\n".join([*lines, "", {0: "No gaps.", 1: "1 gap."}.get(gaps, f"{gaps} gaps.")])
