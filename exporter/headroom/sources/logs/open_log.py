"""One open log file, whatever its name becomes, and how far it has been read."""

import contextlib
import os
import time
from pathlib import Path

from headroom.core.units import KIB

MAX_LINE_BYTES = 64 * KIB  # An unfinished line that grows past this is delivered in pieces.
FINGERPRINT_BYTES = KIB
_NAMES_OF_DELETED_FILES = (".nfs", ".fuse_hidden")  # NFS and FUSE only rename a deleted file that is open.


def _end_of_lines(data: bytes) -> int:
    end = data.rfind(b"\n") + 1
    return max(end, data.rfind(b"\r", end) + 1)


class LineBuffer:
    """Cuts a stream of bytes at line ends."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> bytes:
        """The lines that `data` completes, each ending in LF or CR."""
        # Copies `data` only once, since copying is most of what a fast log costs.
        before, end = self._unfinished, _end_of_lines(data)
        if len(data) - end + (0 if end else len(before)) > MAX_LINE_BYTES:
            self._unfinished = b""
            return b"".join((before, data, b"\n"))
        if not end:
            self._unfinished += data
            return b""
        self._unfinished = data[end:]
        return b"".join((before, memoryview(data)[:end]))

    def flush(self) -> bytes:
        rest, self._unfinished = self._unfinished, b""
        return rest + b"\n" if rest else b""


class OpenLog:
    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self.status = os.fstat(self.fd)
        self.offset = 0
        self.fingerprint = b""  # The bytes just before `offset`.
        self.lines = LineBuffer()
        self.active_at = time.monotonic()
        self.deleted_at: float | None = None

    def unread_bytes(self) -> int:
        return max(0, os.fstat(self.fd).st_size - self._next_offset())

    def is_deleted(self) -> bool:
        if os.fstat(self.fd).st_nlink == 0:
            return True
        with contextlib.suppress(OSError):  # No /proc.
            name = os.path.basename(os.readlink(f"/proc/self/fd/{self.fd}"))
            return name.startswith(_NAMES_OF_DELETED_FILES)
        return False

    def allocated_bytes(self) -> int:
        return os.fstat(self.fd).st_blocks * 512

    def volume_free_bytes(self) -> int:
        volume = os.fstatvfs(self.fd)
        return volume.f_bavail * volume.f_frsize

    def skip(self, size: int) -> int:
        """Pass over the whole lines in the next `size` bytes, and return how many bytes that was."""
        before = self._next_offset()
        start = max(before, before + size - MAX_LINE_BYTES)
        tail = os.pread(self.fd, before + size - start, start)
        passed = tail[: _end_of_lines(tail)] or (tail if start > before else b"")
        if not passed:
            return 0
        unfinished = self.lines.flush().removesuffix(b"\n")
        self.fingerprint = b""
        self._advance(start, passed)
        return self.offset - before + len(unfinished)

    def has_read_part_of(self, fd: int) -> bool:
        """A size alone would miss a file that was truncated and has grown back."""
        length = len(self.fingerprint)
        return os.pread(fd, length, self.offset - length) == self.fingerprint

    def rewind(self) -> None:
        self.offset, self.fingerprint, self.lines = 0, b"", LineBuffer()

    def read(self, size: int) -> bytes | None:
        """Whole lines, perhaps none; None at the end of the file."""
        start = self._next_offset()
        data = os.pread(self.fd, size, start)
        # Checked after the read, so that a truncation in between cannot pass for more of the same file.
        if not data or not self.has_read_part_of(self.fd):
            return None
        self._advance(start, data)
        self.active_at = time.monotonic()
        return self.lines.feed(data.lstrip(b"\0"))

    def _next_offset(self) -> int:
        if self.offset == 0:
            # A writer without O_APPEND carries on at its old offset after a truncation, leaving a hole.
            with contextlib.suppress(OSError):
                return os.lseek(self.fd, 0, os.SEEK_DATA)
        return self.offset

    def _advance(self, start: int, data: bytes) -> None:
        self.offset = start + len(data)
        self.fingerprint = (self.fingerprint + data[-FINGERPRINT_BYTES:])[-FINGERPRINT_BYTES:]
