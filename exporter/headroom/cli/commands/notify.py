"""Send a test alert to every receiver, and say which accepted it.

Takes the daemon's settings. Exits 1 if any receiver fails. Alertmanager resolves the alert by itself after
five minutes; for the others, run it again with --resolve.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from headroom.alerts.state import Episode
from headroom.config.load import add_flags, from_args
from headroom.core.errors import InputError
from headroom.core.findings import Alert, Finding
from headroom.core.text import printable
from headroom.notify.client import ReceiverClient, targets
from headroom.notify.identity import identity_labels
from headroom.notify.links import instance_links
from headroom.notify.notification import Notification, notification_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--severity", choices=("warning", "critical"), default="warning", help="default warning"
    )
    parser.add_argument("--resolve", action="store_true", help="resolve the test alert")
    add_flags(parser)


def run(args: argparse.Namespace) -> int:
    config = from_args(args)
    if not (receivers := targets(config.delivery)):
        raise InputError("no receiver is set; give --alertmanager, --webhook, --slack or --config")
    alert = Alert("HeadroomTest", args.severity, "This is a test alert.", remedy="Nothing is wrong.", expr="")
    now = time.time()
    episode = Episode(Finding(alert, "Somebody ran `headroom notify`."), now, now if args.resolve else None)
    identity = identity_labels(config.identity)
    links = instance_links(config.delivery.external_url, None, identity)
    notification = notification_of(episode, identity, config.delivery.runbook_url, links=links)
    with ThreadPoolExecutor(len(receivers)) as threads:
        outcomes = list(threads.map(lambda client: _send(client, notification), receivers))
    for client, (_, outcome) in zip(receivers, outcomes, strict=True):
        print(f"{client.name}: {printable(outcome)}")
    return int(any(failed for failed, _ in outcomes))


def _send(client: ReceiverClient, notification: Notification) -> tuple[bool, str]:
    if not client.wants(notification):
        return False, f"{client.origin}: skipped, as it takes only --severity critical"
    try:
        client.send([notification])
    except InputError as error:
        return True, str(error)
    return False, f"{client.origin}: accepted"
