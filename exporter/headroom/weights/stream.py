"""Limits on what a model's files may claim, and reads that check a limit before they allocate."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO, cast

from headroom.core.units import KIB, MIB, format_size
from headroom.weights.errors import MalformedError, TruncatedError

MAX_FILES = 50_000
MAX_NAME_LENGTH = 4096  # PATH_MAX.
MAX_HEADER_BYTES = 32 * MIB  # Of a header that is held in memory whole.
MAX_STREAMED_HEADER_BYTES = 256 * MIB  # A shard index takes about 100 bytes a tensor.
MAX_JSON_VALUE_BYTES = 16 * MIB  # Of one value in a streamed header.
CHUNK_BYTES = 128 * KIB


def check_header_size(size: int, limit: int = MAX_HEADER_BYTES) -> None:
    if size > limit:
        raise MalformedError(
            f"its header claims {format_size(size)}, above the limit of {format_size(limit)}"
        )


def read_exactly(file: IO[bytes], size: int) -> bytes:
    check_header_size(size)
    data = file.read(size)
    if len(data) < size:
        raise TruncatedError
    return data


def read_chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes, a chunk at a time."""
    check_header_size(size, MAX_STREAMED_HEADER_BYTES)
    for start in range(0, size, CHUNK_BYTES):
        yield read_exactly(file, min(CHUNK_BYTES, size - start))


class _BoundedFile(io.BufferedIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            # Not read(limit), which would allocate the limit however little is left.
            chunks = iter(partial(self._file.read, CHUNK_BYTES), b"")
            return b"".join(islice(chunks, MAX_HEADER_BYTES // CHUNK_BYTES))
        check_header_size(size)
        return self._file.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def seekable(self) -> bool:
        return True


def bounded(file: IO[bytes]) -> IO[bytes]:
    """Limit each read of `file`: zipfile and tarfile read as many bytes at once as a header tells them to."""
    return cast(IO[bytes], _BoundedFile(file))
