"""Watch headroom warn of a real, harmless exhaustion, in under 30 s.

A process fills a small private filesystem while the daemon, told nothing of its pace, watches.
It needs no root and no GPU, reads no configuration, sends no alert anywhere and leaves nothing behind.
"""

import argparse
import logging
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from rich.console import Console

from headroom.cli.render.status import PIPED_WIDTH
from headroom.config.schema import Config, parse_address
from headroom.config.workers import Workers
from headroom.core.text import printable
from headroom.core.units import flag_type, format_duration, parse_duration
from headroom.daemon.loop import Daemon
from headroom.tools.demo.narrator import POLL_SECONDS, Narrator
from headroom.tools.demo.volume import DemoVolume, prepare_volume


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--listen",
        type=flag_type(parse_address),
        default="127.0.0.1:0",
        metavar="HOST:PORT",
        help="where to serve the status page (default: a free port on 127.0.0.1)",
    )
    parser.add_argument(
        "--linger",
        type=flag_type(parse_duration),
        default=0.0,
        metavar="DURATION",
        help="keep the status page up for this long afterwards, such as 5m",
    )


def run(args: argparse.Namespace) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    with prepare_volume() as volume, _running_daemon(volume, str(args.listen)) as daemon:
        console.print(printable(f"A stand-in for a model download is about to fill {volume.description}."))
        console.print(f"Status page: http://{daemon.address}/\n", style="bold")
        warned = Narrator(console, volume, daemon.latest).play()
        if args.linger:
            with suppress(KeyboardInterrupt):
                console.print(f"The page stays up for {format_duration(args.linger)}, or until Ctrl-C.")
                time.sleep(args.linger)
        else:
            console.print("To look around the page afterwards: headroom demo --linger 5m")
    console.print("Cleaned up. To watch this machine: headroom serve")
    return 0 if warned else 1


@contextmanager
def _running_daemon(volume: DemoVolume, listen: str) -> Iterator[Daemon]:
    """The daemon, with its default thresholds and interval, on a thread of this process."""
    workers = Workers(discover=False, pids=(volume.filler.pid,))
    daemon = Daemon(Config(listen=listen, workers=workers, volumes=volume.volumes))
    logging.disable(logging.CRITICAL)  # The narrator prints the same events.
    with ThreadPoolExecutor(1) as thread:
        try:
            running = thread.submit(daemon.run)
            while daemon.address is None and not wait([running], POLL_SECONDS).done:
                pass
            if running.done():
                running.result()
            yield daemon
        finally:
            daemon.stop()
