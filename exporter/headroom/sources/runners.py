"""A thread pool for reads that may hang."""

import threading
from collections import deque
from collections.abc import Callable

NEW_THREAD_AFTER_SECONDS = 0.02  # After this long, the jobs still waiting get another thread.


class ReadThreadPool:
    """Runs jobs in turn on one thread, and adds a thread whenever a job holds up those behind it.

    A thread for each source would cost a wake-up for each. ThreadPoolExecutor joins its threads at exit,
    which a hung read would block for ever.
    """

    def __init__(self) -> None:
        self._jobs: deque[tuple[Callable[[], None], set[Callable[[], None]]]] = deque()
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._done = threading.Condition(self._lock)
        self._idle = 0
        self._closed = False

    def run(self, jobs: list[Callable[[], None]], patience: float) -> None:
        """Start every job, and wait about `patience` seconds at most for them to end."""
        unfinished = set(jobs)
        with self._lock:
            self._jobs.extend((job, unfinished) for job in jobs)
            while self._jobs and self._add_runner():
                self._done.wait(NEW_THREAD_AFTER_SECONDS)
                patience -= NEW_THREAD_AFTER_SECONDS
            self._done.wait_for(lambda: not unfinished, patience)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._work.notify_all()

    def _add_runner(self) -> bool:
        if self._idle:
            self._work.notify()
            return True
        try:
            threading.Thread(target=self._serve, name="headroom-source", daemon=True).start()
        except RuntimeError:
            return False  # The host is out of threads: the jobs wait, and their sources show as overdue.
        return True

    def _serve(self) -> None:
        while True:
            with self._lock:
                while not self._jobs:
                    if self._closed or self._idle:
                        return
                    self._idle += 1
                    self._work.wait()
                    self._idle -= 1
                job, unfinished = self._jobs.popleft()
            job()
            with self._lock:
                unfinished.discard(job)
                if not unfinished:
                    self._done.notify()
