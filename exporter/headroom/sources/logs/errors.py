"""Error lines in followed log files."""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from headroom.core.evidence import Evidence
from headroom.core.facts.logs import LoggedErrors, SkippedLog
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import KIB, MIB, MINUTE
from headroom.errorlogs.scan import Scanner
from headroom.servers.registry import SERVER_SIGNATURES
from headroom.sources.base import Reading, SourceError
from headroom.sources.cpu_allowance import CpuAllowance
from headroom.sources.logs.follow import CHUNK_BYTES, LogFollower
from headroom.sources.logs.skim import ALL_CUES, MAIN_CUES, skim
from headroom.sources.threaded import ThreadedSource

LINES_KEPT = 16
POLL_SECONDS = 0.25
BUSY_POLL_SECONDS = 0.02
# A round takes what the log held when it began: line by line at first, then by skimming, and what is left at
# its end is skipped. A new line waits for the rest of one round and for its own.
SCAN_SECONDS = 0.3
ROUND_SECONDS = 0.75
SKIM_CHUNK_BYTES = 2 * MIB  # Large, since each read gives up the GIL and busy threads are slow to return it.
SMALL_SKIM_CHUNK_BYTES = 64 * KIB
KEPT_BYTES = MIB  # The newest, which are never skipped.
FAR_BEHIND_BYTES = 32 * MIB  # From here, only the main cues are sought,
FAR_BEHIND_SECONDS = 2.0  # and for this long, since a flood that has been caught up with tends to go on.
SAMPLE_WAIT_SECONDS = 0.05
MIN_REST_SECONDS = 0.002
MAX_MISSING_SECONDS = 15 * MINUTE  # Its server may take this long to start.

# For all logs together.
_SCAN_CPU = CpuAllowance(share=0.15, burst_seconds=0.5)
_TOTAL_CPU = CpuAllowance(share=0.6, burst_seconds=0.2)
_LARGE_CHUNK_PLACES = threading.Semaphore(2)  # Other logs that flood meanwhile are skimmed in small chunks.

# headroom's own log quotes errors, and may be going to the very file that it follows. Its probe of the size
# limit is refused on purpose.
_OWN_LINE = re.compile(rb'Z headroom [A-Z]+ |"alert": "Headroom|"headroom_failure": |headroom-probe')


class ErrorCounter:
    """Counts the lines that prove a failure, by cause. One thread may feed it while another asks."""

    def __init__(self, log: str) -> None:
        self._log = log
        self._facts: dict[str, LoggedErrors] = {}
        self._scanners: dict[int, Scanner] = {}

    def feed(self, chunk: bytes, stream: int = 0) -> None:
        if b"eadroom" in chunk:
            chunk = b"".join(line for line in chunk.splitlines(True) if not _OWN_LINE.search(line))
        if stream not in self._scanners:
            self._scanners[stream] = Scanner(SERVER_SIGNATURES)
        self._count(self._scanners[stream].feed(chunk))

    def flush(self) -> None:
        for scanner in self._scanners.values():
            self._count(scanner.flush())

    def facts(self) -> list[LoggedErrors]:
        return list(self._facts.copy().values())

    def _count(self, found: Iterable[Evidence]) -> None:
        for evidence in found:
            if evidence.is_failure:
                known = self._facts.get(evidence.cause)
                count, latest = (known.count, known.latest[1 - LINES_KEPT :]) if known else (0, ())
                self._facts[evidence.cause] = LoggedErrors(
                    self._log, evidence.cause, count + 1, (*latest, evidence)
                )


@contextmanager
def _skim_chunk_bytes() -> Iterator[int]:
    """The size of chunk that one log may hold for now, so that many logs take little more memory."""
    if not _LARGE_CHUNK_PLACES.acquire(blocking=False):
        yield SMALL_SKIM_CHUNK_BYTES
        return
    try:
        yield SKIM_CHUNK_BYTES
    finally:
        _LARGE_CHUNK_PLACES.release()


class ErrorLogSource(ThreadedSource):
    """Follows one log. Given the `tally` of an earlier source for the same log, its counts go on."""

    def __init__(self, path: Path, tally: ErrorCounter | None = None) -> None:
        super().__init__(f"log:{path}")
        self._follower = LogFollower(path)
        self._errors = tally or ErrorCounter(printable(str(path)))
        self._skimmed_bytes = 0
        self._far_behind_until = 0.0
        self._seen_at: float | None = None
        self._round = threading.Lock()

    def read(self, latest: Snapshot) -> Reading:
        super().read(latest)
        # A sample has the lines written just before it, unless that would hold it up.
        if self._round.acquire(timeout=SAMPLE_WAIT_SECONDS):
            try:
                if (unread := self._follower.unread_bytes()) <= CHUNK_BYTES:
                    for chunk in self._follower.read(max(unread, CHUNK_BYTES)):
                        self._scan(chunk)
            finally:
                self._round.release()
        if self._seen_at is None or not self._follower.missing:
            self._seen_at = latest.time
        if latest.time - self._seen_at > MAX_MISSING_SECONDS:
            raise SourceError("the file does not exist, so no error is seen; check the path and its mount")
        skipped = SkippedLog(self.name, "error", self._skimmed_bytes + self._follower.skipped_bytes)
        return Reading(facts=[*self._errors.facts(), skipped], notes=list(self._notes()))

    def close(self) -> None:
        super().close()
        self._follower.close()

    def _notes(self) -> Iterator[str]:
        if self._follower.missing:
            yield "the file does not exist yet"
        # Without figures, since each new wording of a note is logged.
        if self._skimmed_bytes:
            yield "the log outran headroom, and part of it was searched only for common errors"
        if self._follower.skipped_bytes:
            yield "the log outran headroom, and part of it was skipped unread"

    def _open(self) -> None:
        self._follower.unread_bytes()  # The first look fixes where the log's history ends.

    def _consume(self) -> None:
        with self._round:
            unread = self._follower.unread_bytes()
            self._read_round(unread)
        self._closing.wait(BUSY_POLL_SECONDS if unread > CHUNK_BYTES else POLL_SECONDS)

    def _read_round(self, unread: int) -> None:
        began = time.monotonic()
        if unread >= FAR_BEHIND_BYTES:
            self._far_behind_until = began + FAR_BEHIND_SECONDS
        is_far_behind = began < self._far_behind_until
        # A quiet log is always scanned, so that it loses nothing to a busy one.
        if unread <= CHUNK_BYTES or (not is_far_behind and not _SCAN_CPU.wait_seconds()):
            for chunk in self._within_allowance(self._follower.read(max(unread, CHUNK_BYTES))):
                self._scan(chunk)
                unread -= len(chunk)
                is_spent = time.monotonic() - began >= SCAN_SECONDS or _SCAN_CPU.wait_seconds()
                if is_spent and unread > 0:
                    break
            else:
                return
        with _skim_chunk_bytes() as chunk_bytes:
            for chunk in self._within_allowance(self._follower.read(unread, chunk_bytes)):
                self._skim(chunk, is_far_behind=is_far_behind)
                if time.monotonic() - began > ROUND_SECONDS:
                    self._follower.skip_ahead(KEPT_BYTES)
                    return

    def _within_allowance(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Pass chunks on, and rest whenever reading and handling them has used up the CPU allowance."""
        spent_at = time.thread_time()
        for chunk in chunks:
            yield chunk
            now = time.thread_time()
            _TOTAL_CPU.spend(now - spent_at)
            spent_at = now
            if (rest := _TOTAL_CPU.wait_seconds()) > MIN_REST_SECONDS:
                self._closing.wait(rest)

    def _scan(self, chunk: bytes) -> None:
        started = time.thread_time()
        self._errors.feed(chunk)
        _SCAN_CPU.spend(time.thread_time() - started)

    def _skim(self, chunk: bytes, *, is_far_behind: bool) -> None:
        self._errors.feed(skim(chunk, MAIN_CUES if is_far_behind else ALL_CUES))
        self._skimmed_bytes += len(chunk)
