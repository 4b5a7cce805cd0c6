"""Keeps the daemon running and answers the readiness probe. Standard library only, so that it stays small."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

READY_PORT_FLAG = "--ready-port"
VERDICT_SECONDS = 5.0  # The daemon repeats its verdict every second. One that is older counts as ready.
REQUEST_SECONDS = 0.2  # How long a client has to send its request, which is not needed for the answer.
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 1.0, 60.0
HEALTHY_RUN_SECONDS = 600.0  # After a run this long, the wait starts again from the first.
POLL_SECONDS = 0.05


class _Supervisor:
    def __init__(self, flags: Sequence[str]) -> None:
        self._flags = flags
        self._daemon: subprocess.Popen[bytes] | None = None
        self._stopping = False
        self._unready = 0.0, b""  # Until when, and why.

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._forward)
        wait, last_end = FIRST_WAIT_SECONDS, ""
        while not self._stopping:
            began = time.monotonic()
            last_end = self._run_daemon(last_end)
            if self._stopping:
                return
            wait = FIRST_WAIT_SECONDS if time.monotonic() - began > HEALTHY_RUN_SECONDS else wait
            _say(f"the daemon {last_end}; starting it again in {wait:g} s, and the pod stays in service")
            until, wait = time.monotonic() + wait, min(2 * wait, LONGEST_WAIT_SECONDS)
            while time.monotonic() < until and not self._stopping:
                time.sleep(POLL_SECONDS)

    def answer_probes(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = listener.accept()
            except OSError:
                time.sleep(POLL_SECONDS)
                continue
            with connection, suppress(OSError):
                connection.settimeout(REQUEST_SECONDS)
                with suppress(TimeoutError):
                    connection.recv(4096)
                until, reason = self._unready
                status, body = (
                    (b"503 Not ready", reason) if time.monotonic() < until else (b"200 OK", b"ready\n")
                )
                head = b"HTTP/1.1 %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n"
                connection.sendall(head % (status, len(body)) + b"Connection: close\r\n\r\n" + body)

    def _run_daemon(self, last_end: str) -> str:
        """Follow its verdicts until it ends, and say how it did. An empty line stands for ready."""
        command = [sys.executable, str(Path(__file__).with_name("watch.py")), last_end, *self._flags]
        try:
            self._daemon = daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
            )
        except OSError as error:
            return f"could not be started ({error.strerror})"
        if self._stopping:
            daemon.terminate()
        with daemon:
            for line in daemon.stdout or ():
                self._unready = (time.monotonic() + VERDICT_SECONDS if line.strip() else 0.0), line
        self._daemon, self._unready = None, (0.0, b"")
        code = daemon.returncode
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def _forward(self, number: int, _: object) -> None:
        self._stopping |= number != signal.SIGHUP
        if daemon := self._daemon:
            daemon.send_signal(number)


def supervise(words: Sequence[str]) -> int:
    """Run until TERM or INT."""
    port, flags = _take_ready_port(words)
    if flags[:1] == ["serve"]:  # A container's `args` that were written for the image's own entry point.
        del flags[0]
    supervisor = _Supervisor(flags)
    if port is not None:
        try:
            family = socket.AF_INET6 if (both := socket.has_dualstack_ipv6()) else socket.AF_INET
            listener = socket.create_server(("", int(port)), family=family, dualstack_ipv6=both)
            threading.Thread(target=supervisor.answer_probes, args=(listener,), daemon=True).start()
        except (OSError, ValueError, OverflowError) as error:
            _say(
                f"{READY_PORT_FLAG}: cannot listen: {getattr(error, 'strerror', None) or 'it is not a port'}"
            )
    supervisor.run()
    return 0


def _take_ready_port(words: Sequence[str]) -> tuple[str | None, list[str]]:
    port, flags, rest = None, [], iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if name == READY_PORT_FLAG:
            port = value if equals else next(rest, "")
        else:
            flags.append(word)
    return port, flags


def _say(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"headroom: {message}\n".encode())
