"""AWS Neuron: how its source is built, and why a device may not be seen."""

import re
from collections.abc import Iterator
from functools import partial

from headroom.core.check_result import Result, some
from headroom.sources.neuron.source import NeuronSource
from headroom.sources.neuron.sysfs import find_devices
from headroom.sources.vendor import (
    NOT_THE_WORKERS,
    MachineView,
    Vendor,
    count_pci_devices,
    none_found,
)

# Amazon's network and disk controllers have the same vendor.
_PCI_ID = re.compile(r"0x1d0f 0x7[0-9a-f]6[4-7] ")


def check_neuron(view: MachineView) -> Iterator[Result]:
    sys_root = view.config.paths.sys
    cards, pools, errors = count_pci_devices(sys_root, _PCI_ID), view.pools("neuron"), view.errors("neuron")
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
        yield Result("note", NOT_THE_WORKERS if view.config.devices == "workers" else waiting)
    elif cards and (sys_root / "module/neuron").exists():
        yield view.gap(f"the PCI bus has {cards}, but the driver's folder in sysfs is hidden", "sysfs")
    elif cards:
        fix = "install aws-neuronx-dkms on the host, or load it: modprobe neuron"
        yield Result("gap", f"the PCI bus has {cards}, but the driver is not loaded", fix)
    else:
        yield none_found(view, "Inferentia or Trainium device")


VENDOR = Vendor(
    recipe=lambda config, workers_proc: partial(
        NeuronSource, config.paths.sys, config.paths.neuron_monitor, workers_proc
    ),
    check=check_neuron,
)
