"""The process's one file watcher: one inotify instance, one thread and a bounded number of watches.

Events are only hints to look sooner. They are not delivered on NFS or FUSE, and a watch may be refused.

Each watch ends in the kernel at its first event, and its owner renews it. A busy folder therefore costs no
more than a quiet one, and no queue holds more than two events a watch. That is why this uses watchdog's
inotify bindings and not its Observer, which queues every event without limit and adds threads for each watch.
"""

import logging
import os
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Literal

MAX_WATCHES = 256  # They come out of fs.inotify.max_user_watches, which the user's own programs need too.
BATCH_PAUSE_SECONDS = 0.05  # After each batch of events, since an owner may renew its watch at once.

Change = Literal["create", "moved_to", "moved_from", "delete", "close_write", "modify"]

_EVENT = struct.Struct("iIII")  # struct inotify_event: watch, mask, cookie, and the length of the name.
_READ_BYTES = 16 * 1024

log = logging.getLogger(__name__)


class FolderWatches:
    """One owner's one-shot folder watches.

    `on_change` is called with the folder, on the watcher's thread, and must be quick.
    """

    def __init__(self, changes: Iterable[Change], on_change: Callable[[str], None]) -> None:
        self.changes = tuple(changes)
        self.on_change = on_change

    def add(self, folder: str) -> bool:
        """Watch `folder`, and not those below it, until its next change. False if that is not possible."""
        return _WATCHER.add(self, folder)

    def clear(self) -> None:
        _WATCHER.remove(self)


class _Watcher:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._fd: int | None = None
        # The kernel gives one watch to all who ask for the same folder.
        self._owners: dict[int, dict[FolderWatches, str]] = {}
        self._ended: deque[int] = deque(maxlen=2 * MAX_WATCHES)

    def add(self, owner: FolderWatches, folder: str) -> bool:
        from watchdog.observers import inotify_c  # Takes memory, and many daemons never watch a folder.

        if (fd := self._start()) is None:
            return False
        flags = (*owner.changes, "delete_self", "move_self", "onlydir", "oneshot", "mask_add")
        mask = sum(getattr(inotify_c.InotifyConstants, f"IN_{flag.upper()}") for flag in flags)
        watch = inotify_c.inotify_add_watch(fd, os.fsencode(folder), mask)  # Unlocked: a mount may hang.
        if watch < 0:
            return False
        with self._lock:
            if watch in self._ended:  # Its event came before it could be recorded.
                return False
            if watch not in self._owners and len(self._owners) >= MAX_WATCHES:
                self._end(watch)
                return False
            self._owners.setdefault(watch, {})[owner] = folder
        return True

    def remove(self, owner: FolderWatches) -> None:
        with self._lock:
            for watch, owners in list(self._owners.items()):
                owners.pop(owner, None)
                if not owners:
                    del self._owners[watch]
                    self._end(watch)

    def _end(self, watch: int) -> None:
        from watchdog.observers import inotify_c

        assert self._fd is not None
        inotify_c.inotify_rm_watch(self._fd, watch)  # type: ignore[arg-type]

    def _start(self) -> int | None:
        """None while the user is out of inotify instances or threads."""
        from watchdog.observers import inotify_c

        with self._lock:
            if self._fd is None and (fd := inotify_c.inotify_init()) >= 0:
                os.set_inheritable(fd, False)
                try:
                    threading.Thread(target=self._run, args=(fd,), name="file-events", daemon=True).start()
                    self._fd = fd
                except RuntimeError:
                    os.close(fd)
            return self._fd

    def _run(self, fd: int) -> None:
        while True:
            events, offset = os.read(fd, _READ_BYTES), 0
            while offset < len(events):
                watch, _, _, name_bytes = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + name_bytes
                self._notify_owners(watch)
            time.sleep(BATCH_PAUSE_SECONDS)

    def _notify_owners(self, watch: int) -> None:
        with self._lock:
            self._ended.append(watch)
            owners = self._owners.pop(watch, {})
        for owner, folder in owners.items():
            try:
                owner.on_change(folder)
            except Exception:  # One owner's fault must not end the others' hints.
                log.debug("a file event in %r was not handled", folder, exc_info=True)


_WATCHER = _Watcher()
