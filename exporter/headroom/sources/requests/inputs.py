"""Where request sizes come from: access logs and datagrams."""

import contextlib
import os
import select
import socket
import stat
import struct
import time
from pathlib import Path

from headroom.core.facts.logs import SkippedLog
from headroom.core.snapshot import Snapshot
from headroom.core.text import decode_text
from headroom.core.units import KIB, MIB, MINUTE
from headroom.middleware import REPORT_PREFIX, resolve_address
from headroom.sources.base import Reading, SourceError
from headroom.sources.logs.follow import LogFollower
from headroom.sources.threaded import ThreadedSource
from headroom.traffic.intake import MAX_LINE_LENGTH, SLICE_LINES, IntakeInput, ReportReceiver, RequestIntake

POLL_SECONDS = 0.25
BATCH_BYTES = MIB
CHUNK_BYTES = 64 * KIB  # Held, as a list of lines, by each log that waits for its turn to be parsed.
MAX_LAG_SECONDS = 10.0  # A log that stays ahead for longer is skipped to its end.
MAX_COUNTED_SKIP_BYTES = 32 * MIB  # Of more than this, only the bytes are counted, and not the lines.
MAX_MISSING_SECONDS = 15 * MINUTE  # Its server may take this long to start.
SAMPLE_BYTES = 16 * KIB
RECEIVE_BUFFER_BYTES = 2 * MIB
SO_MEMINFO = 55
_REPORT_PREFIX = REPORT_PREFIX.encode()
_MEMINFO = struct.Struct("9I")  # The last field counts drops.


class RequestInput(ThreadedSource):
    """Base of the sources that read request log lines. It is down while the lines hold no sizes."""

    def __init__(self, name: str, funnel: RequestIntake) -> None:
        super().__init__(name)
        self.inlet = IntakeInput(self.name)
        self._intake = funnel
        self.open_was_tried = False

    def read(self, latest: Snapshot) -> Reading:
        try:
            super().read(latest)
        finally:
            self.open_was_tried = True
        if problem := self.inlet.problem:
            raise SourceError(problem)
        return Reading(notes=self._notes())

    def _notes(self) -> list[str]:
        counts = self.inlet
        notes = ["some records were dropped under load"] if counts.dropped else []
        if counts.unreadable and not counts.counted:
            notes.append("no line so far has held a request's size; requests.log_format may be needed")
        return notes


class AccessLog(RequestInput):
    """Follows one access log, and skips to its end if parsing falls too far behind."""

    def __init__(self, path: Path, funnel: RequestIntake) -> None:
        super().__init__(f"access_log:{path}", funnel)
        self._follower = LogFollower(path, chunk_bytes=CHUNK_BYTES)
        self._dropped_bytes = 0
        self._behind_since: float | None = None
        self._seen_at = 0.0

    def read(self, latest: Snapshot) -> Reading:
        reading = super().read(latest)
        if not self._follower.missing or not self._seen_at:
            self._seen_at = latest.time
        if latest.time - self._seen_at > MAX_MISSING_SECONDS:
            raise SourceError("the file does not exist; check the path, and that its folder is mounted here")
        return reading

    def close(self) -> None:
        super().close()
        self._follower.close()

    def skipped(self) -> SkippedLog:
        return SkippedLog(self.name, "access", self._dropped_bytes + self._follower.skipped_bytes)

    def _open(self) -> None:
        # The first look fixes where the log's history ends; it must not wait for the thread.
        self._follower.unread_bytes()
        self._check_existing_lines()

    def _check_existing_lines(self) -> None:
        """Say at once if the log has no sizes, rather than when the next request comes."""
        with contextlib.suppress(FileNotFoundError), self._follower.path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - SAMPLE_BYTES))
            advice = self._intake.advice_on(_lines(file.read(SAMPLE_BYTES))[:-1])
            if advice and not self.inlet.counted:
                self.inlet.advice, self.inlet.unreadable_run = advice, 1

    def _consume(self) -> None:
        now = time.monotonic()
        size = 0
        for chunk in self._follower.read(BATCH_BYTES):
            size += len(chunk)
            self._intake.pour(self.inlet, _lines(chunk))
        if size < BATCH_BYTES:
            self._behind_since = None
            self._closing.wait(POLL_SECONDS)
        elif self._behind_since is None:
            self._behind_since = now
        elif now - self._behind_since > MAX_LAG_SECONDS:
            self._skip_to_end()
            self._behind_since = None

    def _skip_to_end(self) -> None:
        self._follower.skip_ahead(MAX_COUNTED_SKIP_BYTES)
        for chunk in self._follower.read(self._follower.unread_bytes()):
            self._dropped_bytes += len(chunk)
            self.inlet.dropped += chunk.count(b"\n") or chunk.count(b"\r")

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self.skipped().skipped_bytes:
            notes.append("the log outran headroom, and part of it was skipped")
        if self._follower.missing:
            notes.append("the file does not exist yet")
        return notes


class DatagramInput(RequestInput):
    """Receives log lines as datagrams, from nginx's `syslog:` target or from the middleware."""

    _socket: socket.socket

    def __init__(self, address: str, funnel: RequestIntake, on_report: ReportReceiver | None = None) -> None:
        super().__init__("request_datagrams", funnel)
        self._address = address
        self._on_report = on_report
        self._poller = select.poll()
        self._kernel_drops = 0

    def _open(self) -> None:
        try:
            self._socket = _bind(self._address)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise SourceError(f"cannot listen on {self._address} (requests.listen): {cause}") from None
        self._poller.register(self._socket, select.POLLIN)

    def _consume(self) -> None:
        if not self._poller.poll(POLL_SECONDS * 1000):
            return
        lines: list[str] = []
        reports: list[bytes] = []
        size = 0
        with contextlib.suppress(BlockingIOError):
            while len(lines) < SLICE_LINES and size < BATCH_BYTES:
                datagram = self._socket.recv(MAX_LINE_LENGTH)
                size += len(datagram)
                if datagram.startswith(_REPORT_PREFIX):
                    reports.append(datagram)
                else:
                    lines += _lines(datagram)
        self._intake.pour(self.inlet, lines)
        if self._on_report:  # After the lines, which give their paths labels.
            self._intake.pour_reports(self.inlet, reports, self._on_report)
        with contextlib.suppress(OSError, struct.error):  # Sandboxed kernels do not say.
            drops = _MEMINFO.unpack(self._socket.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, _MEMINFO.size))[-1]
            self.inlet.dropped += (drops - self._kernel_drops) % 2**32
            self._kernel_drops = drops

    def _release(self) -> None:
        self._socket.close()


def _lines(data: bytes) -> list[str]:
    return decode_text(data).replace("\r", "\n").split("\n")


def _bind(address: str) -> socket.socket:
    family, resolved = resolve_address(address)
    listener = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        if family == socket.AF_UNIX and _is_abandoned_socket(resolved):
            os.unlink(resolved)
        listener.bind(resolved)
        if family == socket.AF_UNIX:
            os.chmod(resolved, 0o666)  # Senders run as other users; the folder decides who reaches it.
    except OSError:
        listener.close()
        raise
    return listener


def _is_abandoned_socket(path: str) -> bool:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as trial:
        try:
            trial.connect(path)
        except ConnectionRefusedError:
            return stat.S_ISSOCK(os.lstat(path).st_mode)
        except OSError:
            pass
    return False
