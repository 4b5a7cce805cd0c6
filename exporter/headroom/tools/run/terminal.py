"""A pseudo-terminal between the command and a terminal that it has to itself, as under `docker run -t`."""

import contextlib
import fcntl
import os
import select
import termios
import threading
import tty

from headroom.tools.run.relay import READ_BYTES, Observer, Relay, foreground_group

LOCAL_FLAGS, CONTROL_CHARACTERS = 3, 6  # Their places in the list of a terminal's attributes.
MAX_TYPED_AHEAD_BYTES = 4096  # All that a terminal's line discipline holds.


class TerminalProxy:
    """Gives the command a controlling terminal of its own, so that its output can be read on the way.

    The real terminal is made raw and only carries bytes. Echo, line editing, Ctrl-C and job control all
    happen in the new one, in whatever modes the command sets.
    """

    def __init__(self, streams: tuple[int, ...], observe: Observer) -> None:
        """`streams` are the standard descriptors that lead to the real terminal."""
        self.interrupt_typed = False
        self.own_messages: Relay | None = None
        self._streams = streams
        self._real = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        self._modes = termios.tcgetattr(self._real)
        master, self._slave = os.openpty()
        self._keyboard = os.dup(master)
        self.output = Relay(tuple(fd for fd in streams if fd), observe, (master, self._slave))
        try:
            self._pass_on_typed_ahead()
            threading.Thread(target=self._pass_on_keys, daemon=True).start()
        except (OSError, RuntimeError, termios.error):
            self.restore()
            raise

    def attach(self) -> None:
        """In the command's process: lead a session on the new terminal, as it would have on the real one."""
        os.setsid()
        fcntl.ioctl(self._slave, termios.TIOCSCTTY, 0)
        for fd in self._streams:
            os.dup2(self._slave, fd)

    def redirect_own_messages(self) -> None:
        """Send headroom's log through another pseudo-terminal, since a raw one does not end lines."""
        if 2 in self._streams:
            with contextlib.suppress(OSError, RuntimeError):
                self.own_messages = Relay((2,), lambda *_: None, os.openpty())
                os.dup2(self.own_messages.server_end, 2)
                os.close(self.own_messages.server_end)

    def command_ended(self) -> None:
        """Let the output end. Until now it was held open, as a terminal is when a program closes it."""
        with contextlib.suppress(termios.error):
            self._modes = termios.tcgetattr(self._slave)
        os.close(self._slave)

    def restore(self) -> None:
        """Leave the real terminal in the modes that the command left."""
        with contextlib.suppress(termios.error):
            termios.tcsetattr(self._real, termios.TCSANOW, self._modes)

    def _pass_on_typed_ahead(self) -> None:
        """Make the real terminal raw, and move what it has echoed already without echoing it again."""
        typed = b""
        with contextlib.suppress(BlockingIOError):
            while self._modes[LOCAL_FLAGS] & termios.ICANON and len(typed) < MAX_TYPED_AHEAD_BYTES:
                line = os.read(self._real, MAX_TYPED_AHEAD_BYTES)
                typed += line if line.endswith(b"\n") else line + self._key(termios.VEOF)
        tty.setraw(self._real, termios.TCSANOW)
        with contextlib.suppress(BlockingIOError):
            typed += os.read(self._real, MAX_TYPED_AHEAD_BYTES)
        silent = list(self._modes)
        silent[LOCAL_FLAGS] &= ~termios.ECHO
        termios.tcsetattr(self._slave, termios.TCSANOW, silent)
        self._type(typed)
        _wait_for({self._slave: select.POLLIN}, timeout_ms=0)  # Makes the kernel take it in now.
        termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)

    def _pass_on_keys(self) -> None:
        with contextlib.suppress(OSError):
            while not _wait_for({self._real: select.POLLIN})[self._real] & select.POLLHUP:
                with contextlib.suppress(BlockingIOError):
                    keys = os.read(self._real, READ_BYTES)
                    self.interrupt_typed |= self._key(termios.VINTR) in keys
                    self._type(keys)
        os.close(self._keyboard)  # Once the relay has closed its end too, the command's terminal hangs up.

    def _type(self, keys: bytes) -> None:
        while keys:
            ready = _wait_for({self._keyboard: select.POLLOUT, self._real: 0})
            if any(events & select.POLLHUP for events in ready.values()):
                return
            with contextlib.suppress(BlockingIOError):
                keys = keys[os.write(self._keyboard, keys) :]

    def _key(self, index: int) -> bytes:
        key: bytes = self._modes[CONTROL_CHARACTERS][index]
        return key


def open_terminal_proxy(observe: Observer) -> TerminalProxy | None:
    """A proxy, if output goes to a terminal whose session the wrapper leads.

    Any other terminal is shared with a shell or a pipeline, whose keys a proxy would take.
    """
    streams = tuple(fd for fd in (0, 1, 2) if foreground_group(fd) == os.getpid())
    if os.getsid(0) == os.getpid() and any(streams):
        with contextlib.suppress(OSError, RuntimeError, termios.error):
            return TerminalProxy(streams, observe)
    return None


def _wait_for(events: dict[int, int], timeout_ms: int | None = None) -> dict[int, int]:
    waiting = select.poll()
    for fd, mask in events.items():
        waiting.register(fd, mask)
    return dict(waiting.poll(timeout_ms))
