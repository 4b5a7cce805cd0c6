"""Reads models in a child process, so that no header can take the daemon's memory or hold its GIL."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from headroom.core.errors import InputError
from headroom.core.launch import Variant
from headroom.core.units import MIB, MINUTE
from headroom.core.weights import Format
from headroom.weights.assembly import NoWeightsError
from headroom.weights.cache import SizedCache
from headroom.weights.child import ReadResult, decode_result, encode_request
from headroom.weights.local import fingerprint
from headroom.weights.stream import CHUNK_BYTES

MEMORY_CAP_BYTES = 52 * MIB  # With the daemon's 64 MiB, this fits a sidecar's limit of 128 MiB.
DEADLINE_SECONDS = 2.0 * MINUTE
IDLE_SECONDS = 5.0  # Kept this long, it follows a download without reading every header again.
RETRY_SECONDS = 1.0 * MINUTE  # A problem may pass with no change to the files: a kill, or an I/O error.
EXIT_WAIT_SECONDS = 1.0
MAX_REPLY_BYTES = 1 * MIB
MAX_CACHED_MODELS = 32

# With `-c`, the working directory comes first on the path, and whoever can write there could run code.
_PROGRAM = (
    f"import sys; sys.path[:] = filter(None, sys.path); from {ReadResult.__module__} import main; main()"
)


class _NoReplyError(Exception):
    """The message completes "the process that reads its headers ..."."""


class _ChildProcess:
    def __init__(self, memory_bytes: int) -> None:
        package_parent = Path(__file__).parents[__name__.count(".")]
        search_path = os.pathsep.join(filter(None, [*sys.path, str(package_parent)]))
        lifeline, write_end = os.pipe()
        self._lifeline = os.fdopen(write_end, "wb")  # The child ends when this closes.
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-c", _PROGRAM, str(lifeline), str(memory_bytes)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": search_path},
                pass_fds=[lifeline],
                start_new_session=True,
            )
        except OSError as error:
            self._lifeline.close()
            raise _NoReplyError(f"could not be started ({error.strerror})") from None
        finally:
            os.close(lifeline)

    def ask(self, request: bytes, timeout_seconds: float) -> ReadResult:
        assert self.process.stdin
        assert self.process.stdout
        deadline = time.monotonic() + timeout_seconds
        with suppress(BrokenPipeError):  # Its exit status says more.
            self.process.stdin.write(request)
        readable, reply = select.poll(), b""
        readable.register(self.process.stdout, select.POLLIN)
        while not reply.endswith(b"\n") and len(reply) < MAX_REPLY_BYTES:
            if not readable.poll(max(0, deadline - time.monotonic()) * 1000):
                raise _NoReplyError(f"took more than {timeout_seconds:g} s")
            if not (chunk := self.process.stdout.read(CHUNK_BYTES)):
                raise _NoReplyError(self._describe_exit())
            reply += chunk
        try:
            return decode_result(reply)
        except ValueError:
            raise _NoReplyError("gave a reply that could not be understood") from None

    def _describe_exit(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_WAIT_SECONDS)
        status = self.process.returncode
        if status and status < 0:
            return f"was killed by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"

    def stop(self) -> bool:
        """Kill it. False if it is still there, as on a filesystem that hangs."""
        self.process.kill()
        for pipe in (self.process.stdin, self.process.stdout, self._lifeline):
            if pipe:
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_WAIT_SECONDS)
        return self.process.returncode is not None


def _is_unchanged(path: Path, revision: str, earlier_fingerprint: int) -> bool:
    """A path through a server's own mounts vanishes when it exits, though the files are still there."""
    try:
        return fingerprint(path, revision) == earlier_fingerprint
    except InputError:
        return False


class ModelReader:
    """Reads one model at a time, for any number of threads, and each set of files once."""

    def __init__(
        self, memory_bytes: int = MEMORY_CAP_BYTES, deadline_seconds: float = DEADLINE_SECONDS
    ) -> None:
        self._memory_bytes, self._deadline_seconds = memory_bytes, deadline_seconds
        self._results: SizedCache[tuple[ReadResult, float]] = SizedCache(MAX_CACHED_MODELS)  # And expiry.
        self._lock = threading.Lock()  # Held while the child is in use.
        self._child: _ChildProcess | None = None
        self._child_failed = False
        self._last_used = 0.0
        self._closed = False

    def read(
        self, path: Path, prefer: Format | None = None, revision: str = "main", variant: Variant | None = None
    ) -> ReadResult:
        """Read a model, or return the cached result. An error is returned as `problem`, not raised."""
        try:
            before = fingerprint(path, revision)
        except NoWeightsError:
            return ReadResult()
        except InputError as error:
            return ReadResult(problem=str(error))
        files = before, prefer, variant
        files_at_path = files, path  # A problem names its path, so it is not shared.
        if result := self._cached(files, files_at_path):
            return result
        with self._lock:
            if result := self._cached(files, files_at_path):  # Read by the thread that held the lock.
                return result
            result = self._read_in_child(path, encode_request(path, prefer, revision, variant))
            free = replace(result, cpu_seconds=0.0)
            if result.problem:
                self._results.put(files_at_path, (free, time.monotonic() + RETRY_SECONDS))
            elif _is_unchanged(path, revision, before):
                self._results.put(files, (free, float("inf")))
            return result

    @property
    def has_child(self) -> bool:
        return self._child is not None

    def stop_if_idle(self) -> None:
        """End the child process if it has been unused for `IDLE_SECONDS`."""
        if self._child and self._lock.acquire(blocking=False):
            try:
                if self._closed or time.monotonic() - self._last_used >= IDLE_SECONDS:
                    self._stop_child()
            finally:
                self._lock.release()

    def close(self) -> None:
        """End the child now. A read in progress returns a problem."""
        self._closed = True
        if child := self._child:
            child.process.kill()
        self.stop_if_idle()

    def _cached(self, *keys: tuple[object, ...]) -> ReadResult | None:
        entries = filter(None, map(self._results.get, keys))
        return next((result for result, expiry in entries if time.monotonic() < expiry), None)

    def _stop_child(self) -> None:
        self._child_failed = self._child is not None and not self._child.stop()
        if not self._child_failed:
            self._child = None

    def _running_child(self) -> _ChildProcess:
        if self._child and (self._child_failed or self._child.process.poll() is not None):
            self._stop_child()
        if self._child_failed:
            raise _NoReplyError("is stuck in an earlier read")
        if not self._closed:
            self._child = self._child or _ChildProcess(self._memory_bytes)
        if self._closed or not self._child:  # Also if it was closed while the child was starting.
            raise _NoReplyError("was stopped")
        return self._child

    def _read_in_child(self, path: Path, request: bytes) -> ReadResult:
        started = time.monotonic()
        try:
            return self._running_child().ask(request, self._deadline_seconds)
        except _NoReplyError as error:
            self._stop_child()
            problem = f"{path}: the process that reads its headers {error}; run `headroom check` on it"
            return ReadResult(problem=problem, cpu_seconds=time.monotonic() - started)
        finally:
            self._last_used = time.monotonic()
