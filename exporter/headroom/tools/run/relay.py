"""Carries one of the command's output streams to where it was going, byte for byte."""

import contextlib
import fcntl
import os
import select
import signal
import termios
import threading
import time
from collections.abc import Callable

READ_BYTES = 64 * 1024
MAX_PIPE_BYTES = 2**20  # The most that a pipe can hold without privileges.
HANDOVER_SECONDS = 0.2
RETRY_SECONDS = 0.1
OUTPUT_FLAGS = 1  # Their place in the list of a terminal's attributes.

Observer = Callable[[int, bytes], None]  # Given the stream's descriptor, and what was written to it.


class Relay:
    """Copies a pipe or a pseudo-terminal to one of the wrapper's own streams, on a thread.

    It reads more only when it has delivered the last, so a reader that blocks holds up the command as it
    would without headroom, and a flood costs no memory.
    """

    def __init__(
        self, targets: tuple[int, ...], observe: Observer, channel: tuple[int, int] | None = None
    ) -> None:
        """`channel` is the end to read and the command's end. By default it is one like the target."""
        self.targets = targets  # Descriptors that lead to one file. They share a relay, to keep their order.
        self.collected = threading.Event()
        self.drained = threading.Event()
        self._observe = observe
        self._source, self.server_end = channel or _open_channel(targets[0])
        self._target = os.dup(targets[0])
        self._is_terminal = os.isatty(self._target)
        self._wake, self._waker = os.pipe()
        self._undelivered = bytearray()
        self._size = b""
        self._open = True
        self._stopping = False
        self._closing = threading.Lock()
        os.set_blocking(self._source, False)
        self.copy_window_size()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def drain(self) -> None:
        """Observe what has been written so far and set `collected`, then deliver it and set `drained`."""
        os.write(self._waker, b".")

    def outlive_wrapper(self) -> None:
        """Leave a process behind for a slow reader, or for the command's children that are still writing."""
        self._stopping = True
        os.write(self._waker, b".")
        self._thread.join(HANDOVER_SECONDS)
        # A thread that is stuck in a write has delivered an unknown part, so nobody can carry on for it.
        if self._open and not self._thread.is_alive() and os.fork() == 0:
            try:
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                _close_all_but(self._source, self._target)
                self._wake, self._waker = os.pipe()
                self._observe = lambda *_: None
                while self._open:
                    self._step()
            finally:
                os._exit(0)

    def copy_window_size(self) -> None:
        with self._closing, contextlib.suppress(OSError):
            if self._open and self._is_terminal:
                size = fcntl.ioctl(self._target, termios.TIOCGWINSZ, bytes(8))
                if size != self._size:  # Otherwise, keep a size that the command has set.
                    fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)
                    self._size = size

    def _run(self) -> None:
        # Without this thread the command would block for ever, so it outlasts a shortage of memory.
        while self._open:
            try:
                if not self._step():
                    break
            except (MemoryError, OSError):
                time.sleep(RETRY_SECONDS)
        try:
            self._deliver_rest()
        finally:
            self.collected.set()
            self.drained.set()

    def _deliver_rest(self) -> None:
        # The command's children may hold the stream open for ever, and write to it without pause.
        ended = False
        while self._open and len(self._undelivered) < MAX_PIPE_BYTES + READ_BYTES:
            if not (data := self._read()):
                ended = data is not None
                break
        self.collected.set()
        while self._open and self._undelivered and not self._stopping:
            self._step()
        if self._open and ended and not self._undelivered:
            self._close()

    def _step(self) -> bool:
        """Wait until one read or write can be made, and make it. False if woken instead."""
        waiting = select.poll()
        waiting.register(self._wake, select.POLLIN)
        waiting.register(self._target, select.POLLOUT if self._undelivered else 0)
        if not self._undelivered:
            waiting.register(self._source, select.POLLIN)
        ready = dict(waiting.poll())
        if self._wake in ready:
            os.read(self._wake, 1)
            return False
        if ready.get(self._target, 0) & (select.POLLERR | select.POLLHUP):
            self._read()  # What it last wrote may still explain a failure.
            self._close()  # The reader has left, and the command now learns it too.
        elif self._undelivered:
            self._write()
        elif self._read() == b"":
            self._close()
        return True

    def _read(self) -> bytes | None:
        """What was read and queued: empty at the end of the stream, and None if there is nothing yet."""
        try:
            data = os.read(self._source, READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:  # A terminal's way to say that its last writer has gone.
            data = b""
        self._undelivered += data
        with contextlib.suppress(Exception):  # The copy for the daemon matters less than the output.
            self._observe(self.targets[0], data)
        return data

    def _write(self) -> None:
        # A writable pipe takes this much at once and in one piece, so other writers cannot split a line.
        size = len(self._undelivered)
        if size > select.PIPE_BUF:
            size = self._undelivered.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
        try:
            size = os.write(self._target, self._undelivered[:size])
        except BlockingIOError:
            return
        except ConnectionError:
            self._close()
        except OSError:
            pass  # A full disk loses these bytes, as it would the command's own, and may take the next.
        del self._undelivered[:size]

    def _close(self) -> None:
        with self._closing:
            self._open = False
            os.close(self._source)
            os.close(self._target)


def open_relays(observe: Observer) -> list[Relay]:
    """Relays for standard output and error. A stream that cannot have one goes to the command as it is."""
    # One that was closed has a placeholder, which is not inherited.
    streams = tuple(fd for fd in (1, 2) if os.get_inheritable(fd) and not _is_interactive(fd))
    shared = len(streams) == 2 and os.path.sameopenfile(*streams)
    relays = []
    for targets in [streams] if shared else [(fd,) for fd in streams]:
        with contextlib.suppress(OSError, RuntimeError, termios.error):
            relays.append(Relay(targets, observe))
    return relays


def foreground_group(fd: int) -> int | None:
    """The foreground process group, if `fd` is the controlling terminal."""
    try:
        return os.tcgetpgrp(fd)
    except OSError:
        return None


def _is_interactive(fd: int) -> bool:
    """Whether `fd` is a terminal that keys come from. Programs set its modes through their output streams."""
    return os.isatty(fd) and (foreground_group(fd) is not None or os.path.sameopenfile(0, fd))


def _open_channel(target: int) -> tuple[int, int]:
    if not os.isatty(target):
        return os.pipe()
    # Programs buffer and colour by whether they write to a terminal, so they are given one.
    ours, theirs = os.openpty()
    attributes = termios.tcgetattr(theirs)
    attributes[OUTPUT_FLAGS] &= ~termios.OPOST  # The real terminal translates line ends, once.
    termios.tcsetattr(theirs, termios.TCSANOW, attributes)
    return ours, theirs


def _close_all_but(*kept: int) -> None:
    start = 0
    for fd in (*sorted(kept), os.sysconf("SC_OPEN_MAX")):
        if start < fd:
            os.closerange(start, fd)
        start = fd + 1
