"""A file that can be rewritten on a full disk, and that a kill in mid-write cannot spoil."""

import errno
import fcntl
import os
import stat
import struct
import zlib
from pathlib import Path

from headroom.core.units import KIB

FORMAT_VERSION = 1
SLOT_BYTES = 256 * KIB

_MAGIC = b"headroom"
_HEADER = struct.Struct(">8sHQI")  # Magic, version, sequence number and length. A CRC of both parts follows.
_CHECKSUM = struct.Struct(">I")
MAX_DATA_BYTES = SLOT_BYTES - _HEADER.size - _CHECKSUM.size


class SlotFile:
    """A preallocated file with two checksummed slots, written in turn so that one is always whole.

    Every method may raise OSError.
    """

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        self._sequence = 0
        try:
            if not stat.S_ISREG(os.fstat(self._fd).st_mode):
                raise OSError(errno.EINVAL, f"{path.name} is not a regular file")
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(errno.EBUSY, "another headroom is using it") from None
        except OSError:
            self.close()
            raise

    def reserve(self) -> None:
        """Allocate both slots, so that later writes succeed on a full disk."""
        os.posix_fallocate(self._fd, 0, 2 * SLOT_BYTES)

    def read(self) -> bytes | None:
        """The latest data that is whole and in this format."""
        slots = [slot for position in (0, SLOT_BYTES) if (slot := self._read_slot(position))]
        self._sequence, data = max(slots, default=(0, None))
        return data

    def write(self, data: bytes, *, sync: bool) -> None:
        """Overwrite the older slot. Without `sync`, the data survives a kill but not a crash of the host."""
        sequence = self._sequence + 1
        record = _HEADER.pack(_MAGIC, FORMAT_VERSION, sequence, len(data)) + data
        record += _CHECKSUM.pack(zlib.crc32(record))
        if os.pwrite(self._fd, record, sequence % 2 * SLOT_BYTES) < len(record):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if sync:
            os.fdatasync(self._fd)
        self._sequence = sequence

    def close(self) -> None:
        os.close(self._fd)

    def _read_slot(self, position: int) -> tuple[int, bytes] | None:
        slot = os.pread(self._fd, SLOT_BYTES, position).ljust(_HEADER.size, b"\0")
        magic, version, sequence, length = _HEADER.unpack_from(slot)
        end = _HEADER.size + length
        whole = slot[end : end + _CHECKSUM.size] == _CHECKSUM.pack(zlib.crc32(slot[:end]))
        return (
            (sequence, slot[_HEADER.size : end])
            if whole and (magic, version) == (_MAGIC, FORMAT_VERSION)
            else None
        )
