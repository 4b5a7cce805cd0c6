"""Stand-in Neuron hardware: the driver's sysfs tree, and a neuron-monitor executable.

sysfs = NeuronSysfs(tmp_path / "sys", "inf2")
subprocess.Popen([...], env={**os.environ, **sysfs.env})
sysfs.use(device=0, core=1, constants=3 * GIB, tensors=GIB)

monitor = NeuronMonitor(tmp_path, report("inf1", {pid: {0: {"constants": GIB}}}))
monitor.behave("crash")

From aws-neuron-driver: the tree is that of neuron_sysfs_metrics.c, and cores and banks are in each
v*/address_map.h. `hbm_capacity` is `hbm_active_size >> 30`: one bank's size, in v4/neuron_dhal_v4.c.
The monitor's fields follow public captures from trn1; none was found for another family.
"""

import json
import sys
from pathlib import Path

from headroom.core.units import GIB

# Each family's name in sysfs and in the monitor, its physical cores, its banks, and the GiB in each.
CHIPS = {
    "inf1": ("Inferentia", "inferentia", 4, 1, 8),
    "inf2": ("Inferentia2", "inferentia2", 2, 2, 16),
    "trn1": ("Trainium1", "trainium", 2, 2, 16),
    "trn2": ("Trainium2", "trainium2", 8, 4, 24),
    "trn3": ("Trainium3", "trainium3", 8, 4, 36),
    "trn9": ("Trainium9", "trainium9", 2, 2, 100),  # Does not exist.
}
MONITOR_CATEGORIES = ("constants", "model_code", "model_shared_scratchpad", "runtime_memory", "tensors")
DEVICE_CATEGORIES = (*MONITOR_CATEGORIES, "collectives", "dma_rings", "driver_memory", "uncategorized")


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    draft.write_text(f"{text}\n")
    draft.replace(path)


def _write_counter(directory, size):
    for name, value in (("total", size), ("present", 4096), ("peak", size + 8192)):
        _write(directory / name, value)


class NeuronSysfs:
    def __init__(self, root, family, devices=1, counters=True, states_capacity=False):
        """Old drivers have no `counters`; from 2.31 a driver `states_capacity`."""
        self.root = Path(root)
        self.env = {"HEADROOM_PATHS_SYS": str(root)}
        name, _, cores, _, gibibytes = CHIPS[family]
        if states_capacity:
            _write(self.root / "class/neuron_device/neuron_soc/hbm_capacity", gibibytes)
        for device in range(devices):
            _write(self.device(device) / "core_count", cores)
            if counters:
                _write(self.device(device) / "info/architecture/device_name", name)
                _write(self.device(device) / "info/architecture/instance_type", family.title())
                for core in range(cores):
                    self.use(device, core)
                    _write_counter(self.memory(device, core) / "host_mem", 0)

    def device(self, device):
        return self.root / f"devices/virtual/neuron_device/neuron{device}"

    def memory(self, device, core):
        return self.device(device) / f"neuron_core{core}/stats/memory_usage"

    def use(self, device, core, **categories):
        """Set one core's device memory; categories that are left out become zero."""
        directory = self.memory(device, core) / "device_mem"
        for category in DEVICE_CATEGORIES:
            _write_counter(directory / category, categories.get(category, 0))
        _write_counter(directory, sum(categories.values()))

    def use_host(self, device, **categories):
        for category, size in categories.items():
            _write_counter(self.device(device) / "stats/memory_usage/host_mem" / category, size)


def report(family, processes, devices=1, logical=1, host=0):
    """One line of neuron-monitor. `processes` maps each PID to {core: {category: bytes}}."""
    _, name, cores, banks, gibibytes = CHIPS[family]
    idle = dict.fromkeys(MONITOR_CATEGORIES, 0)

    def runtime(pid, usage):
        by_core = {str(core): idle | usage.get(core, {}) for core in range(devices * cores // logical)}
        used = {
            "host": host,
            "neuron_device": sum(sum(sizes.values()) for sizes in usage.values()),
            "usage_breakdown": {"host": {"application_memory": host}, "neuroncore_memory_usage": by_core},
        }
        memory = {"period": 1.0, "neuron_runtime_used_bytes": used, "loaded_models": [], "error": ""}
        return {"pid": pid, "neuron_runtime_tag": str(pid), "error": "", "report": {"memory_used": memory}}

    return {
        "neuron_runtime_data": [runtime(pid, usage) for pid, usage in processes.items()],
        "system_data": {},
        "instance_info": {"instance_type": f"{family}.xlarge", "error": ""},
        "neuron_hardware_info": {
            "neuron_device_type": name,
            "neuron_device_count": devices,
            "neuron_device_memory_size": banks * gibibytes * GIB,
            "neuroncore_per_device_count": cores // logical,
            "logical_neuroncore_config": logical,
            "error": "",
        },
    }


_MONITOR = """
import json, os, pathlib, sys, time
here = pathlib.Path(__file__).parent
with open(here / "starts", "a") as starts:
    print(os.getpid(), file=starts)
assert sys.argv[1] == "-c"
assert {"type": "memory_used"} in json.load(open(sys.argv[2]))["neuron_runtimes"][0]["metrics"]
while True:
    behaviour = (here / "behaviour").read_text().strip()
    if behaviour == "crash":
        sys.exit("panic: runtime error")
    if behaviour != "hang":
        os.write(1, b"x" * 2**22 if behaviour == "flood" else (here / "report").read_bytes())
    time.sleep(0.1)
"""


class NeuronMonitor:
    def __init__(self, directory, first_report):
        self.path = Path(directory, "neuron-tools/neuron-monitor")
        self.env = {"HEADROOM_PATHS_NEURON_MONITOR": str(self.path)}
        _write(self.path, f"#!{sys.executable} -IS{_MONITOR}")
        self.path.chmod(0o755)
        self.path.with_name("starts").touch()
        self.behave("report")
        self.say(first_report)

    def say(self, next_report):
        _write(self.path.with_name("report"), json.dumps(next_report))

    def behave(self, behaviour):
        """One of "report", "crash", "hang" (prints nothing) or "flood" (never ends its line)."""
        _write(self.path.with_name("behaviour"), behaviour)

    def pids(self):
        """Of every start so far."""
        return [int(pid) for pid in self.path.with_name("starts").read_text().split()]

    def is_running(self):
        try:
            return Path(f"/proc/{self.pids()[-1]}/cmdline").read_bytes() != b""
        except OSError:
            return False
