"""Reads a finished log from end to end, and says what ran out."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from headroom.core.errors import InputError
from headroom.core.signature import Signature
from headroom.core.text import decode_chunks
from headroom.errorlogs.diagnosis import CauseEvidence, Diagnosis
from headroom.errorlogs.scan import BLOCK_BYTES, Scanner

STANDARD_INPUT = 0
_GZIP = b"\x1f\x8b"
# Read as text these would seem to hold no error, which is worse than being refused.
_PACKED = {b"PK\x03\x04": "zip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY": "bzip2"}
_JOURNAL = b"LPKSHHRH"


@dataclass(frozen=True, slots=True)
class Explanation:
    file: str
    failures: list[CauseEvidence]  # The root cause first.
    hints: list[CauseEvidence]
    lines: int
    sampled: bool


def explain_file(file: str, server_signatures: tuple[Signature, ...]) -> Explanation:
    scanner, diagnosis = Scanner(server_signatures, patient=True), Diagnosis()
    try:
        for text in decode_chunks(_blocks(file)):
            # copytruncate leaves a run of NULs where the rotated lines were.
            for evidence in scanner.feed(text.replace("\0", "").encode()):
                diagnosis.add(evidence)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {file}: {getattr(error, 'strerror', None) or error}") from None
    for evidence in scanner.flush():
        diagnosis.add(evidence)
    return Explanation(file, diagnosis.failures, diagnosis.hints, scanner.lines_read, scanner.sampled)


def _blocks(file: str) -> Iterator[bytes]:
    with io.BufferedReader(io.FileIO(STANDARD_INPUT if file == "-" else file, closefd=file != "-")) as raw:
        head = raw.peek()
        if packing := next((name for magic, name in _PACKED.items() if head.startswith(magic)), None):
            raise InputError(
                f"{file} is a {packing} file: unpack it, or pipe its text to `headroom explain -`"
            )
        if head.startswith(_JOURNAL):
            raise InputError(f"{file} is a binary journal: pipe `journalctl --file` to `headroom explain -`")
        stream = gzip.GzipFile(fileobj=raw) if head.startswith(_GZIP) else raw
        while block := stream.read(BLOCK_BYTES):
            yield block
