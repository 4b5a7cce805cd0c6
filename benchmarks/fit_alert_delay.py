"""How long after a real server's start the daemon says that it will not fit. It fails above 2 s.

    python tests/rigs/installed_servers.py llama.cpp mms minilm
    python benchmarks/fit_alert_delay.py

The limit is a stand-in cgroup's, so nothing is killed.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from headroom.alerts.catalogue.fit import WILL_NOT_FIT
from headroom.analysis.fit.tracker import FIRST_LOOK_SECONDS
from headroom.core.units import MIB
from rigs.cpu_servers import LlamaServer, MultiModelServer
from rigs.daemon import RunningDaemon
from rigs.runnable_gguf import SMOLLM2_135M, write_runnable
from rigs.staged_cgroup import StagedCgroup

STARTS, LIMIT_BYTES, GOAL_SECONDS = 3, 900 * MIB, 2.0


def held_llama_server(folder):
    """With no real limit it would have loaded between two samples, so a FIFO that nobody writes holds it."""
    os.mkfifo(folder / "keys")
    model = write_runnable(folder / "model.gguf", SMOLLM2_135M)
    return LlamaServer(folder, model, "-c", 131072, "--api-key-file", folder / "keys")


SERVERS = {
    "llama-server -c 131072": held_llama_server,
    "Multi Model Server, four MiniLM workers": lambda folder: MultiModelServer(folder, 4),
}


def delay(server, folder):
    cgroup = StagedCgroup(folder / "cgroup.json")
    cgroup.set(LIMIT_BYTES, 0)
    with server.paused() as pid:
        config = {"disable": ["cgroup"]}  # The real one.
        daemon = RunningDaemon(folder / "daemon", "--pid", pid, prefix=cgroup.prefix, config=config)
        try:
            daemon.wait_until_listening()
            time.sleep(FIRST_LOOK_SECONDS + 1 + random.random())  # Anywhere between two samples.
            started = time.monotonic()
            server.resume()
            daemon.wait_for(lambda: WILL_NOT_FIT.name in daemon.ever_fired())
            return time.monotonic() - started
        finally:
            daemon.stop()


def main():
    print("| Server | Median | Longest |\n|---|---|---|")
    longest = 0.0
    for name, prepare in SERVERS.items():
        delays = []
        for _ in range(STARTS):
            with tempfile.TemporaryDirectory() as folder:
                delays.append(delay(prepare(Path(folder)), Path(folder)))
        print(f"| {name} | {statistics.median(delays):.1f} s | {max(delays):.1f} s |", flush=True)
        longest = max(longest, *delays)
    return 0 if longest <= GOAL_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
