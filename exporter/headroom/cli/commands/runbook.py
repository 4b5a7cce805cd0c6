"""Print an alert's runbook, or list every alert."""

import argparse
import difflib

from headroom.alerts.catalogue import ALERTS
from headroom.alerts.muting import short_name
from headroom.alerts.runbooks import runbook_folder
from headroom.core.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("alert", nargs="?", help="such as HeadroomRunningOut, or running-out")


def run(args: argparse.Namespace) -> int:
    if args.alert is None:
        width = max(len(alert.name) for alert in ALERTS)
        for alert in ALERTS:
            print(f"{alert.name:{width}}  {alert.severity:8}  {alert.summary}")
        return 0
    pages = {short_name(page.stem): page for page in runbook_folder().glob("Headroom*.md")}
    wanted = short_name(args.alert[:64])
    if wanted not in pages:
        close = difflib.get_close_matches(wanted, pages, n=1)
        hint = f"did you mean {pages[close[0]].stem}?" if close else "`headroom runbook` lists them"
        raise InputError(f"no alert is called {args.alert[:64]}; {hint}")
    print(pages[wanted].read_text("utf-8"), end="")
    return 0
