"""The one-way channel from the wrapper to the daemon: the server's output, and then how it ended."""

import contextlib
import struct
import threading
from collections import deque
from collections.abc import Iterator
from typing import IO

EXITED, STDOUT, STDERR, SKIPPED = range(4)  # The kinds of message.

MAX_BACKLOG_BYTES = 2 * 2**20
BLOCK_BYTES = 64 * 1024
MAX_BYTES_PER_SECOND = 4 * 2**20  # Bounds the CPU that the daemon spends on a flood.
BATCH_SECONDS = 0.1

_HEADER = struct.Struct("!BI")


class _Backlog:
    """One stream's unsent bytes, in blocks: trimming one large buffer would copy it again and again."""

    def __init__(self) -> None:
        self.blocks = deque([bytearray()])
        self.size = 0

    def add(self, data: bytes) -> bool:
        """Append `data`. True if older bytes were dropped to make room."""
        if len(self.blocks[-1]) + len(data) > BLOCK_BYTES:
            self.blocks.append(bytearray())
        self.blocks[-1] += data[-MAX_BACKLOG_BYTES:]
        self.size += min(len(data), MAX_BACKLOG_BYTES)
        if self.size <= MAX_BACKLOG_BYTES:
            return False
        while self.size > MAX_BACKLOG_BYTES:
            self.size -= len(self.blocks.popleft())
        self.blocks[0][0] = ord("\n")  # So that the two sides of the gap do not read as one line.
        return True


class DaemonChannel:
    """The wrapper's end. It sends on a thread of its own, and drops the oldest output if the daemon lags."""

    def __init__(self) -> None:
        self._backlog: dict[int, _Backlog] = {}
        self._lock = threading.Lock()
        self._pending = threading.Event()
        self._closing = threading.Event()

    def offer(self, kind: int, data: bytes) -> None:
        """Queue a message. Never waits for the daemon."""
        with self._lock:
            if self._backlog.setdefault(kind, _Backlog()).add(data):
                self._backlog[SKIPPED] = _Backlog()
        self._pending.set()

    def close(self, returncode: int) -> None:
        """Send the command's return code as the last message."""
        self.offer(EXITED, b"%d" % returncode)
        self._closing.set()

    def connect(self, pipe: IO[bytes]) -> None:
        """Start sending to the daemon's standard input."""
        threading.Thread(target=self._send, args=(pipe,), daemon=True).start()

    def _send(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            batch: dict[int, _Backlog] = {}
            while EXITED not in batch:
                sent = sum(backlog.size for backlog in batch.values())
                self._closing.wait(max(BATCH_SECONDS, sent / MAX_BYTES_PER_SECOND))
                self._pending.wait()
                with self._lock:
                    batch, self._backlog = self._backlog, {}
                    self._pending.clear()
                for kind in sorted(batch, reverse=True):  # EXITED goes last.
                    pipe.writelines((_HEADER.pack(kind, batch[kind].size), *batch[kind].blocks))
                pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each message's kind and content, until the wrapper closes the channel or dies."""
    while len(header := pipe.read(_HEADER.size)) == _HEADER.size:
        kind, length = _HEADER.unpack(header)
        yield kind, pipe.read(length)
