"""Stand-in NVIDIA GPUs: a small libnvidia-ml.so.1 below the real pynvml.

    nvml = Nvml(tmp_path, Gpu(total=16 * GIB, used=GIB))
    subprocess.Popen([...], env={**os.environ, **nvml.env})
    nvml.update(0, used=15 * GIB, processes={pid: 14 * GIB})  # Seen by the very next call.
    nvml.update(0, fault="hang")

It holds up to 64 GPUs and MIG devices, and 256 processes.
"""

import functools
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from headroom.core.units import GIB

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, VERSION_MISMATCH = 3, 4, 9, 18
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
    def __init__(self, directory, *gpus, driver="550.54.15", init_error=0):
        self.gpus, self.driver, self.init_error = list(gpus), driver, init_error
        self._state, self._calls = Path(directory, "nvml-state"), Path(directory, "nvml-calls")
        self.env = {
            "LD_LIBRARY_PATH": _library_directory().name,
            "NVML_STAND_IN_STATE": str(self._state),
            "NVML_STAND_IN_CALLS": str(self._calls),
        }
        self._calls.touch()
        self._write()

    def env_with_tools(self):
        """With nvidia-smi on the path, and a CUDA driver through which one process can fill the first GPU."""
        path = f"{_library_directory().name}:{os.environ['PATH']}"
        return self.env | {"PATH": path, "CUDA_STAND_IN_STATE": str(self._state.with_name("cuda-state"))}

    def update(self, index, **changes):
        self.gpus[index] = replace(self.gpus[index], **changes)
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
                f"device {parent} {gpu.instance} {int(gpu.mig is not None)} {gpu.memory_error} "
                f"{gpu.process_error} {int(gpu.total)} {int(gpu.reserved)} {int(gpu.used)} "
                f"{gpu.fault or 'none'} {uuid} {gpu.name}"
            )
            for pid, size in gpu.processes.items():
                lines.append(f"process {number} {pid} {NOT_AVAILABLE if size is None else int(size)}")
        draft = self._state.with_suffix(".new")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._state)
