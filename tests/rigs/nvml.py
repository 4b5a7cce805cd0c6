"""Stand-in NVIDIA GPUs: a small libnvidia-ml.so.1 below the real pynvml.

    nvml = Nvml(tmp_path, Gpu(total=16 * GIB, used=GIB))
    subprocess.Popen([...], env={**os.environ, **nvml.env})
    nvml.update(0, used=15 * GIB, processes={pid: 14 * GIB})  # Seen by the very next call.
    nvml.update(0, fault="hang")

It holds up to 64 GPUs and MIG devices, 255 processes and 255 Xids.
"""

import functools
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from headroom.core.units import GIB

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, VERSION_MISMATCH, UNKNOWN = 3, 4, 9, 18, 999
NOT_AVAILABLE = 2**64 - 1


@dataclass(frozen=True)
class Gpu:
    """A GPU, or one of its MIG devices. Free memory is `total - reserved - used`."""

    total: int = 16 * GIB
    used: int = 0
    reserved: int = 0
    name: str = "Tesla T4"
    processes: dict = field(default_factory=dict)  # Bytes by PID; None if the driver cannot tell.
    # "hang" blocks calls until cleared. "lost" fails them until cleared and NVML is initialised again;
    # "removed" also drops the GPU from the next count. "denied" refuses them.
    fault: str | None = None
    memory_error: int = 0
    process_error: int = 0
    mig: list | None = None  # A list, even an empty one, turns MIG mode on.
    instance: int = 0  # Of a MIG device: its GPU instance, which several compute instances may share.
    mps_clients: dict = field(default_factory=dict)  # As `processes`.
    numa_node: int = -1


@functools.cache
def _library_directory():
    directory = tempfile.TemporaryDirectory(prefix="nvml-")  # Removed when this process ends.
    source, library = Path(__file__).with_suffix(".c"), Path(directory.name, "libnvidia-ml.so.1")
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, source], check=True)
    library.with_name("libcuda.so.1").symlink_to(library)
    tool = library.with_name("nvidia-smi")
    tool.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "{source.with_name("nvidia_smi.py")}" "$@"\n')
    tool.chmod(0o755)
    return directory


class Nvml:
    def __init__(self, directory, *gpus, driver="580.65.06", init_error=0):
        self.gpus, self.driver, self.init_error = list(gpus), driver, init_error
        self._state, self._calls = Path(directory, "nvml-state"), Path(directory, "nvml-calls")
        self.env = {
            "LD_LIBRARY_PATH": _library_directory().name,
            "NVML_STAND_IN_STATE": str(self._state),
            "NVML_STAND_IN_CALLS": str(self._calls),
        }
        self._xids = []
        self._calls.touch()
        self._write()

    def env_with_tools(self):
        """With nvidia-smi on the path, and a CUDA driver through which one process can fill the first GPU."""
        path = f"{_library_directory().name}:{os.environ['PATH']}"
        return self.env | {"PATH": path, "CUDA_STAND_IN_STATE": str(self._state.with_name("cuda-state"))}

    def update(self, index, **changes):
        self.gpus[index] = replace(self.gpus[index], **changes)
        self._write()

    def raise_xid(self, index, xid):
        self._xids.append((index, xid))
        self._write()

    def fail_init(self, error):
        """Make initialisation return an NVML error; 0 mends it."""
        self.init_error = error
        self._write()

    def calls(self):
        """The name of every NVML function called so far."""
        return self._calls.read_text().split()

    @staticmethod
    def uuid(number):
        return f"GPU-00000000-0000-0000-0000-{number:012x}"

    def _write(self):
        devices = [(-1, gpu) for gpu in self.gpus]
        devices += [(parent, mig) for parent, gpu in enumerate(self.gpus) for mig in gpu.mig or ()]
        lines = [f"driver {self.driver} {self.init_error}"]
        for number, (parent, gpu) in enumerate(devices):
            uuid = self.uuid(number) if parent < 0 else self.uuid(number).replace("GPU", "MIG")
            lines.append(
                f"device {parent} {gpu.instance} {int(gpu.mig is not None)} {gpu.numa_node} "
                f"{gpu.memory_error} {gpu.process_error} {int(gpu.total)} {int(gpu.reserved)} "
                f"{int(gpu.used)} {gpu.fault or 'none'} {uuid} {gpu.name}"
            )
            for is_mps, processes in enumerate((gpu.processes, gpu.mps_clients)):
                for pid, size in processes.items():
                    lines.append(
                        f"process {number} {is_mps} {pid} {NOT_AVAILABLE if size is None else int(size)}"
                    )
        lines += [f"xid {index} {xid}" for index, xid in self._xids]
        draft = self._state.with_suffix(".new")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._state)


def write_grace_hopper(sys_root, total, free, page_cache=0, pci_device="0x2342"):
    """The sysfs of a GH200: node 0 has the CPUs, and node 1 the GPU's memory. Nodes 2 to 8 are for MIG.

    The files are those of Linux's drivers/base/node.c, and the PCI ID is in NVIDIA's detect-self-hosted.h.
    """
    sizes = {"MemTotal": total, "MemFree": free, "MemUsed": total - free, "Active": page_cache // 4}
    sizes |= {"Active(file)": page_cache // 4, "Inactive(file)": page_cache - page_cache // 4}
    meminfo = "".join(f"Node 1 {name + ':':16}{size // 1024:8} kB\n" for name, size in sizes.items())
    nodes = {"possible": "0-8", "has_cpu": "0", "has_memory": "0-1", "node1/meminfo": meminfo.rstrip()}
    card = {"vendor": "0x10de", "device": pci_device, "class": "0x030200"}
    for folder, files in (("devices/system/node", nodes), ("bus/pci/devices/0009:01:00.0", card)):
        for name, text in files.items():
            path = Path(sys_root, folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
