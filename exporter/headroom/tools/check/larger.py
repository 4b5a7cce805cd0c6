"""The smallest instance types that a model would fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from headroom.analysis.fit.demands import memory_demands
from headroom.analysis.fit.plan import Machine, Verdict, worst
from headroom.analysis.fit.sizes import splits_evenly
from headroom.core.launch import Plan
from headroom.core.weights import Model
from headroom.tools.check.hardware import SAGEMAKER_PREFIX, InstanceType, instance_types
from headroom.tools.check.machine import whole_instance

MAX_SUGGESTIONS = 3


def _candidates(current: InstanceType | None, kind: str | None) -> list[InstanceType]:
    """Types of the same service with the same kind of device, by device memory and then by RAM."""
    on_sagemaker = bool(current and current.name.startswith(SAGEMAKER_PREFIX))
    found = [
        each
        for each in instance_types().values()
        if each.name.startswith(SAGEMAKER_PREFIX) == on_sagemaker and (each.card and each.card.kind) == kind
    ]
    if current and kind != "gpu":
        # What is built for one processor may not run on another: c6g leads to m6g and r6g, inf2 to inf2.
        is_burstable = current.family.startswith("t") and not kind
        generation = ("6g" if current.family.endswith("g") else "6i") if is_burstable else current.family[1:]
        found = [each for each in found if each.family[1:] == generation]
    return sorted(
        found, key=lambda t: (t.device_pools * t.card.pool_bytes if t.card else 0, t.memory_bytes, t.name)
    )


def _plans(model: Model, plan: Plan, machine: Machine) -> Iterator[Plan]:
    """The plan as it is, then split over more of the machine's GPUs."""
    yield plan
    if plan.loader.parallel_remedy and any(room.pool.kind == "gpu" for room in machine.devices):
        for count in range(1, len(machine.devices) // plan.pipeline_parallel + 1):
            if count != plan.tensor_parallel and splits_evenly(
                model, changed := replace(plan, tensor_parallel=count)
            ):
                yield changed


def smallest_instances(
    model: Model, plan_on: Callable[[Machine], Plan], current: InstanceType | None, kind: str | None
) -> list[tuple[str, str]]:
    """The smallest type of each of a few families: its name, and a remedy that names it.

    Types that are only tight are named if none fits.
    """
    goals: tuple[Verdict, ...] = ("fits", "tight")
    for goal in goals:
        found: dict[object, tuple[str, str]] = {}
        for instance in _candidates(current, kind):
            group = instance.card if kind == "gpu" else instance.family
            if group in found or instance == current:
                continue
            machine = whole_instance(instance)
            plan = replace(plan_on(machine), copies_weights=True)
            for changed in _plans(model, plan, machine):
                if worst(demand.verdict for demand in memory_demands(model, changed, machine)) == goal:
                    flag = (plan.loader.parallel_remedy or "").format(changed.tensor_parallel)
                    how = "" if changed is plan else f", with {flag}"
                    found[group] = instance.name, f"Use {instance.name}{how}{' (tight)' * (goal == 'tight')}."
                    break
            if len(found) == MAX_SUGGESTIONS:
                break
        if found:
            return list(found.values())
    return []
