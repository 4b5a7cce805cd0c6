"""Cgroups, memory hogs and headroom itself, inside a guest."""

import time
from contextlib import suppress

from rigs.daemon import RunningDaemon
from rigs.waiting import wait_for

RETRIES = 5

# Takes HOG_MIB over HOG_SECONDS once the file HOG_AFTER exists, and keeps it. Its code is locked in memory:
# reading that back over 9p at each step would put off the kill for minutes.
HOG = """
import ctypes, os, time
mib, seconds = int(os.environ["HOG_MIB"]), float(os.environ["HOG_SECONDS"])
while not os.path.exists(os.environ["HOG_AFTER"]):
    time.sleep(0.2)
ctypes.CDLL(None).mlockall(5)  # MCL_CURRENT | MCL_ONFAULT
held, start = [], time.monotonic()
for step in range(mib):
    time.sleep(max(0, start + seconds * step / mib - time.monotonic()))
    held.append(b"x" * 2**20)
time.sleep(3600)
"""


def hog(guest, program, mib, seconds=0, after="/"):
    """A command that takes memory, under the program name given. Arguments may follow."""
    (guest.exchange / program).write_text(HOG)
    return f"env HOG_MIB={mib} HOG_SECONDS={seconds} HOG_AFTER={after} python -S /exchange/{program}"


class GuestCgroup:
    def __init__(self, guest, path, limit=None):
        self.path = path
        v2 = guest.cgroup_version == 2
        self.directory = f"/sys/fs/cgroup{'' if v2 else '/memory'}{path}"
        self.join = f"echo $BASHPID > {self.directory}/cgroup.procs"  # Moves the shell that runs it.
        script = [f"set -e; mkdir {self.directory}"]
        if v2:
            script.append(f"echo +memory > {self.directory}/../cgroup.subtree_control")
        if limit:
            script.append(f"echo {limit} > {self.directory}/memory.{'max' if v2 else 'limit_in_bytes'}")
        guest.run("\n".join(script))


class GuestDaemon(RunningDaemon):
    """`headroom ARGUMENTS`, run after the shell commands in `setup`, and asked as on the host."""

    def __init__(self, guest, command, arguments="", setup=""):
        port = guest.ports.pop()
        self.url = f"http://127.0.0.1:{port}"
        self.job = guest.start(f"{setup}\nexec headroom {command} --listen 0.0.0.0:{port} {arguments}")
        self._log_file = self.job.with_suffix(".err")
        wait_for(self._log_file.exists, "the job to start")
        self.wait_for(lambda: "listening on" in self.log or "headroom: " in self.log or self._has_ended())
        assert "listening on" in self.log, self.log

    def _has_ended(self):
        return self.job.with_suffix(".status").exists()

    def wait_for(self, condition, what="the condition", timeout=480):
        """Slowly, since each answer takes from the guest's one emulated processor."""

        def is_met():
            with suppress(TimeoutError, ConnectionError):
                return condition() or time.sleep(0.7)

        return super().wait_for(is_met, what, timeout)

    def get(self, path):
        """A guest that is short of CPU may take longer to answer than the daemon gives a connection."""
        for _ in range(RETRIES):
            with suppress(ConnectionError):
                return super().get(path)
        return super().get(path)

    def pool(self, kind, name):
        pools = self.status()["pools"]
        return next((pool for pool in pools if (pool["kind"], pool["pool"]) == (kind, name)), None)
