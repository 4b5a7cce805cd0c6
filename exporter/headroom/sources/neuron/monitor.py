"""Keeps a neuron-monitor running, and holds its latest report."""

import ctypes
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from headroom.core.text import printable
from headroom.core.units import KIB, MIB, format_duration, format_size
from headroom.sources.base import Reading, SourceError
from headroom.sources.neuron.report import parse_report, quote

# It asks for one system metric as well, so that there is a report each second while no model is loaded.
CONFIG = Path(__file__).with_suffix(".json")
FIRST_REPORT_SECONDS = 3.0
STALE_SECONDS = 5.0
RESTART_SILENT_SECONDS = 30.0
FIRST_RETRY_SECONDS = 1.0
LAST_RETRY_SECONDS = 60.0
MAX_LINE_BYTES = 8 * MIB  # A report takes about 600 bytes for each loaded model on each core.
PR_SET_PDEATHSIG = 1


class Monitor:
    def __init__(self, executable: str) -> None:
        self._executable = executable
        self._latest: tuple[float, Reading] | str = "neuron-monitor has not reported yet"
        self._process: subprocess.Popen[bytes] | None = None
        self._heard = threading.Event()
        self._closed = threading.Event()
        threading.Thread(target=self._supervise, name="neuron-monitor", daemon=True).start()

    def read(self) -> Reading:
        self._heard.wait(FIRST_REPORT_SECONDS)
        latest = self._latest
        if isinstance(latest, str):
            raise SourceError(latest)
        reported_at, reading = latest
        if time.monotonic() - reported_at > STALE_SECONDS:
            raise SourceError("neuron-monitor has stopped reporting")
        return reading

    def close(self) -> None:
        self._closed.set()
        if self._process:
            self._process.kill()

    def _publish(self, latest: tuple[float, Reading] | str) -> None:
        self._latest = latest
        self._heard.set()

    def _supervise(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while True:
            started_at = time.monotonic()
            try:
                self._run()
            except OSError as error:
                self._publish(f"cannot run {printable(self._executable)}: {error.strerror}")
            except SourceError as error:
                self._publish(str(error))
            if time.monotonic() - started_at > LAST_RETRY_SECONDS:
                delay = FIRST_RETRY_SECONDS
            if self._closed.wait(delay):
                return
            delay = min(2 * delay, LAST_RETRY_SECONDS)

    def _run(self) -> None:
        """Follow one process to its end, and raise the reason for that end."""
        with subprocess.Popen(
            [self._executable, "-c", CONFIG],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # The kernel ends the child with this thread, even if the daemon is killed outright.
            preexec_fn=partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, int(signal.SIGKILL)),
        ) as process:
            self._process = process
            assert process.stdout
            try:
                last_words = self._follow(process.stdout.fileno())
            finally:
                process.kill()
        status = process.returncode
        ending = f"exited with status {status}" if status >= 0 else f"was ended by signal {-status}"
        raise SourceError(f"neuron-monitor {ending}" + (f": {last_words}" if last_words else ""))

    def _follow(self, descriptor: int) -> str:
        """Publish each report. Return the first other line since then: a panic leads with its cause."""
        last_words = ""
        for line in _lines(descriptor):
            if self._closed.is_set():
                break
            if not line.startswith(b"{"):
                last_words = last_words or quote(line.decode(errors="replace"))
                continue
            last_words = ""
            try:
                self._publish((time.monotonic(), parse_report(line)))
            except SourceError as error:
                self._publish(str(error))
        return last_words


def _lines(descriptor: int) -> Iterator[bytes]:
    pending = bytearray()
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    while poller.poll(RESTART_SILENT_SECONDS * 1000):
        chunk = os.read(descriptor, 64 * KIB)
        if not chunk:
            yield bytes(pending)
            return
        *ends, start = chunk.split(b"\n")
        for end in ends:
            yield bytes(pending) + end
            pending.clear()
        pending += start
        if len(pending) > MAX_LINE_BYTES:
            raise SourceError(f"neuron-monitor printed a line of over {format_size(MAX_LINE_BYTES)}")
    raise SourceError(f"neuron-monitor printed nothing for {format_duration(RESTART_SILENT_SECONDS)}")
