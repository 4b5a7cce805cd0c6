"""What a load asks of each pool."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from headroom.analysis.fit import sizes
from headroom.analysis.fit.plan import Demand, Machine, Span, judge, total
from headroom.core.facts.models import Room, Write
from headroom.core.launch import Plan
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.units import GIB, MIB, format_size
from headroom.core.weights import Model

# A process before it holds any weights. The first is measured by benchmarks/fit_real_models.py.
_PYTHON_RUNTIME = Span(225 * MIB, 690 * MIB)
_DEVICE_RUNTIME = Span(500 * MIB, 3 * GIB)  # CUDA's and Neuron's libraries too.
_NATIVE_RUNTIME = Span(32 * MIB, 512 * MIB)
_NEURON_SCRATCH = 512 * MIB


@dataclass(frozen=True, slots=True)
class Need:
    """What one shard of one worker takes from one kind of pool."""

    span: Span
    weights: int  # The least of it that is weights.
    basis: str
    bounded: bool = True
    spare: int = 0  # The part of the low end that it can do without.


def uses_device(model: Model, plan: Plan, machine: Machine) -> bool:
    if sizes.device_share(model, plan) == 0:
        return False
    return bool(
        machine.devices or machine.devices_unknown or plan.loader.needs_device or model.format == "neuron"
    )


def _kv_cache(model: Model, plan: Plan, share: float) -> tuple[Span, str, bool]:
    tokens = sizes.context_tokens(model, plan)
    if tokens == (0, 0) or (model.shape and not model.shape.cached_layers):
        return Span(0, 0), "", True
    if tokens is None or model.shape is None:
        if tokens and not tokens.low:
            return Span(0, 0), "", True
        return Span(0, 0), "; KV cache unknown: no configuration gives the layers, heads and context", False
    low, high = sizes.kv_cache(model.shape, plan, tokens)
    cache = Span(int(low * share), int(high * share))
    return cache, f"; KV cache {cache} for {'' if tokens.low else 'up to '}{tokens.high:,} tokens", True


def _weights_basis(model: Model, span: Span, description: str) -> str:
    if model.unknown:
        return f"weights unknown: {model.unknown}"
    return f"weights {span} {description}"


def device_need(model: Model, plan: Plan, capacity: int) -> Need:
    """What one shard takes of a device of this capacity: weights, KV cache and runtime."""
    loaded = sizes.weights(model, plan, on_device=True)
    share = sizes.device_share(model, plan)
    low, high = (max(0, int(size * share) - plan.offloaded_bytes) for size in loaded.span)
    weights = Span(low, high)
    basis = _weights_basis(model, weights, loaded.description)
    if model.format == "neuron":
        span = Span(weights.low, 2 * weights.high + _NEURON_SCRATCH)
        return Need(span, weights.low, f"{basis}; code and scratch space vary", not model.unknown)
    cache, cache_basis, cache_known = _kv_cache(model, plan, share)
    tokens = sizes.context_tokens(model, plan)
    overhead = sizes.device_overhead(model, plan, tokens.high if tokens else 0, capacity)
    span = total(weights, cache, overhead)
    basis += f"{cache_basis}; runtime {overhead}"
    spills = plan.spills or plan.loader.spills
    if spills:
        basis += "; layers that do not fit run on the CPU"
    return Need(span, weights.low, basis, cache_known and not model.unknown, span.low if spills else 0)


def host_need(model: Model, plan: Plan, *, on_device: bool) -> Need:
    """What one shard takes of the host's memory, at the peak of loading."""
    loader = plan.loader
    loaded = sizes.weights(model, plan, on_device=on_device)
    stored = model.stored_bytes // plan.shards
    runtime = _NATIVE_RUNTIME if loader.native else _PYTHON_RUNTIME
    if on_device:
        runtime = Span(_NATIVE_RUNTIME.low, _DEVICE_RUNTIME.high) if loader.native else _DEVICE_RUNTIME
        left = int(loaded.span.low * (1 - sizes.device_share(model, plan)))
        kept = min(loaded.span.low, plan.offloaded_bytes + left)
        passing = model.largest_file_bytes + (0 if loader.streams else loaded.span.high)
        if model.format == "neuron":  # The whole artifact is read before the runtime takes it.
            kept, runtime = loaded.span.low, Span(_PYTHON_RUNTIME.low, GIB)
        held = Span(kept, max(kept, passing))
        where = "kept on the host or passing through it" if kept else "on their way to the device"
        basis = f"runtime {runtime}; weights {where} {held}"
        return Need(total(runtime, held), kept, basis, not model.unknown)

    # The stored tensors are in memory beside the loaded ones if they are converted, or read and not mapped.
    mapped = stored if loaded.converted and model.format == "safetensors" else 0
    read = 0 if model.format in ("safetensors", "gguf") else min(stored, model.largest_file_bytes)
    source = Span(mapped, max(read, stored if loaded.converted or loaded.span.high > loaded.expected else 0))
    cache, cache_basis, cache_known = _kv_cache(model, plan, 1.0)
    basis = f"{_weights_basis(model, loaded.span, loaded.description)}{cache_basis}; runtime {runtime}"
    if source.high:
        basis += f"; files being read {source}" + (", which the kernel can drop" if mapped else "")
    span = total(runtime, loaded.span, source, cache)
    return Need(span, loaded.span.low, basis, cache_known and not model.unknown, mapped)


def placement(plan: Plan, devices: Sequence[Room]) -> Counter[Room]:
    """How many shards each device gets. Servers deal their workers out in turn."""
    rounds, rest = divmod(plan.workers * plan.shards, len(devices))
    return +Counter({room: rounds + (number < rest) for number, room in enumerate(devices)})


def usable(room: Room, plan: Plan, held: int = 0) -> int:
    """What the server may still take of a device of which it holds `held`."""
    fraction = plan.fraction or plan.loader.fraction
    return max(0, min(room.available, int(room.capacity * fraction) - held))


def _judge(pool: PoolId, need: Need, count: int, available: int | None, noun: str, note: str = "") -> Demand:
    basis = f"{count} {noun}s, each: {need.basis}" if count > 1 else need.basis
    span = Span(need.span.low * count, need.span.high * count)
    return judge(pool, span, available, basis + note, bounded=need.bounded, spare=need.spare * count)


def _device_demands(model: Model, plan: Plan, machine: Machine) -> Iterator[Demand]:
    if not machine.devices:
        pool = PoolId("neuron" if model.format == "neuron" else "gpu", "0")
        note = f"; no device could be read here, so give --{pool.kind}-memory"
        yield _judge(pool, device_need(model, plan, 0), 1, None, "worker", note)
        return
    fraction = plan.fraction or plan.loader.fraction
    devices = machine.devices
    present = max(len(devices), machine.neuron_cores)
    for room, count in placement(plan, devices).items():
        note = f"; may use {fraction:.0%} of {format_size(room.capacity)}" if fraction < 1 else ""
        count = count if plan.shards <= present else 1
        yield _judge(
            room.pool, device_need(model, plan, room.capacity), count, usable(room, plan), "worker", note
        )
    if plan.shards > present:
        need, note = (
            device_need(model, plan, devices[0].capacity),
            f"; {present} of {plan.shards} devices exist",
        )
        yield _judge(PoolId(devices[0].pool.kind, "missing"), need, 1, 0, "worker", note)


def memory_demands(model: Model, plan: Plan, machine: Machine) -> list[Demand]:
    on_device = uses_device(model, plan, machine)
    demands = list(_device_demands(model, plan, machine)) if on_device else []
    count = plan.workers * plan.shards
    if machine.devices and plan.loader.spills:
        on_devices = sum(room.available for room in machine.devices) // count
        weights = sizes.weights(model, plan, on_device=True).span.low
        plan = replace(plan, offloaded_bytes=max(0, weights - on_devices))
    need = host_need(model, plan, on_device=on_device)
    rooms: list[tuple[PoolId, int | None]] = [(room.pool, room.available) for room in machine.memory]
    noun = "worker" if plan.shards == 1 else "shard"
    return demands + [_judge(pool, need, count, room, noun) for pool, room in rooms or [(HOST_MEMORY, None)]]


def disk_demands(writes: Sequence[Write]) -> list[Demand]:
    by_pool: dict[PoolId, list[Write]] = defaultdict(list)
    for write in writes:
        by_pool[write.volume.pool if write.volume else PoolId("volume", write.directory)].append(write)
    demands = []
    for pool, group in by_pool.items():
        size, volume = sum(write.size for write in group), group[0].volume
        basis = "; ".join(map(str, group))
        demands.append(judge(pool, Span(size, size), volume.available if volume else None, basis))
    return demands
