"""The form in which a folder of `sources` describes an accelerator's vendor, and what their checks share.

A check tells an accelerator that is hidden from one that is not there by the PCI bus, which sandboxes leave.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NewType, Protocol

from headroom.config.schema import Config
from headroom.core.check_result import Place, Result
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Recipe

VendorNeed = NewType("VendorNeed", str)  # A key of `Vendor.fixes`.

NOT_THE_WORKERS = "`devices: workers` is set, and no worker has been given one"


class MachineView(Protocol):
    """What `headroom doctor` gives a check. Errors and notes are those of sources with the given prefixes."""

    @property
    def config(self) -> Config: ...
    @property
    def place(self) -> Place: ...
    @property
    def snapshot(self) -> Snapshot: ...
    def gap(self, text: str, need: Literal["inspect", "sysfs"] | VendorNeed) -> Result: ...
    def errors(self, *prefixes: str) -> list[str]: ...
    def notes(self, *prefixes: str) -> list[str]: ...
    def pools(self, kind: str) -> list[str]: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Vendor:
    recipe: Callable[[Config, Path | None], Recipe]
    """Builds its source, named as its folder is. Given /proc, that is to read only the workers' devices."""

    check: Callable[[MachineView], Iterator[Result]]
    """Tells `headroom doctor` what is seen, or why not."""

    fixes: Mapping[VendorNeed, Mapping[Place, str]] = field(default_factory=dict)
    """How to close each of its own kinds of gap. Where a place is not listed, the shell's fix holds."""


def none_found(view: MachineView, what: str) -> Result:
    with suppress(OSError):
        if any((view.config.paths.sys / "bus").iterdir()):
            return Result("absent", f"this machine has no {what}")
    return view.gap(f"sysfs is hidden, so it is unknown whether this machine has an {what}", "sysfs")


def count_pci_devices(sys_root: Path, pattern: re.Pattern[str]) -> int:
    """Count those whose `VENDOR DEVICE CLASS` begins with a match."""
    count = 0
    for device in sys_root.glob("bus/pci/devices/*"):
        with suppress(OSError):
            words = ((device / name).read_text().strip() for name in ("vendor", "device", "class"))
            count += bool(pattern.match(" ".join(words)))
    return count
