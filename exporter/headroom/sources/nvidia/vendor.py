"""NVIDIA: how its source is built, and why a GPU may not be seen."""

import re
from collections.abc import Iterator
from functools import partial

from headroom.core.check_result import IN_UNIT_SET, Place, Result, some
from headroom.core.facts.accelerators import UnifiedMemory
from headroom.sources.nvidia.source import LIBRARY, PCI_DISPLAY_CLASS, PCI_VENDOR, NvidiaSource
from headroom.sources.vendor import (
    NOT_THE_WORKERS,
    MachineView,
    Vendor,
    VendorNeed,
    count_pci_devices,
    none_found,
)

_PCI_ID = re.compile(rf"{PCI_VENDOR} \S+ {PCI_DISPLAY_CLASS}")
_LIBRARY_NEED, _DEVICES_NEED = VendorNeed("nvidia_library"), VendorNeed("nvidia_devices")
_STARTED_EARLY = "If that is done, delete the pod: one that started before NVIDIA's toolkit never gets NVML"
_IN_POD = (
    "add the nvidia component (NVIDIA_VISIBLE_DEVICES=all, NVIDIA_DRIVER_CAPABILITIES=utility), "
    "and runtimeClassName: nvidia unless that runtime is the default. Under GPU Operator's NRI plugin, "
    "annotate the pod with nvidia.cdi.k8s.io/container.headroom: management.nvidia.com/gpu=all instead. "
    + _STARTED_EARLY
)
_IN_CONTAINERS: dict[Place, str] = {
    "container": "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=utility, or compose.nvidia.yaml",
    "sidecar": _IN_POD,
    "daemonset": "helm --set nvidia.enabled=true, and runtimeClassName=nvidia unless that is the default, "
    f"or nvidia.nri=true under GPU Operator's NRI plugin. {_STARTED_EARLY}",
    "sagemaker": "add ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility to the image",
}
_FIXES: dict[VendorNeed, dict[Place, str]] = {
    _LIBRARY_NEED: {
        "shell": "install the driver's libnvidia-ml.so.1, which comes with nvidia-smi, and run ldconfig",
        **_IN_CONTAINERS,
    },
    _DEVICES_NEED: {
        "shell": "join the group that owns /dev/nvidia*; if there are none, run nvidia-smi once as root",
        "unit": IN_UNIT_SET
        + "PrivateDevices=no, ProtectClock=no, DevicePolicy=auto, an empty DeviceAllow=, and "
        "SupplementaryGroups= to the group of /dev/nvidia*; if the host has none, enable nvidia-persistenced",
        **_IN_CONTAINERS,
    },
}


def check_nvidia(view: MachineView) -> Iterator[Result]:
    sys_root = view.config.paths.sys
    cards, errors = count_pci_devices(sys_root, _PCI_ID), view.errors("nvidia")
    pools = [p.id.name for p in view.snapshot.pools.values() if p.id.kind == "gpu" and "vendor" not in p.info]
    answering = [name for name in view.snapshot.sources if re.fullmatch("nvidia:[0-9]+", name)]
    if pools:
        yield Result("ok", f"GPU {some(pools)}")
    yield from (_of_gpu(view, note) for note in view.notes("nvidia:"))
    if cards and not answering and not (sys_root / "module/nvidia").exists():
        fix = "install NVIDIA's driver on the host, or load it: modprobe nvidia"
        yield Result("gap", f"the PCI bus has {cards}, but the driver is not loaded", fix)
    elif errors:
        yield from (_of_gpu(view, error, failed=True) for error in errors)
    elif view.notes("nvidia") and not answering:
        yield view.gap(f"the PCI bus has {cards}, but {LIBRARY} cannot be loaded", _LIBRARY_NEED)
    elif cards > len(answering):
        gap = view.gap(f"the PCI bus has {cards}, but NVML shows {len(answering)}", _DEVICES_NEED)
        # A container is often given only some of the machine's.
        meant = answering and view.place in ("container", "sidecar", "sagemaker")
        yield Result("note", gap.text, gap.fix) if meant else gap
    elif not answering:
        yield none_found(view, "NVIDIA GPU")
    elif not (pools or view.snapshot.facts_of(UnifiedMemory)) and view.config.devices == "workers":
        yield Result("note", NOT_THE_WORKERS)


def _of_gpu(view: MachineView, message: str, failed: bool = False) -> Result:
    text, _, advice = message.partition("; ")
    if re.search(r"/dev/nvidia|Not Loaded|blocked by the operating system", message, re.IGNORECASE):
        return view.gap(text + ")" * (text.count("(") - text.count(")")), _DEVICES_NEED)
    if "are hidden" in message:
        return view.gap(text, "inspect")
    if failed:
        return Result("gap", text, advice or "see whether nvidia-smi works on the host, and the kernel log")
    return Result("note", text, advice or None)


VENDOR = Vendor(
    recipe=lambda config, workers_proc: partial(NvidiaSource, config.paths.sys, workers_proc),
    check=check_nvidia,
    fixes=_FIXES,
)
