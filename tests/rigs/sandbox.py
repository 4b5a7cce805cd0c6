"""A machine of the test's own: its own processes, its own /dev/shm, and no network but loopback."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest

CLONE_NEWNET = 0x40000000
SET_UP = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm && echo && cat"


def _join_network(namespace_file):
    """Move this thread, and so the sockets and processes that it makes."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


class Sandbox:
    """A context manager. Within it the test itself is on the sandbox's network."""

    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def __enter__(self):
        # Everything inside ends with the holder, which ends when its input closes.
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--pid", "--fork", "--mount-proc", "sh", "-c", SET_UP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "could not make the namespaces"
        links = f"/proc/{self._holder.pid}/ns"
        self.prefix = ["nsenter", f"--net={links}/net", f"--mount={links}/mnt"]
        self.prefix += [f"--pid={links}/pid_for_children", f"--wdns={self.folder}"]
        self._outside = Path("/proc/thread-self/ns/net").open()
        with Path(links, "net").open() as inside:
            _join_network(inside)
        return self

    def __exit__(self, *_):
        with self._outside:
            _join_network(self._outside)
        self._holder.communicate()
        for process in self._started:
            process.wait()

    def command(self, *argv):
        return [*self.prefix, *map(str, argv)]

    def start(self, *argv, env=None):
        """Start a program in the test's folder, which is also its home."""
        variables = {"HOME": str(self.folder), "PATH": f"{Path(argv[0]).parent}:{os.defpath}", **(env or {})}
        with (self.folder / "output").open("ab") as log:
            command = self.command("env", "-i", *map("=".join, variables.items()), *argv)
            self._started.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        return self._started[-1]

    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def path(self, inside):
        return Path(f"/proc/{self._holder.pid}/root{inside}")

    def rss(self, pid):
        return int(self.path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024

    def attempts_to_leave(self):
        """How often anything inside has tried an IPv4 address other than loopback."""
        names, values = map(str.split, self.path("/proc/1/net/snmp").read_text().splitlines()[:2])
        return int(values[names.index("OutNoRoutes")])


@pytest.fixture
def sandbox(tmp_path):
    if os.geteuid():
        pytest.skip("needs root")
    with Sandbox(tmp_path) as made:
        yield made
