"""Tells an accelerator that is hidden from one that is not there, by the PCI bus, which sandboxes leave."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headroom.sources.neuron.sysfs import find_devices
from headroom.sources.nvidia.source import LIBRARY, PCI_DISPLAY_CLASS, PCI_VENDOR
from headroom.tools.doctor.result import Inspection, Result, some

# Each matches `VENDOR DEVICE CLASS`. Amazon's network and disk controllers have the same vendor.
_NVIDIA = re.compile(rf"{PCI_VENDOR} \S+ {PCI_DISPLAY_CLASS}")
_NEURON = re.compile(r"0x1d0f 0x7[0-9a-f]6[4-7] ")
_NOT_THE_WORKERS = "`devices: workers` is set, and no worker has been given one"


def check_nvidia(view: Inspection) -> Iterator[Result]:
    sys_root = view.config.paths.sys
    cards, pools, errors = _count(sys_root, _NVIDIA), view.pools("gpu"), view.errors("nvidia")
    answering = [name for name in view.snapshot.sources if name.startswith("nvidia:")]
    if pools:
        yield Result("ok", f"GPU {some(pools)}")
    for note in view.notes("nvidia:"):
        yield _of_gpu(view, note)
    if cards and not answering and not (sys_root / "module/nvidia").exists():
        fix = "install NVIDIA's driver on the host, or load it: modprobe nvidia"
        yield Result("gap", f"the PCI bus has {cards}, but the driver is not loaded", fix)
    elif errors:
        yield from (_of_gpu(view, error, failed=True) for error in errors)
    elif view.notes("nvidia") and not answering:
        yield view.gap(f"the PCI bus has {cards}, but {LIBRARY} cannot be loaded", "nvidia_library")
    elif cards > len(answering):
        gap = view.gap(f"the PCI bus has {cards}, but NVML shows {len(answering)}", "nvidia_devices")
        # A container is often given only some of the machine's.
        meant = answering and view.place in ("container", "sidecar", "sagemaker")
        yield Result("note", gap.text, gap.fix) if meant else gap
    elif not answering:
        yield _none_found(view, "NVIDIA GPU")
    elif not pools and view.config.devices == "workers":
        yield Result("note", _NOT_THE_WORKERS)


def _of_gpu(view: Inspection, message: str, failed: bool = False) -> Result:
    text, _, advice = message.partition("; ")
    if re.search(r"/dev/nvidia|Not Loaded|blocked by the operating system", message, re.IGNORECASE):
        return view.gap(text + ")" * (text.count("(") - text.count(")")), "nvidia_devices")
    if "are hidden" in message:
        return view.gap(text, "inspect")
    if failed:
        return Result("gap", text, advice or "see whether nvidia-smi works on the host, and the kernel log")
    return Result("note", text, advice or None)


def check_neuron(view: Inspection) -> Iterator[Result]:
    sys_root = view.config.paths.sys
    cards, pools, errors = _count(sys_root, _NEURON), view.pools("neuron"), view.errors("neuron")
    if pools:
        yield Result("ok", f"memory banks {some(pools)}")
    yield from (Result("note", note) for note in view.notes("neuron"))
    for error in errors:
        text, _, advice = error.partition("; ")
        if "are hidden" in error:
            yield view.gap(text, "inspect")
        else:
            yield Result("gap", text, advice) if advice else view.gap(text, "sysfs")
    if pools or errors:
        return
    if find_devices(sys_root):
        waiting = "the driver has devices, but neuron-monitor has not reported their memory yet"
        yield Result("note", _NOT_THE_WORKERS if view.config.devices == "workers" else waiting)
    elif cards and (sys_root / "module/neuron").exists():
        yield view.gap(f"the PCI bus has {cards}, but the driver's folder in sysfs is hidden", "sysfs")
    elif cards:
        fix = "install aws-neuronx-dkms on the host, or load it: modprobe neuron"
        yield Result("gap", f"the PCI bus has {cards}, but the driver is not loaded", fix)
    else:
        yield _none_found(view, "Inferentia or Trainium device")


def _none_found(view: Inspection, what: str) -> Result:
    with suppress(OSError):
        if any((view.config.paths.sys / "bus").iterdir()):
            return Result("absent", f"this machine has no {what}")
    return view.gap(f"sysfs is hidden, so it is unknown whether this machine has an {what}", "sysfs")


def _count(sys_root: Path, pattern: re.Pattern[str]) -> int:
    count = 0
    for device in sys_root.glob("bus/pci/devices/*"):
        with suppress(OSError):
            words = ((device / name).read_text().strip() for name in ("vendor", "device", "class"))
            count += bool(pattern.match(" ".join(words)))
    return count
