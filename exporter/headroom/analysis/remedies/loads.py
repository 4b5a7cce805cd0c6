"""What to change when a load that is under way will not fit."""

from collections.abc import Sequence
from dataclasses import replace

from headroom.analysis.fit.demands import disk_demands, host_need, uses_device
from headroom.analysis.fit.outstanding import LoadProgress, RemainingNeed
from headroom.analysis.remedies.fit import disk_remedies, fewer_workers, memory_remedies, more_memory
from headroom.core.facts.models import Room
from headroom.core.units import format_size


def _host_bytes_once_loaded(progress: LoadProgress, measured: int) -> int:
    """One worker's size. It may only have paused, so it is no less than the headers say."""
    model, plan = progress.load.model, progress.plan
    if model is None:
        return measured
    need = host_need(model, plan, on_device=uses_device(model, plan, progress.machine))
    may_have_paused = progress.knows_runtime or measured < need.weights
    return max(measured, need.span.low - need.spare) if may_have_paused else measured


def _measured_remedies(progress: LoadProgress, claim: RemainingNeed) -> list[str]:
    plan, room, machine = progress.plan, claim.room, progress.machine
    on_host = room in machine.memory
    if not on_host and len(machine.devices) > 1:
        return []
    room_bytes, each = room.available + claim.held, claim.goal // plan.workers
    loaded = _host_bytes_once_loaded(progress, each) if on_host else each
    count = min(room_bytes // each, max(1, room_bytes // loaded), plan.workers - 1)
    fewer = [f"{fewer_workers(count, plan, machine.neuron_cores)}."] if count else []
    size = (
        room.capacity - room.available + max(claim.high, claim.required, loaded * plan.workers - claim.held)
    )
    return [*fewer, f"{more_memory(room.pool, size)}."] if on_host else fewer


def _share_remedies(progress: LoadProgress, claim: RemainingNeed) -> list[str]:
    """For a model whose need is not known, so that a smaller share cannot be checked."""
    percent, flag = 100 * claim.room.available // claim.room.capacity, progress.plan.loader.fraction_remedy
    lower = [f"Ask for less of the GPU: {flag.format(percent / 100)}."] if flag and percent else []
    return [*lower, f"Free {format_size(claim.required - claim.usable)} of {claim.room.pool}."]


def load_remedies(progress: LoadProgress, claim: RemainingNeed) -> list[str]:
    load, machine = progress.load, progress.machine
    if claim.room.pool.kind == "volume":
        writes = [write for write in load.writes if write.size]
        demands = [demand for demand in disk_demands(writes) if demand.pool_id == claim.room.pool]
        return disk_remedies(demands, writes, machine.volumes)
    if claim.measured or load.model is None:
        return _share_remedies(progress, claim) if claim.is_share else _measured_remedies(progress, claim)

    def after_restart(rooms: Sequence[Room]) -> tuple[Room, ...]:
        return tuple(replace(r, available=min(r.capacity, r.available + progress.held(r))) for r in rooms)

    emptied = replace(machine, memory=after_restart(machine.memory), devices=after_restart(machine.devices))
    remedies = memory_remedies(load.model, progress.plan, emptied)
    return _share_remedies(progress, claim) if claim.is_share and not remedies else remedies
