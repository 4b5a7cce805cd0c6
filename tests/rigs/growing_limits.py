"""Runs a `headroom` command with a stand-in cgroup around each of some processes. Their use is real."""

import json
import os
import runpy
import sys
from pathlib import Path

import psutil

from headroom.core.facts.memory import Membership
from headroom.core.pools import Pool, PoolId
from headroom.sources.base import Reading, Source
from headroom.sources.discover import DaemonSources


def anonymous_bytes(pid):
    memory = psutil.Process(pid).memory_info()
    return memory.rss - memory.shared


class StagedLimits(Source):
    """Reads `{name: [pid, limit]}` from a file."""

    name = "cgroup:staged"

    def __init__(self, file):
        self._file = file

    def read(self, latest):
        pools = {}
        for name, (pid, limit) in json.loads(self._file.read_text()).items():
            used = min(limit, anonymous_bytes(pid))
            pools[pid] = Pool(PoolId("cgroup", name), limit, used, limit - used)
        members = Membership({pid: pool.id for pid, pool in pools.items()})
        return Reading(pools=list(pools.values()), facts=[members])


if __name__ == "__main__":
    os.setsid()  # The scheduler shares the CPU by session.
    _, file, _python, _dash_m, *sys.argv = sys.argv
    staged, for_config = StagedLimits(Path(file)), DaemonSources.for_config
    DaemonSources.for_config = lambda self, config: [staged, *for_config(self, config)]
    runpy.run_module("headroom", run_name="__main__")
