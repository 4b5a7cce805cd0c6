"""What a start writes, and the volumes that have to hold it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from headroom.analysis.fit.plan import Demand, Machine, Span, judge
from headroom.core.facts.models import Room, Write
from headroom.core.launch import Plan
from headroom.core.pools import PoolId
from headroom.core.units import GIB
from headroom.sources.volumes.mounts import volume_of
from headroom.tools.check.machine import Placement
from headroom.tools.check.models import FoundModel
from headroom.tools.check.start import Start
from headroom.weights.copies import still_to_copy

# Shards exchange tensors there when their GPUs cannot reach one another. Servers' manuals ask for this much.
SHARDED_SHM_BYTES = GIB


def _room(placement: Placement, path: Path) -> Room | None:
    start, options = placement.start, placement.options
    volume = start.volume_at(path)
    if volume and volume.size and (volume.in_memory or options.disk_space is None):
        return Room(PoolId("volume", volume.path), volume.size, volume.size)
    if options.disk_space is not None:
        return Room(PoolId("volume", "disk"), options.disk_space, options.disk_space)
    # With a volume elsewhere, the image may well have moved its cache there.
    has_disk = any(not each.in_memory for each in start.volumes)
    if volume is None and start.scratch_bytes and not has_disk:
        return Room(PoolId("volume", "ephemeral-storage"), start.scratch_bytes, start.scratch_bytes)
    if start.runs_here and not start.name and not options.instance and (local := start.local_path(path)):
        pool = volume_of(os.path.realpath(local), placement.snapshot())
        return Room.of(pool) if pool else None
    return None


def planned_writes(placement: Placement, found: FoundModel, plan: Plan, copy_to: Path | None) -> list[Write]:
    model, folder = found.model, found.folder
    writes = [Write("download", str(folder), found.download_bytes, None)]
    usual = (plan.loader.unpacks_to or folder) if model.archived else plan.loader.copies_to
    if target := copy_to or usual:
        local = placement.start.local_path(target)
        size = still_to_copy(model, local, source=folder) if local else model.disk_bytes
        writes.append(Write("unpack" if model.archived else "copy", str(target), size, None))
    return [replace(write, volume=_room(placement, Path(write.directory))) for write in writes if write.size]


def less_files_in_memory(machine: Machine, start: Start, writes: Sequence[Write]) -> Machine:
    """What is written to a volume in memory is taken from the RAM."""
    held = sum(w.size for w in writes if (volume := start.volume_at(w.directory)) and volume.in_memory)
    return replace(
        machine, memory=tuple(replace(r, available=max(0, r.available - held)) for r in machine.memory)
    )


def shm_demands(start: Start, plan: Plan) -> Iterator[Demand]:
    """Never a refusal: whether the shards need it depends on how the GPUs are wired."""
    if start.shm_bytes and plan.shards > 1 and not plan.loader.splits_by_layer:
        basis = f"{plan.shards} shards exchange tensors here, unless their GPUs can reach one another"
        yield judge(PoolId("volume", "/dev/shm"), Span(0, SHARDED_SHM_BYTES), start.shm_bytes, basis)


def shm_remedy(start: Start) -> str:
    if not start.runs_here:
        return "Mount an emptyDir at /dev/shm, with medium: Memory and a sizeLimit of 1Gi or more."
    return f"Enlarge /dev/shm: {'shm_size: 1g' if start.name else '--shm-size 1g'}."
