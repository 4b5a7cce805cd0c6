"""Opens a zip file only if its directory is small enough: zipfile builds an object for every member."""

import os
import struct
import zipfile
from typing import IO

from headroom.weights.errors import MalformedError
from headroom.weights.stream import bounded, check_header_size, read_chunks

# The end-of-central-directory records of PKWARE's APPNOTE, 4.3.14 to 4.3.16: members, directory bytes.
_END = struct.Struct("<10xHI6x")
_END_64 = struct.Struct("<32xQQ8x20x")  # With its locator.
_END_MAGIC, _END_64_MAGIC, _ENTRY_MAGIC = b"PK\x05\x06", b"PK\x06\x06", b"PK\x01\x02"
_MAX_COMMENT_BYTES = 2**16
_MIN_ENTRY_BYTES = 46


def _count_members(file: IO[bytes], limit: int) -> int:
    """Zero if there is no end record, which zipfile then reports."""
    size = file.seek(0, os.SEEK_END)
    tail_start = file.seek(max(0, size - _MAX_COMMENT_BYTES - _END.size - _END_64.size))
    tail = file.read(size - tail_start)
    end = tail.rfind(_END_MAGIC, 0, max(0, len(tail) - _END.size + len(_END_MAGIC)))
    if end < 0:
        return 0
    record = _END
    if end >= _END_64.size and tail.startswith(_END_64_MAGIC, end - _END_64.size):
        record, end = _END_64, end - _END_64.size
    members, directory_bytes = record.unpack_from(tail, end)
    directory_start = tail_start + end - directory_bytes
    if members > limit or directory_bytes <= limit * _MIN_ENTRY_BYTES or directory_start < 0:
        return int(members)
    # Some writers let a 16-bit count wrap around, and zipfile goes by the directory's size alone.
    check_header_size(directory_bytes)
    file.seek(directory_start)
    return sum(chunk.count(_ENTRY_MAGIC) for chunk in read_chunks(file, directory_bytes))


def open_zip(file: IO[bytes], max_members: int) -> zipfile.ZipFile:
    """Open a zip file. Raise MalformedError if it has more than `max_members`."""
    if (members := _count_members(file, max_members)) > max_members:
        raise MalformedError(f"it has {members:,} members, above the limit of {max_members:,}")
    return zipfile.ZipFile(bounded(file))
