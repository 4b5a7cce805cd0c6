"""Keeps the forecaster's history across restarts. Whatever goes wrong here costs only that history."""

import contextlib
import fcntl
import logging
import os
import stat
import struct
import zlib
from pathlib import Path

from headroom.core.text import printable
from headroom.core.units import MIB
from headroom.storage.background import writer_for

FORMAT_VERSION = 1
MAX_BYTES = 64 * MIB  # 1,024 pools at the most that each may hold.

_MAGIC = b"headroom"
_HEADER = struct.Struct(">8sH")  # Magic and version. A zlib stream follows, which carries its own checksum.

log = logging.getLogger(__name__)


def _encode(data: bytes) -> bytes:
    return _HEADER.pack(_MAGIC, FORMAT_VERSION) + zlib.compress(data, 1)


def _decode(stored: bytes) -> bytes:
    if len(stored) < _HEADER.size or not stored.startswith(_MAGIC):
        raise ValueError("it is not a history file")
    _, version = _HEADER.unpack_from(stored)
    if version != FORMAT_VERSION:
        raise ValueError(f"it has format {version}, and this headroom reads format {FORMAT_VERSION}")
    inflater = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        data = inflater.decompress(stored[_HEADER.size :], MAX_BYTES)
        if inflater.eof:
            return data
    raise ValueError("it is corrupt")


class HistoryFile:
    """All I/O is in the background, since the disk may be hung."""

    def __init__(self, state_dir: str | os.PathLike[str]) -> None:
        self.path = Path(state_dir, "history.bin")
        self._draft = Path(state_dir, "history.bin.new")
        self._writer = writer_for(Path(state_dir))
        self._subject = f"history to {self.path}"

    def load(self) -> bytes | None:
        """What was last saved, or None if there is nothing that can be used."""
        outcome: list[bytes | None] = []
        self._writer.submit(self._subject, lambda: outcome.append(self._read()))
        return outcome.pop() if self._writer.wait(self._subject) and outcome else None

    def save(self, data: bytes) -> None:
        """Return at once. While a write is under way, only the newest data waits behind it."""
        self._writer.submit(self._subject, lambda: self._write(_encode(data)))

    def close(self) -> None:
        """Wait a little for the last save."""
        self._writer.wait(self._subject)

    def _read(self) -> bytes | None:
        try:
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise ValueError("it is not a regular file")
            with self.path.open("rb") as file:
                return _decode(file.read(min(os.fstat(file.fileno()).st_size, MAX_BYTES)))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            cause = error.strerror
        except ValueError as error:
            cause = str(error)
        log.warning("starting without the history in %s: %s", printable(str(self.path)), cause)
        return None

    def _write(self, stored: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # One name for the draft, so that kills cannot pile drafts up; the lock keeps two daemons out of it.
        with open(os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as draft:
            if not self._claim(draft.fileno()):
                return
            try:
                draft.truncate()
                draft.write(stored)
                draft.flush()
                os.fsync(draft.fileno())
                self._draft.replace(self.path)
            except OSError:
                self._draft.unlink(missing_ok=True)
                raise

    def _claim(self, descriptor: int) -> bool:
        """False if another daemon is writing this draft, or has just put it in place."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return os.path.samestat(os.fstat(descriptor), self._draft.stat())
        except (BlockingIOError, FileNotFoundError):
            return False
