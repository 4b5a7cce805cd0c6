"""AMD: how its source is built, and why a GPU may not be seen."""

import re
from collections.abc import Iterator
from functools import partial

from headroom.core.check_result import Result, some
from headroom.sources.amd.source import AmdSource
from headroom.sources.vendor import NOT_THE_WORKERS, MachineView, Vendor, count_pci_devices, none_found

_PCI_ID = re.compile(r"0x1002 \S+ 0x(03|12)")  # Display controllers, and Instinct's processing accelerators.


def check_amd(view: MachineView) -> Iterator[Result]:
    pools = [pool.id.name for pool in view.snapshot.pools.values() if pool.info.get("vendor") == "amd"]
    errors, notes = view.errors("amd"), view.notes("amd")
    if pools:
        yield Result("ok", f"GPU {some(pools)}")
    for message in (*errors, *notes):
        text, _, advice = message.partition("; ")
        if "shares are hidden" in text or "the devices of" in text:
            yield view.gap(text, "inspect")
        else:
            yield Result("gap" if message in errors else "note", text, advice or None)
    if pools or errors or notes:
        return
    if "amd:0" in view.snapshot.sources:
        yield Result("note", NOT_THE_WORKERS)
    elif cards := count_pci_devices(view.config.paths.sys, _PCI_ID):
        # Not a gap: many servers have an old Radeon for their console.
        fix = "if one is for models, install the driver on the host, or load it: modprobe amdgpu"
        yield Result("note", f"the PCI bus has {cards}, but amdgpu drives none", fix)
    else:
        yield none_found(view, "AMD GPU")


VENDOR = Vendor(
    recipe=lambda config, workers_proc: partial(
        AmdSource, config.paths.sys, config.paths.proc, workers_proc is not None
    ),
    check=check_amd,
)
