"""Signal and job-control helpers that make the wrapper behave as the bare command would."""

import contextlib
import os
import signal
import time
from pathlib import Path

STOPPED_POLL_SECONDS = 0.1


class GroupSignalDetector:
    """Tells a signal sent to the whole process group from one sent to the wrapper alone.

    The kernel does not say which it was. So an idle `cat` stands in the group with every signal blocked, and
    what is pending for it went to the group. Without `cat`, every signal counts as the wrapper's alone.
    """

    def __init__(self) -> None:
        self._input, self._keep_open = os.pipe()  # It ends with the wrapper, however that ends.
        self._seen: set[int] = set()
        self._pid = self._spawn()

    def was_sent_to_group(self, number: int) -> bool:
        """Ask once for each signal that the wrapper takes."""
        self._collect()
        found = number in self._seen
        self._seen.discard(number)
        return found

    def forget_unmatched(self) -> None:
        """Forget signals that missed the wrapper, so that they cannot hide a later one."""
        self._collect()
        self._seen &= signal.sigpending()

    def close(self) -> None:
        self._end(self._pid)
        self._pid = None

    def _collect(self) -> None:
        if _pending_signals(self._pid):
            # Only a new process has nothing pending. It starts first, so that no signal falls between them.
            old, self._pid = self._pid, self._spawn()
            self._seen |= _pending_signals(old)
            self._end(old)

    def _spawn(self) -> int | None:
        files = [(os.POSIX_SPAWN_DUP2, self._input, fd) for fd in (0, 1, 2)]
        try:
            return os.posix_spawnp("cat", ["cat"], {}, file_actions=files)
        except OSError:
            return None

    @staticmethod
    def _end(pid: int | None) -> None:
        with contextlib.suppress(OSError):
            if pid and os.waitpid(pid, os.WNOHANG)[0] == 0:  # Still our child, so the number is not reused.
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def stop_with(command_pid: int, number: int) -> None:
    """Stop as the command has, so that a shell sees its job stop. Return when either is continued."""
    wrapper_pid = os.getpid()
    if wrapper_pid == 1:
        return  # It cannot stop itself.
    try:
        waker = os.fork()
    except OSError:
        return
    if waker == 0:
        try:
            # Whoever continues or kills the command by its own number does not know of the wrapper.
            while os.getppid() == wrapper_pid:
                time.sleep(STOPPED_POLL_SECONDS)
                if not _status_field(command_pid, "State").startswith("T"):
                    os.kill(wrapper_pid, signal.SIGCONT)
        finally:
            os._exit(0)
    take_default_action(number)
    os.kill(waker, signal.SIGKILL)
    os.waitpid(waker, 0)
    if not _status_field(command_pid, "State").startswith("T"):
        signal.sigtimedwait({signal.SIGCONT}, 0)  # It runs already, and needs no second one.


def resume_in_foreground(group: int) -> None:
    """After `fg`, hand the terminal on to a command that has a process group of its own, as shells do."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            os.tcsetpgrp(terminal.fileno(), group)


def take_default_action(number: int) -> None:
    """Raise a signal that is otherwise kept blocked."""
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})


def _pending_signals(pid: int | None) -> set[int]:
    mask = int(_status_field(pid, "ShdPnd") or "0", 16) if pid else 0
    return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}


def _status_field(pid: int, name: str) -> str:
    """A field of a child's /proc/PID/status, or nothing if /proc does not show that child."""
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()):  # Or it belongs to another PID namespace.
            status = Path(f"/proc/{pid}/status").read_text(errors="replace")
            return status.partition(f"\n{name}:\t")[2].partition("\n")[0]
    return ""
