"""The daemon's process under `headroom sidecar`. It tells the supervisor its readiness on standard output."""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus

from headroom.analysis.failures.text import readiness_answer
from headroom.config.load import from_args
from headroom.core.errors import InputError
from headroom.core.snapshot import Snapshot
from headroom.core.units import MINUTE
from headroom.daemon.loop import Daemon
from headroom.sources.base import Reading, Source, SourceError
from headroom.tools.run.settings import BadSettings, check_flags, flag_parser, usable_settings

CRASH_SHOWN_SECONDS = 5 * MINUTE

log = logging.getLogger("headroom.sidecar")


class _EarlierCrash(Source):
    """Is down for a while, so that a daemon which keeps crashing keeps an alert firing."""

    name = "daemon"

    def __init__(self, how: str) -> None:
        self._how, self._until = how, time.monotonic() + CRASH_SHOWN_SECONDS

    def read(self, latest: Snapshot) -> Reading:
        message = f"the previous daemon {self._how}; the container's log has the rest"
        if time.monotonic() < self._until:
            raise SourceError(message)
        return Reading(notes=[message])


def watch(last_end: str, flags: list[str]) -> None:
    flags, flag_faults = _usable_flags(flags)
    config, faults = usable_settings(flags)
    faults += flag_faults
    sources: list[Source] = [BadSettings(faults)] if faults else []
    daemon = Daemon(config, [*sources, _EarlierCrash(last_end)] if last_end else sources)
    for fault in faults:
        log.error("bad settings, watching with the rest: %s", fault)
    signal.signal(signal.SIGTERM, lambda *_: daemon.stop())
    signal.signal(signal.SIGINT, lambda *_: daemon.stop())
    signal.signal(signal.SIGHUP, lambda *_: daemon.reload(lambda: from_args(flag_parser().parse_args(flags))))
    threading.Thread(target=_tell_readiness, args=(daemon,), name="headroom-readiness", daemon=True).start()
    daemon.run(require_port=False)


def _usable_flags(words: list[str]) -> tuple[list[str], list[str]]:
    """The flags that can be used, each with its value, and a message for each of the others."""
    groups: list[list[str]] = []
    for word in words:
        if word.startswith("-") or not groups:
            groups.append([])
        groups[-1].append(word)
    usable: list[str] = []
    faults = []
    for group in groups:
        try:
            check_flags([*usable, *group])
            usable += group
        except InputError as error:
            faults.append(str(error))
    return usable, faults


def _tell_readiness(daemon: Daemon) -> None:
    with suppress(BrokenPipeError):
        while True:
            time.sleep(1)
            status, text = readiness_answer(*daemon.readiness())
            os.write(1, b"\n" if status == HTTPStatus.OK else f"{text}\n".encode())
    daemon.stop()  # The supervisor has gone.


if __name__ == "__main__":
    watch(sys.argv[1], sys.argv[2:])
