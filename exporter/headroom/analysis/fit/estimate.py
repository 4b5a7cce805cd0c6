"""The whole answer for a model that is not yet being loaded."""

from collections.abc import Sequence
from dataclasses import dataclass

from headroom.analysis.fit import sizes
from headroom.analysis.fit.assumptions import assumptions
from headroom.analysis.fit.demands import disk_demands, kv_room, memory_demands, uses_device
from headroom.analysis.fit.plan import Demand, Machine, Verdict, worst
from headroom.analysis.remedies.fit import disk_remedies, memory_remedies
from headroom.core.facts.models import Write
from headroom.core.launch import Plan
from headroom.core.weights import Model


@dataclass(frozen=True, slots=True)
class Estimate:
    verdict: Verdict
    weights_bytes: int | None  # Per device.
    demands: tuple[Demand, ...]
    remedies: tuple[str, ...]
    kv_room_bytes: int | None = None  # Left for the cache on each device, as the server will log it.
    assumed: tuple[str, ...] = ()  # What was taken for granted, a sentence each.


def estimate(model: Model, plan: Plan, machine: Machine, writes: Sequence[Write] = ()) -> Estimate:
    disks = disk_demands(writes)
    demands = (*memory_demands(model, plan, machine), *disks)
    on_device = uses_device(model, plan, machine)
    weights = sizes.weights(model, plan, on_device=on_device)
    capacity = machine.devices[0].capacity if on_device and machine.devices else 0
    return Estimate(
        verdict=worst(demand.verdict for demand in demands),
        weights_bytes=None if model.unknown else weights.expected,
        demands=demands,
        remedies=(*memory_remedies(model, plan, machine), *disk_remedies(disks, writes, machine.volumes)),
        kv_room_bytes=kv_room(model, plan, machine),
        assumed=tuple(assumptions(model, plan, capacity)),
    )
