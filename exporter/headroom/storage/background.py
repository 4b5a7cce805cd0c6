"""Runs file writes on a thread, so that a slow disk cannot delay a sample."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from headroom.core.text import printable

WAIT_SECONDS = 2.0  # The longest that start-up or exit waits for the disk.
HUNG_SECONDS = 30.0

_HUNG = "the disk does not answer"

log = logging.getLogger(__name__)


class BackgroundWriter:
    """Runs write jobs in order on one thread. A new job replaces a waiting one with the same subject.

    The subject names what is written, as in "cannot save SUBJECT". A fault is logged once, and so is its end.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, Callable[[], None]] = {}
        self._running: tuple[str, float] | None = None  # Its subject, and when it began.
        self._faults: dict[str, str] = {}
        self._changed = threading.Condition()
        self._has_thread = False

    def submit(self, subject: str, job: Callable[[], None]) -> None:
        with self._changed:
            self._jobs[subject] = job
            self._changed.notify_all()
            if self._running and time.monotonic() - self._running[1] > HUNG_SECONDS:
                self._log_fault(subject, _HUNG)
            if not self._has_thread:
                with contextlib.suppress(RuntimeError):  # Out of threads: the next job tries again.
                    threading.Thread(target=self._serve, name="headroom-writer", daemon=True).start()
                    self._has_thread = True

    def wait(self, subject: str) -> bool:
        """Wait a little for the jobs on a subject to end, and say whether they have."""

        def is_done() -> bool:
            return subject not in self._jobs and not (self._running and self._running[0] == subject)

        with self._changed:
            if not (done := self._changed.wait_for(is_done, WAIT_SECONDS)):
                self._log_fault(subject, _HUNG)
        return done

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._running = None
                self._changed.notify_all()
                subject = next(iter(self._changed.wait_for(lambda: self._jobs)))
                job, self._running = self._jobs.pop(subject), (subject, time.monotonic())
            try:
                job()
            except Exception as error:  # The thread has other subjects to serve.
                self._log_fault(subject, getattr(error, "strerror", None) or repr(error))
            else:
                if self._faults.pop(subject, None):
                    log.info("saving %s works again", printable(subject))
            del job  # It may hold megabytes.

    def _log_fault(self, subject: str, cause: str) -> None:
        if self._faults.get(subject) != cause:
            log.warning("cannot save %s: %s", printable(subject), cause)
        self._faults[subject] = cause


@functools.cache
def writer_for(folder: Path) -> BackgroundWriter:
    """One thread for all that is kept in a folder, since it is all on one disk."""
    return BackgroundWriter()
