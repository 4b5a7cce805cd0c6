"""Incident 2: TorchServe loads one copy per NeuronCore, and the host's RAM runs out.

The workers are real processes of a tenth the size. The host is a /proc/meminfo that follows their RSS.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from headroom.core.units import GIB, MIB
from rigs import model_files as rig
from rigs.model_server import StandIn
from rigs.neuron import NeuronSysfs

pytestmark = pytest.mark.extended

WORKER_BYTES, PLATFORM_BYTES, SECONDS_TO_LOAD = 70 * MIB, 70 * MIB, 4


def anonymous_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024


class Instance:
    def __init__(self, folder, total):
        self.meminfo, self.total, self.pids = folder / "meminfo", total, []
        self._real = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
        self.meminfo.touch()
        self.stopped = threading.Event()
        self._write()
        threading.Thread(target=self._follow, daemon=True).start()

    def _write(self):
        available = self.total - PLATFORM_BYTES - sum(map(anonymous_bytes, self.pids))
        sizes = dict.fromkeys(self._real, 0) | {"MemTotal": self.total}
        sizes |= dict.fromkeys(("MemFree", "MemAvailable"), max(0, available))
        with self.meminfo.open("r+") as file:  # In place, since it is bind-mounted.
            file.write("".join(f"{key}: {size // 1024:12} kB\n" for key, size in sizes.items()))

    def _follow(self):
        with suppress(OSError, IndexError):
            while not self.stopped.wait(0.05):
                self._write()


@pytest.fixture
def torchserve(serve, spawn, namespace, tmp_path):
    instances = []

    def start(total):
        instances.append(instance := Instance(tmp_path, total))
        namespace.bind(instance.meminfo, "/proc/meminfo")
        neuron = NeuronSysfs(tmp_path / "sys", "inf1")
        rig.write_sparse(tmp_path / "store/bert/model.pt", rig.neuron_torchscript(20 * MIB), 0)
        (tmp_path / "config.properties").write_text("default_workers_per_model=4\n")
        flags = ("-f", tmp_path / "config.properties", "-s", tmp_path / "store", "-m", "bert")
        frontend = StandIn(tmp_path / "bin", "java", "org.pytorch.serve.ModelServer", *flags).start(spawn)
        daemon = serve(
            "--pid", frontend.pid, namespace=namespace, env=neuron.env, config={"disable": ["cgroup"]}
        )

        def load(core):
            worker = frontend.child(
                "ts/model_service_worker.py", "--sock-name", f"/tmp/.ts.sock.{9000 + core}"
            )
            instance.pids.append(worker.pid)
            worker.take(WORKER_BYTES, SECONDS_TO_LOAD)
            neuron.use(0, core, constants=20 * MIB)

        return daemon, load

    yield start
    for instance in instances:
        instance.stopped.set()


def test_the_first_worker_predicts_that_four_do_not_fit(torchserve):
    daemon, load = torchserve(280 * MIB)

    load(0)

    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", "HeadroomModelWillNotFit"))
    assert alert["labels"] == {"kind": "host", "pool": "memory"}
    assert "measured on torchserve-9000" in alert["description"]
    assert "host memory, not Neuron memory" in alert["description"]
    assert alert["remedies"][0] == (
        "Run 2 workers instead of 4: default_workers_per_model=2 in config.properties, "
        "which leaves 2 of 4 NeuronCores idle."
    )
    assert daemon.metric("headroom_worker_memory_bytes", kind="host", worker="torchserve-9000") > WORKER_BYTES
    assert daemon.metric("headroom_peak_used_bytes", kind="host") > PLATFORM_BYTES + WORKER_BYTES
    assert daemon.metric("headroom_available_bytes", kind="neuron") > 7 * GIB
    assert daemon.metric("headroom_demand_bytes", kind="host") == pytest.approx(3 * WORKER_BYTES, rel=0.15)


def test_on_the_larger_instance_all_four_load_in_silence(torchserve):
    daemon, load = torchserve(560 * MIB)

    for core in range(4):
        load(core)

    daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", kind="host") < MIB, "the demand to be met")
    time.sleep(3)
    assert daemon.ever_fired() == []
