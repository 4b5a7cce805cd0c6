"""Runs a `headroom` command with a stand-in cgroup, for tests that may not make a real one."""

import json
import runpy
import sys
from pathlib import Path

from headroom.core.facts.memory import Membership, OomKills
from headroom.core.pools import Pool, PoolId
from headroom.sources.base import Reading, Source
from headroom.sources.discover import DaemonSources

POOL = PoolId("cgroup", "/system.slice/llm.service")


class StagedCgroup(Source):
    """Holds every worker, and has the figures that were last written to a file."""

    name = "cgroup:staged"
    follows_workers = True

    def __init__(self, file):
        self._file = file

    @property
    def prefix(self):
        return [sys.executable, "-I", __file__, self._file]

    def set(self, limit, used, kills=0):
        self._file.with_suffix(".new").write_text(json.dumps([limit, used, kills]))
        self._file.with_suffix(".new").replace(self._file)

    def read(self, latest):
        limit, used, kills = json.loads(self._file.read_text())
        members = Membership({worker.pid: POOL for worker in latest.workers})
        return Reading(pools=[Pool(POOL, limit, used, limit - used)], facts=[OomKills(POOL, kills), members])


if __name__ == "__main__":
    _, file, _python, _dash_m, *sys.argv = sys.argv
    staged, for_config = StagedCgroup(Path(file)), DaemonSources.for_config
    DaemonSources.for_config = lambda self, config: [*for_config(self, config), staged]
    runpy.run_module("headroom", run_name="__main__")
