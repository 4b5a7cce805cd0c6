"""How the daemon's cost grows: with its subjects, with unrelated processes, with time and with restarts.

python benchmarks/growth.py [scale] [unrelated] [month] [restarts]
"""

import gc
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from side_by_side import MIB, WORKER, Machine, cpu_per_second

from headroom.alerts.state import AlertState
from headroom.analysis.assessment import Analysis
from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.config.schema import Config
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import DAY, GIB
from headroom.core.workers import Worker
from headroom.sources import procfs
from rigs.nvml import Gpu

SECONDS = 30
WARM_UP_SECONDS = 70  # The daemon keeps its last minute of samples whole.
RESTARTS, AT_ONCE = 10_000, 50


def measure(workers, volumes, gpus, unrelated):
    """CPU and memory of headroom and of the two exporters together, all scraped once a second."""
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        machine.volumes(volumes)
        machine.sleepers(workers)
        machine.spawn(
            "sh",
            "-c",
            f"for n in $(seq {unrelated}); do sleep 86400 & done; echo; wait",
            stdout=subprocess.PIPE,
        ).stdout.readline()
        exporters = [
            machine.headroom(env=machine.gpus(*[Gpu()] * gpus)),
            machine.node_exporter(),
            machine.process_exporter(),
        ]
        for exporter in exporters:
            exporter.seconds_to_first_scrape()
        # New processes are looked at often, so the warm-up lets them age.
        ours, *theirs = cpu_per_second(
            [(exporter, 1) for exporter in exporters], SECONDS, warm_up=15 + unrelated // 20
        )
        return ours, exporters[0].resident() / MIB, sum(theirs)


def compare(title, small, large):
    (cpu, memory, peers), (more_cpu, more_memory, more_peers) = measure(*small), measure(*large)
    print(title)
    print(f"  headroom CPU   {cpu:6.1f} -> {more_cpu:6.1f} ms/s  x{more_cpu / cpu:.1f}")
    print(f"  headroom RSS   {memory:6.1f} -> {more_memory:6.1f} MiB   x{more_memory / memory:.1f}")
    print(f"  exporters' CPU {peers:6.1f} -> {more_peers:6.1f} ms/s  x{more_peers / peers:.1f}")


def scale():
    compare(
        "Ten times 8 workers, 8 volumes, 4 GPUs and 100 other processes", (8, 8, 4, 100), (80, 80, 40, 1000)
    )


def unrelated():
    compare(
        "8 workers, 4 volumes and 8 GPUs, then with 2,000 unrelated processes", (8, 4, 8, 0), (8, 4, 8, 2000)
    )


def month(step=10):
    """The daemon's analysis on two pools that fill and drain, with a worker restarted hourly."""
    config, rng = Config(), random.Random(1)
    analysis, alerts, failures = Analysis(config), AlertState(), FailureAnalysis(config.failures.readiness)
    volume, capacity, fired = PoolId("volume", "/"), 100 * GIB, 0
    print(f"A simulated month, a sample every {step} s")
    for now in range(0, 30 * DAY + 1, step):
        used = int(capacity * (0.4 + 0.58 * (now % (2 * DAY)) / (2 * DAY) + rng.gauss(0, 0.002)))
        pools = {pool: Pool(pool, capacity, used, capacity - used) for pool in (HOST_MEMORY, volume)}
        worker = Worker("worker-0", None, 2 + now // 3600, used)
        snapshot = Snapshot(now, pools, workers=(worker,), shares={HOST_MEMORY: {worker.name: used}})
        findings = [*analysis.assess(snapshot).findings, *failures.update(snapshot)[1]]
        fired += sum(episode.end is None for episode in alerts.update(snapshot, findings))
        if now // DAY in (1, 10, 20, 30) and now % DAY == 0:
            gc.collect()
            resident = procfs.rss(Path("/proc"), os.getpid()) / MIB
            saved = len(analysis.pools.dump()) // len(pools) // 1024
            print(f"  day {now // DAY:2}: {resident:.1f} MiB, {saved} KiB saved a pool, {fired} alerts")


def restarts():
    print(f"{RESTARTS:,} restarts of real workers, each seen by the daemon")
    with tempfile.TemporaryDirectory() as folder, Machine(folder) as machine:
        # Not the directory watcher, which is imported if anything else happens to fill a disk meanwhile.
        daemon = machine.headroom("--interval", "50ms", env={"HEADROOM_DISABLE": "writes"})
        daemon.seconds_to_first_scrape()
        program = Path(folder, WORKER)
        program.symlink_to("/bin/sleep")
        names = set()
        for done in range(AT_ONCE, RESTARTS + 1, AT_ONCE):
            workers = [subprocess.Popen([program, "600"]) for _ in range(AT_ONCE)]
            try:
                time.sleep(WARM_UP_SECONDS if done == AT_ONCE else 0)
                seen = {}
                while not all(worker.pid in seen for worker in workers):
                    time.sleep(0.05)
                    seen = {worker["pid"]: worker["name"] for worker in daemon.status()["workers"]}
            finally:
                for worker in workers:
                    worker.kill()
                    worker.wait()
            names |= set(seen.values())
            if done in (1000, 2500, 5000, 7500, RESTARTS):
                print(f"  after {done:6,}: {daemon.resident() / MIB:.1f} MiB, {len(names)} names ever used")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scale, unrelated, month, restarts)}
    for name in sys.argv[1:] or parts:
        parts[name]()
