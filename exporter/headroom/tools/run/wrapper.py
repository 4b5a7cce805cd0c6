"""Starts the command, forwards signals to it, reaps orphans, and stops and ends as it does."""

import contextlib
import math
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from headroom.core.errors import InputError
from headroom.core.text import printable
from headroom.tools.run.channel import DaemonChannel
from headroom.tools.run.relay import Relay, open_relays
from headroom.tools.run.signals import (
    GroupSignalDetector,
    resume_in_foreground,
    stop_with,
    take_default_action,
)
from headroom.tools.run.terminal import TerminalProxy, open_terminal_proxy

# How long the daemon may take over its last sample. Both are under Docker's 10 s between TERM and KILL.
REPORT_TIMEOUT_SECONDS = 8.0
STOP_TIMEOUT_SECONDS = 3.0
FLUSH_TIMEOUT_SECONDS = 0.5  # For a slow reader of the last output, after a signal.
POLL_SECONDS = 0.01
HOUSEKEEPING_SECONDS = 1.0

CANNOT_EXECUTE, NOT_FOUND = 126, 127  # As in a shell.
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
SI_KERNEL = 0x80

HANDLED_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
SENT_BY_TERMINAL = {
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTSTP,
    signal.SIGTTIN,
    signal.SIGTTOU,
    signal.SIGWINCH,
}
SENT_ON_HANGUP = {signal.SIGHUP, signal.SIGCONT}
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT}


def supervise(command: Sequence[str], daemon_flags: Sequence[str]) -> NoReturn:
    """Run `command` with the daemon beside it, and exit as it does."""
    # Blocked signals queue up for `sigwaitinfo`, even for PID 1, which would otherwise never get them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If ignored, exit statuses are thrown away.
    _refuse_bad_flags(daemon_flags)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    channel = DaemonChannel()
    relays = open_relays(channel.offer)
    terminal = open_terminal_proxy(channel.offer)
    relayed = {fd for relay in relays for fd in relay.targets}
    searched = bool(terminal) or all(fd in relayed or not os.isatty(fd) for fd in (1, 2))
    kills_before = _host_oom_kills()
    gate, open_gate = os.pipe()
    pid = os.fork()
    if pid == 0:
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # The only way to pass on a KILL.
        os.close(open_gate)
        os.read(gate, 1)  # Until the wrapper can tell which signals went to the whole group.
        signal.signal(signal.SIGCHLD, on_child)
        _execute(command, relays, terminal, mask)
    # From here on, the wrapper's end would be the command's, so no exception may escape.
    wrapper = _Wrapper(pid, relays, terminal, channel)
    with wrapper.surviving_faults():
        for relay in relays:
            os.close(relay.server_end)
        if terminal:
            terminal.redirect_own_messages()
        _release_inherited_files()
    with wrapper.surviving_faults():
        wrapper.detect_group_signals()
    os.close(gate)
    os.close(open_gate)
    with wrapper.surviving_faults():
        wrapper.start_daemon([str(pid), kills_before, str(int(searched)), *daemon_flags])
    returncode = wrapper.wait_for_command()
    with wrapper.surviving_faults():
        wrapper.finish(returncode)
    _exit_as(returncode)


class _Wrapper:
    """The parent of the running command and of the daemon."""

    def __init__(
        self, command_pid: int, relays: list[Relay], terminal: TerminalProxy | None, channel: DaemonChannel
    ) -> None:
        self._command_pid = command_pid
        self._relays = [*relays, terminal.output] if terminal else relays
        self._terminal = terminal
        self._channel = channel
        self._group_signals: GroupSignalDetector | None = None
        self._has_faulted = False
        self._daemon: subprocess.Popen[bytes] | None = None
        self._returncode: int | None = None
        self._received: set[int] = set()
        self._ignored_senders = {os.getpid(), command_pid}  # Our own SIGPIPE, and the command's `kill $PPID`.

    @contextlib.contextmanager
    def surviving_faults(self) -> Iterator[None]:
        """Give up a step that raises, and report the first. Only its type: a message may hold a secret."""
        try:
            yield
        except Exception as error:
            with contextlib.suppress(Exception):
                if not self._has_faulted:
                    self._has_faulted = True
                    _print_error(f"{type(error).__name__} in the wrapper; the command is left to run")

    def detect_group_signals(self) -> None:
        self._group_signals = GroupSignalDetector()

    def start_daemon(self, arguments: list[str]) -> None:
        try:
            self._daemon = subprocess.Popen(
                # Run by path, since `-m` would import from the command's working directory.
                [sys.executable, str(Path(__file__).with_name("watch.py")), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=2,  # Named, so that the placeholder for a closed one is inherited too.
                env={name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"},
                start_new_session=True,  # Ctrl-C is for the command; the daemon stays to see it end.
            )
            assert self._daemon.stdin
            self._channel.connect(self._daemon.stdin)
        except (OSError, RuntimeError) as error:
            _print_error(f"cannot start the daemon ({error}); the command runs unwatched")

    def wait_for_command(self) -> int:
        """Forward signals until the command ends, and return its status."""
        # Not `sigtimedwait`, which returns garbage if its timeout passes while this process is stopped.
        signal.setitimer(signal.ITIMER_REAL, HOUSEKEEPING_SECONDS, HOUSEKEEPING_SECONDS)
        while self._returncode is None:
            with self.surviving_faults():
                self._handle(signal.sigwaitinfo(HANDLED_SIGNALS))
        signal.setitimer(signal.ITIMER_REAL, 0)
        with self.surviving_faults():
            if self._group_signals:
                self._group_signals.close()
        return self._returncode

    def _handle(self, received: signal.struct_siginfo) -> None:
        with self.surviving_faults():
            for relay in self._relays:  # Only a controlling terminal announces a new size.
                relay.copy_window_size()
        if (received.si_signo, received.si_code) == (signal.SIGALRM, SI_KERNEL):
            self._reap()  # In case a fault cut the last reaping short.
            if self._group_signals:
                self._group_signals.forget_unmatched()
        elif received.si_signo == signal.SIGCHLD:
            self._reap()
        else:
            self._forward(received)

    def finish(self, returncode: int) -> None:
        """Give the daemon a last sample, and deliver the last output."""
        terminal = self._terminal
        asked_to_stop = bool(
            self._received & {*STOP_SIGNALS, -returncode} or (terminal and terminal.interrupt_typed)
        )
        deadline = time.monotonic() + (
            STOP_TIMEOUT_SECONDS if returncode == 0 or asked_to_stop else REPORT_TIMEOUT_SECONDS
        )
        if terminal:
            terminal.command_ended()
        for relay in self._relays:
            relay.drain()
        for relay in self._relays:
            relay.collected.wait(FLUSH_TIMEOUT_SECONDS)
        self._channel.close(returncode)
        uninterrupted = self._wait_until(lambda: not self._daemon, deadline)
        if self._daemon:
            self._daemon.kill()

        relays = self._relays
        if terminal and terminal.own_messages:
            terminal.own_messages.drain()
            relays = [*relays, terminal.own_messages]
        flush_deadline = time.monotonic() + FLUSH_TIMEOUT_SECONDS
        if uninterrupted and returncode >= 0 and not asked_to_stop:
            flush_deadline = math.inf  # Alone, the command would still be waiting for this reader.
        elif uninterrupted and os.getpid() == 1:
            flush_deadline = max(flush_deadline, deadline)  # No process outlives PID 1.
        self._wait_until(lambda: all(relay.drained.is_set() for relay in relays), flush_deadline)
        for relay in relays:
            with contextlib.suppress(OSError):
                relay.outlive_wrapper()
        if terminal:
            terminal.restore()

    def _wait_until(self, done: Callable[[], bool], deadline: float) -> bool:
        """Wait for `done` or the deadline. False if a signal asks the wrapper to end now."""
        ending = {n for n in (*STOP_SIGNALS, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN}
        while not done() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            if signal.sigtimedwait(ending, 0):
                return False
            self._reap()
        return True

    def _forward(self, received: signal.struct_siginfo) -> None:
        number, from_kernel = received.si_signo, received.si_code == SI_KERNEL
        to_group = from_kernel and number in SENT_BY_TERMINAL
        with self.surviving_faults():
            if self._group_signals and self._group_signals.was_sent_to_group(number):
                to_group = True
        # The kernel's XCPU is about the wrapper's own CPU time.
        if received.si_pid in self._ignored_senders or (from_kernel and number == signal.SIGXCPU):
            return
        self._received.add(number)
        if self._terminal and from_kernel and number in (signal.SIGWINCH, *SENT_ON_HANGUP):
            return  # The command's own terminal sends it these.
        with contextlib.suppress(OSError):  # A command that changed its user may refuse signals.
            group = os.getpgid(self._command_pid)
            if to_group and group == self._command_pid:  # Alone, it would have led the group that was meant.
                if number == signal.SIGCONT:
                    resume_in_foreground(group)
                os.killpg(group, number)
            # Otherwise it has the signal already, and a second makes many servers skip a graceful shutdown.
            elif not (to_group and group == os.getpgrp()):
                os.kill(self._command_pid, number)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = child
                is_command = pid == self._command_pid and self._returncode is None
                if os.WIFSTOPPED(status):
                    if is_command:
                        stop_with(pid, os.WSTOPSIG(status))
                elif is_command:
                    self._returncode = os.waitstatus_to_exitcode(status)
                elif self._daemon and pid == self._daemon.pid:
                    returncode = os.waitstatus_to_exitcode(status)
                    self._daemon.returncode, self._daemon = returncode, None
                    if returncode != 0 and self._returncode is None:
                        how = f"signal {-returncode}" if returncode < 0 else f"status {returncode}"
                        _print_error(f"the daemon ended with {how}; the command runs on, unwatched")


def _refuse_bad_flags(flags: Sequence[str]) -> None:
    """Checked in a child, whose imports can neither swell the wrapper nor, if broken, stop the command."""
    if not flags:
        return
    answer, answering = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            from headroom.tools.run.settings import check_flags

            check_flags(flags)
        except InputError as error:
            os.write(answering, printable(str(error)).encode())
        finally:
            os._exit(0)
    os.close(answering)
    with open(answer, encoding="utf-8") as pipe:
        fault = pipe.read()
    os.waitpid(pid, 0)
    if fault:
        raise InputError(fault)


def _execute(
    command: Sequence[str], relays: list[Relay], terminal: TerminalProxy | None, mask: Iterable[int]
) -> NoReturn:
    """In the child: undo what Python and the wrapper changed, and execute the command."""
    status = CANNOT_EXECUTE
    try:
        if terminal:
            terminal.attach()
        for relay in relays:
            for target in relay.targets:
                os.dup2(relay.server_end, target)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.execvpe(command[0], list(command), _original_environment())
    except OSError as error:
        status = NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE
        os.write(2, f"headroom: cannot run {printable(command[0])}: {error.strerror}\n".encode())
    finally:
        os._exit(status)


def _original_environment() -> dict[bytes, bytes]:
    """In the C locale, Python sets LC_CTYPE for itself and so for its children."""
    environment = dict(os.environb)
    with contextlib.suppress(OSError):
        given = Path("/proc/self/environ").read_bytes().split(b"\0")
        environment.pop(b"LC_CTYPE", None)
        environment.update(entry.partition(b"=")[::2] for entry in given if entry.startswith(b"LC_CTYPE="))
    environment.pop(b"", None)  # The kernel allows a nameless variable; `execve` in Python does not.
    return environment


def _release_inherited_files() -> None:
    """Whoever is at the other end of one of the command's pipes must see it close."""
    with contextlib.suppress(OSError), open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
        os.dup2(null.fileno(), 1)
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # The listing's own descriptor.
                if fd > 2 and os.get_inheritable(fd):
                    os.close(fd)


def _prctl(option: int, value: int) -> None:
    with contextlib.suppress(ImportError, OSError):  # Python can be built without ctypes.
        import ctypes

        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)


def _host_oom_kills() -> str:
    """Read before the command starts, which may be killed before the daemon's first sample."""
    with contextlib.suppress(OSError):
        return Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].partition("\n")[0]
    return ""


def _print_error(message: str) -> None:
    def write() -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"headroom: {printable(message)}\n".encode())

    with contextlib.suppress(RuntimeError):  # On a thread, since standard error may be blocked.
        threading.Thread(target=write, daemon=True).start()


def _exit_as(returncode: int) -> NoReturn:
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the server's.
        with contextlib.suppress(OSError):  # SIGKILL has no other action.
            signal.signal(-returncode, signal.SIG_DFL)
        take_default_action(-returncode)
        returncode = 128 - returncode  # PID 1 cannot die of its own signal.
    os._exit(returncode)
