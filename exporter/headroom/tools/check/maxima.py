"""The longest context, the most sequences and the most workers that fit, by search over the estimate."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from headroom.analysis.fit.cache import kv_cache, recurrent_state
from headroom.analysis.fit.demands import kv_room, memory_demands
from headroom.analysis.fit.plan import Demand, Machine, Span
from headroom.analysis.remedies.fit import CONTEXT_STEP
from headroom.core.launch import Plan
from headroom.core.weights import Model
from headroom.servers.settings import MAX_COUNT


def _largest(
    values: range, demands_at: Callable[[int], list[Demand]], *, is_capped: bool = False
) -> int | None:
    """The largest value with which every pool fits. One that is tight even with the least may stay so.

    None if the least does not fit, or if a need that depends on the value cannot be judged. Also if no need
    depends on it, unless `is_capped` says that the last value is a real limit.
    """
    if not values:
        return None
    least, most = demands_at(values[0]), demands_at(values[-1])
    at_most = {demand.pool_id: (demand.low_bytes, demand.high_bytes) for demand in most}
    growing = [d for d in least if at_most.get(d.pool_id) != (d.low_bytes, d.high_bytes)]
    if any(d.verdict == "does_not_fit" for d in least) or any(d.verdict == "unknown" for d in growing):
        return None
    if not growing and not is_capped:
        return None
    excused = {(demand.pool_id, demand.verdict) for demand in least}

    def is_too_large(value: int) -> bool:
        return any(d.verdict != "fits" and (d.pool_id, d.verdict) not in excused for d in demands_at(value))

    return values[bisect_left(values, True, key=is_too_large) - 1]


def max_context_tokens(model: Model, plan: Plan, machine: Machine) -> int | None:
    """No more than the model was trained for, or than is asked for if that is more."""
    # These may be tight at any length, which would excuse a length that leaves no room for a step.
    plan = replace(plan, prompt_cache_bytes=0, checkpoints_per_slot=0)
    longest = max((model.shape and model.shape.max_context) or 0, plan.context or 0)
    lengths = range(CONTEXT_STEP, longest + CONTEXT_STEP, CONTEXT_STEP)
    found = _largest(
        lengths, lambda n: memory_demands(model, replace(plan, context=min(n, longest)), machine)
    )
    room = kv_room(model, replace(plan, context=CONTEXT_STEP), machine)
    if room is not None and room <= 0:  # The server is expected to find no room for any cache.
        return None
    return found and min(found, longest)


def _sequences_in_pool(model: Model, plan: Plan, machine: Machine) -> int | None:
    """How many sequences of the whole context the cache holds, if it takes all the room that is left."""
    shape, room = model.shape, kv_room(model, plan, machine)
    if shape is None or room is None or not (tokens := plan.context or shape.max_context):
        return None
    plan, capacity = plan.for_model(model), machine.devices[0].capacity
    each = (
        kv_cache(shape, plan, Span(tokens, tokens), capacity).high
        + recurrent_state(shape, plan, capacity).low
    )
    return max(0, room // each) if each else None


def max_sequences(model: Model, plan: Plan, machine: Machine) -> int | None:
    """A server that pools its cache starts with more than this, and then makes them wait."""
    pooled = _sequences_in_pool(model, plan, machine)
    counts = range(1, (MAX_COUNT if pooled is None else min(pooled, MAX_COUNT)) + 1)
    return _largest(
        counts,
        lambda n: memory_demands(model, replace(plan, sequences=n), machine),
        is_capped=pooled is not None,
    )


def max_workers(model: Model, plan: Plan, machine: Machine) -> int | None:
    most = MAX_COUNT
    if machine.neuron_cores:
        most = machine.neuron_cores // plan.shards
    elif plan.loader.preallocates:  # Each takes the whole share of its devices.
        most = len(machine.devices) * plan.machines // plan.shards
    return _largest(
        range(1, most + 1),
        lambda n: memory_demands(model, replace(plan, workers=n), machine),
        is_capped=most < MAX_COUNT,
    )
