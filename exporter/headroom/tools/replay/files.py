"""Reads a file or a pipe of recorded usage, as CSV or as Prometheus's JSON."""

import io
import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import ijson

from headroom.core.errors import InputError
from headroom.core.text import decode_chunks, decode_text
from headroom.core.units import GIB, KIB
from headroom.tools.replay.matrix import MatrixReader
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.table import MAX_LINE_LENGTH, read_table

MAX_PIPED_BYTES = 16 * GIB
CHUNK_BYTES = 64 * KIB

_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or a zip archive; save it as CSV",
    b"\x1f\x8b": "compressed; pipe it through zcat",
}


@dataclass(frozen=True, slots=True)
class FileInput:
    name: str  # `-` is standard input.
    options: ReadOptions

    def read(self, recording: Recording, advance: Callable[[float], None]) -> None:
        """Add the samples to `recording`. `advance` is told the share that is done, or 0 for a pipe."""
        try:
            with ExitStack() as files:
                source = _Rereadable(self.name, files, advance)
                start = next(source.chunks(), b"")[: 4 * KIB]
                _check_is_text(start)
                if decode_text(start).lstrip().startswith(("{", "[")):
                    as_utf8 = map(str.encode, decode_chunks(source.chunks()))
                    MatrixReader(recording, self.options.unit).read(ijson.from_iter(as_utf8))
                else:
                    read_table(lambda: _split_lines(decode_chunks(source.chunks())), recording, self.options)
        except OSError as error:
            raise InputError(error.strerror or str(error)) from None


class _Rereadable:
    """A table is read more than once, so what is taken from a pipe is kept in a temporary file."""

    def __init__(self, name: str, files: ExitStack, advance: Callable[[float], None]) -> None:
        is_stdin = name == "-"
        opened = open(sys.stdin.fileno() if is_stdin else name, "rb", closefd=not is_stdin)  # noqa: SIM115
        status = os.fstat(files.enter_context(opened).fileno())
        self._pipe = opened if is_stdin or not stat.S_ISREG(status.st_mode) else None
        self._file = files.enter_context(tempfile.TemporaryFile()) if self._pipe else opened  # noqa: SIM115
        self._size = 0 if self._pipe else status.st_size
        self._advance = advance

    def chunks(self) -> Iterator[bytes]:
        """From the start. Several of these may be in use at once."""
        position = 0
        while chunk := os.pread(self._file.fileno(), CHUNK_BYTES, position) or self._take_from_pipe():
            position += len(chunk)
            self._advance(min(position / self._size, 1) if self._size else 0)
            yield chunk

    def _take_from_pipe(self) -> bytes:
        if self._pipe is None or not (chunk := self._pipe.read(CHUNK_BYTES)):
            self._pipe, self._size = None, self._size or self._file.tell()
            return b""
        if self._file.tell() + len(chunk) > MAX_PIPED_BYTES:
            raise InputError("the input is longer than 16 GiB")
        self._file.write(chunk)
        self._file.flush()
        return chunk


def _check_is_text(start: bytes) -> None:
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"this is {what}")
    if "\0" in decode_text(start):
        raise InputError("this is not text; save it as CSV or JSON, in UTF-8")


def _split_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Lines that end in LF, CRLF or CR, with their endings."""
    last = ""
    for chunk in chunks:
        *lines, last = io.StringIO(last + chunk, newline="")  # The last may go on in the next chunk.
        if len(lines[0] if lines else last) >= MAX_LINE_LENGTH:
            raise InputError("a line is longer than 1 MiB")
        yield from lines
    if last:
        yield last
