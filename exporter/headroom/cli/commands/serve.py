"""Watch this machine, serve metrics and warn before anything runs out.

Needs no flag. Settings come from flags, then HEADROOM_* variables, then the YAML file, which SIGHUP reloads.
"""

import argparse
import signal

from headroom.config.load import add_flags, from_args
from headroom.daemon.loop import Daemon
from headroom.daemon.systemd import SystemdNotifier
from headroom.sources.discover import check_targets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_flags(parser)


def run(args: argparse.Namespace) -> int:
    config = from_args(args)
    check_targets(config)
    daemon = Daemon(config, notifier=SystemdNotifier())
    signal.signal(signal.SIGTERM, lambda *_: daemon.stop())
    signal.signal(signal.SIGINT, lambda *_: daemon.stop())
    signal.signal(signal.SIGHUP, lambda *_: daemon.reload(lambda: from_args(args)))
    daemon.run()
    return 0
