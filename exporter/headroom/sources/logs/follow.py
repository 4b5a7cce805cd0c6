"""Follows a log file by name, through rotation, as `tail -F` does, but never holds on to a deleted one.

Polling is the truth. File events only hint that the name has a new file, which is then opened at once, so
that a second rotation before the next poll cannot take it away unread.
"""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from headroom.core.text import printable
from headroom.core.units import KIB, MIB
from headroom.sources.base import SourceError
from headroom.sources.file_events import FolderWatches
from headroom.sources.logs.open_log import MAX_LINE_BYTES, OpenLog

CHUNK_BYTES = 256 * KIB
ROTATED_QUIET_SECONDS = 60  # A writer keeps its renamed file until it is told to reopen.
MAX_OPEN_FILES = 4
DELETED_GRACE_SECONDS = 0.7  # For the reader to finish a deleted file.
MAX_HELD_SHARE = 0.25  # Of the volume's free space. Deleted files beyond it get no grace.
SWEEP_SECONDS = 0.4  # With the grace, a deleted file is held for three of these at most.
LOCK_WAIT_SECONDS = 0.1
LOOK_SECONDS = 0.05  # Between looks at the name, while a backlog is read.
MAX_SIBLINGS = 100_000  # Names looked at, in search of a truncated log's copy.


class LogFollower:
    """Delivers each line written to `path` once, or counts it as skipped. The constructor does no I/O.

    What the file holds at the first `read` is history, and is left out unless `from_start` is set. A file
    that appears later is read whole.
    """

    def __init__(self, path: Path, *, from_start: bool = False, chunk_bytes: int = CHUNK_BYTES) -> None:
        self.path = path
        self.missing = False  # No file had the name at the last look.
        self.skipped_bytes = 0
        self._chunk_bytes = chunk_bytes
        self._skip_history = not from_start
        self._logs: list[OpenLog] = []  # Oldest first; all but the last have been rotated away.
        self._last_lines = b""  # Of files that were closed before they had been read.
        self._closed = False
        # Shared with the watcher and the sweeper, and never held while the caller has a chunk.
        self._lock = threading.Lock()
        # Writes are left out: a busy log would use up each watch at once.
        self._watches = FolderWatches(("create", "moved_to"), self._on_new_name)
        self._watch_ended = threading.Event()
        self._watch_ended.set()

    def read(self, max_bytes: int = 16 * MIB, chunk_bytes: int | None = None) -> Iterator[bytes]:
        """Yield new lines, in chunks that end with a line. What is past `max_bytes` waits for the next call.

        Raises SourceError if the file exists and cannot be read.
        """
        chunk_bytes, next_look = chunk_bytes or self._chunk_bytes, 0.0
        while max_bytes > 0:
            # A look takes many system calls, and after each this thread must win the GIL back.
            is_due = time.monotonic() >= next_look
            with self._looking(is_due):
                lines = self._next_chunk(chunk_bytes)
            if is_due:
                next_look = time.monotonic() + LOOK_SECONDS
            elif lines is None:  # The name may have a new file by now.
                next_look = 0.0
                continue
            if lines is None:
                return
            if lines:
                yield lines
            max_bytes -= len(lines) or chunk_bytes // 16  # A file of NULs must not be endless either.

    def unread_bytes(self) -> int:
        with self._looking():
            return sum(log.unread_bytes() for log in self._logs)

    def skip_ahead(self, keep_bytes: int) -> None:
        """Leave about the newest `keep_bytes` to be read, and count the rest as skipped."""
        with self._looking():
            for log in reversed(self._logs):
                unread = log.unread_bytes()
                if unread > keep_bytes and log.has_read_part_of(log.fd):
                    self.skipped_bytes += log.skip(unread - keep_bytes)
                keep_bytes = max(0, keep_bytes - unread)

    def close(self) -> None:
        self._closed = True
        self._watches.clear()
        self.sweep()

    def sweep(self) -> None:
        """Close the files that must not be held any longer. Behind a read that hangs, a later call does."""
        if not self._lock.acquire(timeout=LOCK_WAIT_SECONDS):
            return
        try:
            if self._closed:
                self._watches.clear()
                _SWEEPER.remove(self)
                while self._logs:
                    os.close(self._logs.pop().fd)
            self._drop_deleted()
        finally:
            self._lock.release()

    @contextlib.contextmanager
    def _looking(self, refresh: bool = True) -> Iterator[None]:
        """Hold the lock, with the open files brought up to date unless told otherwise."""
        try:
            with self._lock:
                if refresh:
                    self._look()
                yield
        except OSError as error:
            raise SourceError(f"cannot read {printable(str(self.path))}: {error.strerror}") from None

    def _on_new_name(self, _folder: str) -> None:
        self._watch_ended.set()
        # Behind a read that hangs, the hint is given up: the watcher's thread serves other folders too.
        if self._lock.acquire(timeout=LOCK_WAIT_SECONDS):
            try:
                with contextlib.suppress(OSError, SourceError):  # The next poll reports it.
                    self._look()
            finally:
                self._lock.release()

    def _look(self) -> None:
        if self._closed:
            return
        _SWEEPER.add(self)
        if self._watch_ended.is_set():
            self._watch_ended.clear()
            if not self._watches.add(str(self.path.parent)):
                self._watch_ended.set()
        self._drop_deleted()
        self._open_current()

    def _open_current(self) -> None:
        try:
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                # Reading a pipe or a terminal would take its lines from their real reader.
                raise SourceError(f"{printable(str(self.path))} is not a regular file; log to one")
            if not self._is_open(status):
                self._add(OpenLog(self.path))
            self.missing = False
        except FileNotFoundError:
            self.missing = True
        self._skip_history = False

    def _is_open(self, status: os.stat_result) -> bool:
        return any(os.path.samestat(status, log.status) for log in self._logs)

    def _add(self, log: OpenLog) -> None:
        if self._logs:
            self._logs[-1].active_at = time.monotonic()
        self._logs.append(log)
        if self._skip_history:
            log.skip(log.unread_bytes())
        while len(self._logs) > MAX_OPEN_FILES:
            self._drop(self._logs[0])

    def _drop_deleted(self) -> None:
        """An open descriptor keeps a deleted file's blocks from being freed."""
        now, held_bytes = time.monotonic(), 0
        for log in list(self._logs):
            try:
                if not log.is_deleted():
                    continue
                log.deleted_at = log.deleted_at or now
                size = log.allocated_bytes()
                has_room = held_bytes + size <= log.volume_free_bytes() * MAX_HELD_SHARE
                if has_room and now - log.deleted_at < DELETED_GRACE_SECONDS:
                    held_bytes += size
                    continue
            except OSError:  # Such as a stale NFS handle: another machine has deleted it.
                pass
            self._drop(log)

    def _drop(self, log: OpenLog) -> None:
        """Close a file now. Its last lines are kept, since they are the likeliest to say why it ended."""
        self._logs.remove(log)
        with contextlib.suppress(OSError):
            self.skipped_bytes += log.skip(max(0, log.unread_bytes() - MAX_LINE_BYTES))
            last_lines = (log.read(2 * MAX_LINE_BYTES) or b"") + log.lines.flush()
            if len(self._last_lines) + len(last_lines) > 2 * MAX_LINE_BYTES:
                self.skipped_bytes += len(self._last_lines)
                self._last_lines = b""
            self._last_lines += last_lines
        os.close(log.fd)

    def _next_chunk(self, chunk_bytes: int) -> bytes | None:
        """Whole lines, perhaps none; None when every file has been read to its end."""
        if self._last_lines:
            lines, self._last_lines = self._last_lines, b""
            return lines
        for log in self._logs:
            if not log.has_read_part_of(log.fd):
                return self._restart_truncated(log)
            if (chunk := log.read(chunk_bytes)) is not None:
                return chunk
            is_quiet = time.monotonic() - log.active_at > ROTATED_QUIET_SECONDS
            if log.deleted_at or (is_quiet and log is not self._logs[-1]):
                self._drop(log)
                return b""
        return None

    def _restart_truncated(self, log: OpenLog) -> bytes:
        """After logrotate's copytruncate, the lines that were not yet read are in the copy alone."""
        copy = self._find_copy(log)
        unfinished = b"" if copy else log.lines.flush()
        if copy:
            copy.offset, copy.fingerprint, copy.lines = log.offset, log.fingerprint, log.lines
            self._logs.insert(self._logs.index(log), copy)
        log.rewind()
        while len(self._logs) > MAX_OPEN_FILES:
            self._drop(self._logs[0])
        return unfinished

    def _find_copy(self, log: OpenLog) -> OpenLog | None:
        stem = self.path.stem
        with contextlib.suppress(OSError), os.scandir(self.path.parent) as entries:  # It may not be listable.
            for entry in islice(entries, MAX_SIBLINGS):
                if (
                    entry.name.startswith(stem)
                    and entry.is_file()
                    and os.access(entry, os.R_OK, effective_ids=True)
                ):
                    copy = OpenLog(Path(entry))
                    if not self._is_open(copy.status) and log.has_read_part_of(copy.fd):
                        return copy
                    os.close(copy.fd)
        return None


class _Sweeper:
    """One thread that closes deleted logs for every follower, however slowly or seldom each is read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._followers: set[LogFollower] = set()
        self._is_running = False

    def add(self, follower: LogFollower) -> None:
        with self._lock:
            self._followers.add(follower)
            if not self._is_running:
                with contextlib.suppress(RuntimeError):  # Out of threads: each read sweeps too.
                    threading.Thread(target=self._run, name="log-sweeper", daemon=True).start()
                    self._is_running = True

    def remove(self, follower: LogFollower) -> None:
        with self._lock:
            self._followers.discard(follower)

    def _run(self) -> None:
        while True:
            time.sleep(SWEEP_SECONDS)
            with self._lock:
                followers = list(self._followers)
                if not followers:
                    self._is_running = False
                    return
            for follower in followers:
                follower.sweep()


_SWEEPER = _Sweeper()
