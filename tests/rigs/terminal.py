"""A real pseudo-terminal, with a program on it that a test types to and reads."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time

import psutil


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.process = None
        self.screen = b""
        self._read_to = 0
        self.resize(24, 97)

    def start(self, argv, env, controlling=True, **streams):
        """Run `argv` as the leader of a new session, as `docker run -t` or sshd does."""
        self.process = subprocess.Popen(
            argv,
            env=env,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(self.slave, termios.TIOCSCTTY, 0)) if controlling else None,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave) | streams,
        )

    def type(self, keys):
        os.write(self.master, keys.encode())

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def expect(self, pattern):
        """Wait for `pattern` in what is new on the screen, and return its last group."""
        deadline = time.monotonic() + 60
        while not (match := re.compile(pattern.encode()).search(self.screen, self._read_to)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.screen[-2000:]!r}"
            if select.select([self.master], [], [], 1)[0]:
                self.screen += os.read(self.master, 65536)
        self._read_to = match.end()
        return match[match.lastindex or 0].decode()

    def hang_up(self):
        os.close(self.master)
        self.master = None

    def close(self):
        if self.process and self.process.poll() is None:
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self.process.kill()
            self.process.wait()
        os.close(self.slave)
        if self.master is not None:
            self.hang_up()
