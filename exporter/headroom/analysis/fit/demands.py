"""What a load asks of each pool."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from headroom.analysis.fit import ggml_host, sizes
from headroom.analysis.fit.cache import context_tokens, kv_cache, recurrent_state, state_blocks
from headroom.analysis.fit.overhead import (
    device_overhead,
    encoder_activations,
    usual_overhead,
    warm_up_bytes,
)
from headroom.analysis.fit.plan import Demand, Machine, Span, judge, total
from headroom.core.facts.models import Room, Write
from headroom.core.launch import Plan
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.units import GIB, MIB, format_size
from headroom.core.weights import Model, Shape

MISSING_DEVICE = "missing"  # The pool of the shards for which there is no device.

# A process before it holds any weights. The first is measured by benchmarks/fit_real_models.py.
_PYTHON_RUNTIME = Span(225 * MIB, 512 * MIB)
_USUAL_PYTHON_RUNTIME_BYTES = 270 * MIB  # Without torch's libraries, which workers share.
_DEVICE_RUNTIME = Span(500 * MIB, 3 * GIB)  # CUDA's and Neuron's libraries too.
_NATIVE_RUNTIME = Span(32 * MIB, 512 * MIB)
_MAPPED_FORMATS = ("safetensors", "pytorch", "gguf")
_COPIED_SHARE = 1 / 4
_NEURON_SCRATCH = 512 * MIB
_SOME_CAPACITY_BYTES = 1  # Stands for a device that could not be read.


@dataclass(frozen=True, slots=True)
class Need:
    """What one shard of one worker takes from one kind of pool."""

    span: Span
    weights: int  # The least of it that is weights.
    basis: str
    bounded: bool = True
    spare: int = 0  # The part of the low end that it can do without.
    cache: int = 0  # The least of it that is a cache which the server allocates whole, at its start.
    usual: int | None = None  # The high end with a usual runtime, where that is well known.
    shared: int = 0  # The part of the low end of which all workers together may hold one copy.


def uses_device(model: Model, plan: Plan, machine: Machine) -> bool:
    if sizes.device_share(model, plan) == 0:
        return False
    return bool(
        machine.devices or machine.devices_unknown or plan.loader.needs_device or model.format == "neuron"
    )


def _with_state_blocks(pool: Span, basis: str, shape: Shape, plan: Plan, capacity: int) -> tuple[Span, str]:
    """Those blocks are the pool's least size. The high end has both: reports show less room than expected."""
    blocks = state_blocks(shape, plan, capacity)
    if blocks.high:
        basis += f"; a block of state for each sequence {blocks}"
    return Span(max(pool.low, blocks.low), pool.high + blocks.high), basis


def _kv_cache(model: Model, plan: Plan, share: float, capacity: int) -> tuple[Span, str, bool]:
    """The cache and state of this share of the layers, in bytes and in words, and whether they are known."""
    shape, tokens = model.shape, context_tokens(model, plan, capacity * plan.shards)
    state = recurrent_state(shape, plan, capacity).times(share) if shape else Span(0, 0)
    state_basis = f"; recurrent state {state}" if state.high else ""
    if shape and not shape.cached_layers:
        return *_with_state_blocks(state, state_basis, shape, plan, capacity), True
    if tokens == (0, 0):
        return state, state_basis, True
    if tokens is None or shape is None:
        if tokens and not tokens.low:
            return Span(0, 0), "", True
        return Span(0, 0), "; KV cache unknown: no configuration gives the layers, heads and context", False
    cache = kv_cache(shape, plan, tokens, capacity).times(share)
    basis = f"; KV cache {cache} for {'' if tokens.low == tokens.high else 'up to '}{tokens.high:,} tokens"
    if plan.draft and plan.draft.shape:  # Its layers may be in the same pool.
        drafted = kv_cache(plan.draft.shape, plan, tokens, capacity).high
        cache, basis = (
            total(cache, Span(0, drafted)),
            f"{basis}, and up to {format_size(drafted)} for the draft",
        )
    return *_with_state_blocks(total(cache, state), basis + state_basis, shape, plan, capacity), True


def _batch(model: Model, plan: Plan, loaded: sizes.Weights) -> tuple[Span, str]:
    span = encoder_activations(model, plan, 4 if loaded.float32 else 2)
    return span, f"; a batch of {plan.batch_size} takes {span}" if span.high else ""


def _weights_basis(model: Model, span: Span, description: str) -> str:
    if model.unknown:
        return f"weights unknown: {model.unknown}"
    return f"weights {span} {description}"


def _companions(model: Model, plan: Plan, tokens: Span | None, *, on_device: bool) -> tuple[Span, str]:
    """The files that are loaded beside the model. A draft has a 16-bit cache for the same context."""
    parts = []
    for other in model.companions:
        parts.append(Span(other.stored_bytes or 0, other.stored_bytes or 0))
        if other.shape and tokens:
            cache = kv_cache(other.shape, replace(plan, kv_item_bytes=2, tensor_parallel=1), tokens)
            parts += [cache, Span(0, ggml_host.runtime(other.shape, plan, tokens.high).high)]
    span = total(*parts)
    if on_device:  # Flags of their own may keep them on the host.
        span = Span(0, span.high)
    basis = f"; files loaded beside it {span}" if span.high else ""
    if any(other.stored_bytes is None for other in model.companions):
        basis += "; not counted: a file loaded beside it, which cannot be read here"
    return span, basis


def _saved_prompts(model: Model, plan: Plan, tokens: Span | None) -> tuple[Span, str]:
    """What traffic adds on the host, wherever the model runs."""
    longest = tokens.high if tokens else 0
    parts = {
        "earlier prompts": ggml_host.earlier_prompts_bytes(model.shape, plan, longest),
        "checkpoints": ggml_host.checkpoints_bytes(model.shape, plan, longest),
    }
    basis = "".join(f"; {name} up to {format_size(size)}" for name, size in parts.items() if size)
    return Span(0, sum(parts.values())), basis


def device_need(model: Model, plan: Plan, capacity: int) -> Need:
    """What one shard takes of a device of this capacity: weights, KV cache and runtime."""
    plan = plan.for_model(model)
    loaded = sizes.weights(model, plan, on_device=True)
    share = sizes.device_share(model, plan)
    low, high = (max(0, int(size * share) - plan.offloaded_bytes) for size in loaded.span)
    weights = Span(low, high)
    basis = _weights_basis(model, weights, loaded.description)
    if model.format == "neuron":
        span = Span(weights.low, 2 * weights.high + _NEURON_SCRATCH)
        return Need(span, weights.low, f"{basis}; code and scratch space vary", not model.unknown)
    cache, cache_basis, cache_known = _kv_cache(model, plan, share, capacity or _SOME_CAPACITY_BYTES)
    if plan.cache_bytes:
        cache, cache_basis = (
            Span(plan.cache_bytes, plan.cache_bytes),
            f"; KV cache {format_size(plan.cache_bytes)}",
        )
    tokens = context_tokens(model, plan, (capacity or _SOME_CAPACITY_BYTES) * plan.shards)
    overhead = device_overhead(model, plan, tokens.high if tokens else 0, capacity)
    batch, batch_basis = _batch(model, plan, loaded)
    companions, companions_basis = _companions(model, plan, tokens, on_device=True)
    span = total(weights, cache, overhead, batch, companions)
    basis += f"{cache_basis}{batch_basis}{companions_basis}; runtime {overhead}"
    if spills := plan.spills or plan.loader.spills:
        basis += "; layers that do not fit run on the CPU"
    spare = span.low if spills or plan.has_unread_settings else 0
    return Need(span, weights.low, basis, cache_known and not model.unknown, spare)


def kv_room(model: Model, plan: Plan, machine: Machine) -> int | None:
    """What a server that fills its device will log as left for its cache, on the fullest device."""
    plan = plan.for_model(model)
    loader = plan.loader
    if not loader.preallocates or not machine.devices or model.unknown or model.format == "neuron":
        return None
    if plan.cache_bytes:
        return plan.cache_bytes
    weights = max(0, sizes.weights(model, plan, on_device=True).expected - plan.offloaded_bytes)
    held_back = loader.held_back if plan.held_back is None else plan.held_back

    def left(room: Room) -> int:
        budget = room.capacity * (plan.fraction or loader.usual_fraction or loader.fraction) * (1 - held_back)
        if loader.reserve_bytes and not plan.fraction:
            budget -= loader.reserve_bytes(room.capacity)
        return min(int(budget), room.available) - weights - usual_overhead(model, plan, room.capacity)

    return min(map(left, placement(plan, machine.devices)))


def _may_map_weights(model: Model, plan: Plan, loaded: sizes.Weights) -> bool:
    """transformers 5 and ggml compute on the file's own pages, unless they have to convert them."""
    must_convert = plan.quantize or (loaded.converted and (plan.dtype or not plan.loader.dtype_in_code))
    return model.format in _MAPPED_FORMATS and not (must_convert or plan.copies_weights or plan.shards > 1)


def shows_copying(private_bytes: int, need: Need) -> bool:
    """Whether a worker's own memory is too much for one that only maps the weights."""
    return private_bytes > _PYTHON_RUNTIME.high + need.weights * _COPIED_SHARE


def host_need(model: Model, plan: Plan, *, on_device: bool) -> Need:
    """What one shard takes of the host's memory, at the peak of loading."""
    loader = plan.loader
    loaded = sizes.weights(model, plan, on_device=on_device)
    stored = model.stored_bytes // plan.shards
    runtime = _NATIVE_RUNTIME if loader.native else _PYTHON_RUNTIME
    tokens = context_tokens(model, plan, _SOME_CAPACITY_BYTES * on_device)
    prompts, prompts_basis = _saved_prompts(model, plan, tokens)
    if on_device:
        runtime = Span(_NATIVE_RUNTIME.low, _DEVICE_RUNTIME.high) if loader.native else _DEVICE_RUNTIME
        left = int(loaded.span.low * (1 - sizes.device_share(model, plan)))
        kept = min(loaded.span.low, plan.offloaded_bytes + left)
        if plan.host_expert_layers:
            kept += sizes.weights(model, plan, on_device=False).span.low - loaded.span.low
        passing = model.largest_file_bytes + (0 if loader.streams else loaded.span.high)
        if model.format == "neuron":  # The whole artifact is read before the runtime takes it.
            kept, runtime = loaded.span.low, Span(_PYTHON_RUNTIME.low, GIB)
        held = Span(kept, max(kept, passing))
        where = "kept on the host or passing through it" if kept else "on their way to the device"
        basis = f"runtime {runtime}; weights {where} {held}{prompts_basis}"
        return Need(total(runtime, held, prompts), kept, basis, not model.unknown)

    # The stored tensors are in memory beside the loaded ones if they are converted, or read and not mapped.
    mapped = stored if loaded.converted and model.format == "safetensors" else 0
    read = 0 if model.format in ("safetensors", "gguf") else min(stored, model.largest_file_bytes)
    source = Span(mapped, max(read, stored if loaded.converted or loaded.span.high > loaded.expected else 0))
    cache, cache_basis, cache_known = _kv_cache(model, plan, 1.0, 0)
    if loader.slots and model.shape:
        runtime = ggml_host.runtime(model.shape, plan, tokens.high if tokens else 0)
    companions, companions_basis = _companions(model, plan, tokens, on_device=False)
    batch, batch_basis = _batch(model, plan, loaded)
    basis = f"{_weights_basis(model, loaded.span, loaded.description)}{cache_basis}{batch_basis}"
    if copy := ggml_host.copied_embedding_bytes(model, plan):
        basis += f"; a second embedding of {format_size(copy)} in most releases"
    basis += f"{companions_basis}; runtime {runtime}{prompts_basis}"
    if source.high:
        basis += f"; files being read {source}" + (", which the kernel can drop" if mapped else "")
    span = total(runtime, loaded.span, source, cache, batch, prompts, companions, Span(copy, copy))
    bounded = cache_known and not model.unknown
    if plan.has_unread_settings:
        return Need(span, 0, basis, bounded, span.low)
    # Layers that are asked onto a device take their cache with them, even if it is one that cannot be seen.
    certain_cache = cache.low + companions.low if loader.slots and not plan.device_layers else 0
    usual = span.high - runtime.high + _USUAL_PYTHON_RUNTIME_BYTES if runtime is _PYTHON_RUNTIME else None
    shared = loaded.span.low if plan.workers > 1 and _may_map_weights(model, plan, loaded) else 0
    if shared:
        basis += "; workers that map the weights, as transformers 5 does, share one copy"
    return Need(span, loaded.span.low, basis, bounded, mapped + copy, certain_cache, usual, shared)


def placement(plan: Plan, devices: Sequence[Room]) -> Counter[Room]:
    """How many shards each device gets. Servers deal their workers out in turn."""
    rounds, rest = divmod(plan.local_shards, len(devices))
    return +Counter({room: rounds + (number < rest) for number, room in enumerate(devices)})


def usable(room: Room, plan: Plan, held: int = 0) -> int:
    """What the server may still take of a device of which it holds `held`."""
    fraction = plan.fraction or plan.loader.fraction
    return max(0, min(room.available, int(room.capacity * fraction) - held))


def _judge(pool: PoolId, need: Need, count: int, available: int | None, noun: str, note: str = "") -> Demand:
    basis = f"{count} {noun}s, each: {need.basis}" if count > 1 else need.basis
    span = Span(need.span.low * count, need.span.high * count)
    return judge(pool, span, available, basis + note, bounded=need.bounded, spare=need.spare * count)


def _with_frontend(need: Need, plan: Plan) -> Need:
    """All of a server's workers on the host, and the processes in front of them."""
    count, frontend = plan.local_shards, Span(*plan.loader.frontend_bytes)
    noun = "worker" if plan.shards == 1 else "shard"
    basis = f"{count} {noun}s, each: {need.basis}" if count > 1 else need.basis
    if frontend.high:
        basis += f"; and a frontend of {frontend}"
    span = total(Span(need.span.low * count, need.span.high * count), frontend)
    return replace(need, span=span, basis=basis, spare=need.spare * count + need.shared * (count - 1))


def share_bytes(plan: Plan, room: Room) -> int:
    """What a server fills of a device whatever the model needs. 0 if it is not such a server."""
    usual = plan.loader.usual_fraction
    return int(room.capacity * (plan.fraction or usual)) if usual and not plan.cache_bytes else 0


def _with_share(need: Need, model: Model, plan: Plan, room: Room) -> Need:
    """The need, allowing for a server that fills its share of the device."""
    loader = plan.loader
    if not (share := share_bytes(plan, room)):
        return need
    warm_up, low = warm_up_bytes(model, plan, room.capacity), need.span.low
    is_free = f"will not start unless the whole share, {format_size(share)}, is free"
    if share > room.available and loader.needs_share_free == "always":
        reason, low = f"this release {is_free}", max(share, low)
    elif share > room.available and loader.needs_share_free == "maybe":
        reason = f"many releases {is_free}"
    elif warm_up and share + warm_up > room.available:
        reason = f"warming up may take {format_size(warm_up)} outside the share, once the cache has filled it"
    else:
        return need
    span = Span(low, max(share + warm_up, need.span.high))
    return replace(need, span=span, basis=f"{need.basis}; {reason}", spare=low if need.spare else 0)


def _device_demands(model: Model, plan: Plan, machine: Machine) -> Iterator[Demand]:
    if not machine.devices:
        pool = PoolId("neuron" if model.format == "neuron" else "gpu", "0")
        note = f"; no device could be read here, so give --{pool.kind}-memory"
        yield _judge(pool, device_need(model, plan, 0), 1, None, "worker", note)
        return
    fraction = plan.fraction or plan.loader.fraction
    devices = machine.devices
    present = max(len(devices), machine.neuron_cores) * plan.machines
    counts = placement(plan, devices)
    by_room = plan.loader.splits_by_layer and 1 < plan.shards <= present and all(r.available for r in counts)
    for room, count in counts.items():
        note = f"; may use {fraction:.0%} of {format_size(room.capacity)}" if fraction < 1 else ""
        count = count if plan.shards <= present else 1
        need = device_need(model, plan, room.capacity)
        if by_room:  # Layers go where there is room for them.
            part = room.available * len(counts) / sum(other.available for other in counts)
            need = replace(need, span=need.span.times(part), spare=int(need.spare * part))
        need = _with_share(need, model, plan.for_model(model), room)
        yield _judge(room.pool, need, count, usable(room, plan), "worker", note)
    if plan.shards > present and not plan.joins_cluster:
        need, note = (
            device_need(model, plan, devices[0].capacity),
            f"; {present} of {plan.shards} devices exist",
        )
        yield _judge(PoolId(devices[0].pool.kind, MISSING_DEVICE), need, 1, 0, "worker", note)


def memory_demands(model: Model, plan: Plan, machine: Machine) -> list[Demand]:
    on_device = uses_device(model, plan, machine)
    demands = list(_device_demands(model, plan, machine)) if on_device else []
    count = plan.local_shards
    if machine.devices and plan.loader.spills:
        on_devices = sum(room.available for room in machine.devices) // count
        weights = sizes.weights(model, plan, on_device=True).span.low
        plan = replace(plan, offloaded_bytes=max(0, weights - on_devices))
    need = _with_frontend(host_need(model, plan, on_device=on_device), plan)
    rooms: list[tuple[PoolId, int | None]] = [(room.pool, room.available) for room in machine.memory]
    return demands + [_judge(pool, need, 1, room, "worker") for pool, room in rooms or [(HOST_MEMORY, None)]]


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
