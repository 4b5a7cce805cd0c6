"""Picks the lines that may be errors out of a log that is too fast to be scanned in full."""

import ctypes
import functools
from collections.abc import Callable, Iterator

from headroom.core.units import KIB

# Parts of words, so that one cue covers "memory" and "Memory" without lowering the text first.
MAIN_CUES = (b"mory", b"MORY", b"OOM", b"lloc", b"ace left")
ALL_CUES = (
    *MAIN_CUES,
    *(b"LLOC", b"oom-", b"ENOMEM", b"illed", b"victed", b"low on res", b"_RESOURCE", b"HBM", b"KV"),
    *(b"ENOSPC", b"k space", b"h space", b"k full", b"o large", b"o Large", b"xceed", b"rger than", b" 413"),
    *(b"RAM", b"/shm", b"is full", b"Errno 28", b"Pressure"),
)
# Sought where a cue is in too many lines to look at each, so that chatter about memory does not hide these.
SURE_PHRASES = (
    *(b"of memory", b"Of Memory", b"OfMemory", b"OF_MEMORY", b"MemoryError", b"enough memory", b"OOMKilled"),
    *(b"allocate memory", b"ailed to alloc", b"bad_alloc", b"No space left"),
)
LINES_PER_CUE, PER_BYTES = 3, 256 * KIB  # The most lines that one cue picks.
BYTES_BEFORE, BYTES_AFTER = 128, 512  # The lines around an error may hold its figures.
MAX_REACH_BYTES = 8 * KIB  # How far a long line is followed, either way.


def skim(chunk: bytes, cues: tuple[bytes, ...] = ALL_CUES) -> bytes:
    """The lines of `chunk` that hold a cue, with their neighbours. A blank line marks each gap."""
    chunk = chunk.replace(b"\0", b" ")  # A NUL would end the search.
    most = LINES_PER_CUE * max(1, round(len(chunk) / PER_BYTES))
    hits = [list(_find_lines(chunk, cue, most)) for cue in cues]
    if any(len(offsets) == most for offsets in hits):
        hits += [list(_find_lines(chunk, phrase, most)) for phrase in SURE_PHRASES]
    pieces, taken_to = [], 0
    for offset in sorted(offset for offsets in hits for offset in offsets):
        start, end = _line_start(chunk, offset - BYTES_BEFORE), _line_end(chunk, offset + BYTES_AFTER)
        if start > taken_to:
            pieces.append(b"\n")
        pieces.append(chunk[max(start, taken_to) : end])
        taken_to = end
    return b"".join(pieces) + b"\n" if pieces else b""


def _line_start(chunk: bytes, offset: int) -> int:
    earliest = max(0, offset - MAX_REACH_BYTES)
    return chunk.rfind(b"\n", earliest, max(0, offset)) + 1 or earliest


def _line_end(chunk: bytes, offset: int) -> int:
    latest = min(len(chunk), offset + MAX_REACH_BYTES)
    return chunk.find(b"\n", offset, latest) + 1 or latest


def _find_lines(chunk: bytes, cue: bytes, most: int) -> Iterator[int]:
    """The offset of the cue in each of the first `most` lines that hold it."""
    pointer = ctypes.c_char_p(chunk)
    base, offset = ctypes.c_void_p.from_buffer(pointer).value or 0, 0
    for _ in range(most):
        if not (address := _strstr()(base + offset, cue)):
            return
        yield address - base
        offset = _line_end(chunk, address - base)  # At most the NUL that ends every bytes object.


@functools.cache
def _strstr() -> Callable[[int, bytes], int | None]:
    """glibc's is vectorised, and about ten times as fast as `bytes.find`."""
    strstr = ctypes.PyDLL(None).strstr  # Keeps the GIL: a call takes less time than getting it back would.
    strstr.argtypes, strstr.restype = (ctypes.c_void_p, ctypes.c_char_p), ctypes.c_void_p
    return strstr
