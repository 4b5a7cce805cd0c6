"""Changes that would make a model fit. Each is offered only after the whole estimate has been run on it."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from headroom.analysis.fit import sizes
from headroom.analysis.fit.cache import batch_limits, context_tokens
from headroom.analysis.fit.demands import MISSING_DEVICE, host_need, memory_demands, placement, uses_device
from headroom.analysis.fit.ggml_host import checkpoints_bytes
from headroom.analysis.fit.plan import Demand, Machine, Verdict, worst
from headroom.analysis.remedies.evictions import room_for_a_model
from headroom.core.facts.models import Room, Write
from headroom.core.launch import Dtype, Plan
from headroom.core.pools import PoolId
from headroom.core.units import MIB, format_size
from headroom.core.weights import Model

MAX_DEVICES = 16
CONTEXT_STEP = 256
SAFE_FRACTION = 0.95
PROMPT_CACHE_STEP_BYTES = 64 * MIB
Q8_0_ITEM_BYTES = 34 / 32
_DEVICE_KINDS = ("gpu", "neuron")


def fewer_workers(count: int, plan: Plan, neuron_cores: int) -> str:
    setting = f": {plan.loader.workers_remedy.format(count)}" if plan.loader.workers_remedy else ""
    text = f"Run {count} worker{'s' * (count != 1)} instead of {plan.workers}{setting}"
    if (idle := neuron_cores - count * plan.shards) > 0:
        text += f", which leaves {idle} of {neuron_cores} NeuronCores idle"
    return text


def more_memory(pool: PoolId, size: int) -> str:
    if pool.kind == "cgroup":
        return f"Raise the memory limit to {format_size(size)}"
    return f"Use a machine with {format_size(size)} of RAM"


def _both(first: str, second: str) -> str:
    return f"{first}; and {second[0].lower()}{second[1:]}"


@dataclass(frozen=True, slots=True)
class _Search:
    """Tries changes to a plan. Each method named after a setting yields the remedies that it offers."""

    model: Model
    plan: Plan
    machine: Machine
    before: Sequence[Demand]

    def _with_devices(self, count: int) -> "_Search":
        """The same search on a machine with at least this many devices."""
        devices = self.machine.devices
        like = devices[0]
        added = [replace(like, pool=PoolId(like.pool.kind, f"new {n}")) for n in range(len(devices), count)]
        return replace(self, machine=replace(self.machine, devices=(*devices, *added)))

    def verdict(self, plan: Plan) -> Verdict:
        """Over the kinds of pool that were short. No other may have run out instead."""
        short = {demand.kind for demand in self.before if demand.verdict in ("does_not_fit", "tight")}
        if failed := {demand.kind for demand in self.before if demand.verdict == "does_not_fit"}:
            short = failed
        after = memory_demands(self.model, plan, self.machine)
        return worst(d.verdict for d in after if d.kind in short or d.verdict == "does_not_fit")

    @property
    def acceptable(self) -> tuple[Verdict, ...]:
        failed = any(demand.verdict == "does_not_fit" for demand in self.before)
        return ("fits", "tight") if failed else ("fits",)

    def offer(self, plan: Plan, text: str) -> Iterator[str]:
        if (verdict := self.verdict(plan)) in self.acceptable:
            yield f"{text} (tight)." if verdict == "tight" else f"{text}."

    def largest(self, values: range, change: Callable[[int], Plan]) -> int | None:
        """The largest value that fits or, if none does, that is tight."""

        def how_many(goal: Sequence[Verdict]) -> int:
            return bisect_left(values, True, key=lambda value: self.verdict(change(value)) not in goal)

        count = how_many(("fits",)) or how_many(self.acceptable)
        return values[count - 1] if count else None

    def context(self) -> Iterator[str]:
        plan, flag = self.plan, self.plan.loader.context_remedy
        on_device = uses_device(self.model, plan, self.machine)
        tokens = context_tokens(
            self.model, plan, sum(room.capacity for room in self.machine.devices) * on_device
        )
        current = tokens.low if tokens else 0
        if plan.loader.context == "pool" and self.model.shape:
            current = plan.context or self.model.shape.max_context or 0
        if plan.loader.slots and self.model.shape and (trained := self.model.shape.max_context):
            # A slot cannot use more than the model was trained for.
            sequences = plan.sequences or 1 if plan.divides_context else 1
            current = min(current, trained * sequences + 1)
        if flag and current:
            lengths = range(CONTEXT_STEP, current, CONTEXT_STEP)
            if longest := self.largest(lengths, lambda n: replace(plan, context=n)):
                text = f"Shorten the context to {longest:,} tokens: {flag.format(longest)}"
                yield from self.offer(replace(plan, context=longest), text)

    def smaller_steps(self) -> Iterator[str]:
        plan, loader = self.plan, self.plan.loader
        usual = batch_limits(plan, self.machine.devices[0].capacity if self.machine.devices else 0)[1]
        if (flag := loader.sequences_remedy) and (
            count := self.largest(range(1, usual.sequences), lambda n: replace(plan, sequences=n))
        ):
            text = f"Run {count:,} sequence{'s' * (count != 1)} at once: {flag.format(count)}"
            yield from self.offer(replace(plan, sequences=count), text)
        lengths = range(CONTEXT_STEP, plan.batch_tokens or 0, CONTEXT_STEP)
        if (flag := loader.batch_tokens_remedy) and (
            count := self.largest(lengths, lambda n: replace(plan, batch_tokens=n))
        ):
            text = f"Take {count:,} tokens in a step: {flag.format(count)}"
            yield from self.offer(replace(plan, batch_tokens=count), text)
        if count := self.largest(range(1, plan.batch_size or 0), lambda n: replace(plan, batch_size=n)):
            yield from self.offer(replace(plan, batch_size=count), f"Send batches of at most {count:,}")

    def cache_type(self) -> Iterator[str]:
        plan, flag = self.plan, self.plan.loader.cache_type_remedy
        if flag and (plan.may_ignore_cache_type or (plan.kv_item_bytes or 2) > Q8_0_ITEM_BYTES):
            smaller = replace(
                plan,
                kv_item_bytes=Q8_0_ITEM_BYTES,
                may_ignore_cache_type=False,
                stores_attention_scores=False,
            )
            yield from self.offer(smaller, f"Store the KV cache in 8 bits: {flag}")

    def prompt_cache(self) -> Iterator[str]:
        plan, flag = self.plan, self.plan.loader.prompt_cache_remedy
        if self._has_checkpoints() and self.verdict(replace(plan, prompt_cache_bytes=0)) != "fits":
            bare, flags = self._without_saved_prompts()
            yield from self.offer(bare, f"Keep no earlier prompts: {flags}")
            return
        limits = range(0, plan.prompt_cache_bytes, PROMPT_CACHE_STEP_BYTES)
        if flag and (size := self.largest(limits, lambda n: replace(plan, prompt_cache_bytes=n))) is not None:
            text = f"Limit the cache of earlier prompts: {flag.format(size // MIB)}"
            yield from self.offer(replace(plan, prompt_cache_bytes=size), text)

    def _has_checkpoints(self) -> bool:
        return bool(checkpoints_bytes(self.model.shape, self.plan, CONTEXT_STEP))

    def _without_saved_prompts(self) -> tuple[Plan, str]:
        """The plan that saves nothing between requests, and the flags that make it so."""
        plan, loader = self.plan, self.plan.loader
        flags = (
            plan.prompt_cache_bytes and loader.prompt_cache_remedy,
            self._has_checkpoints() and loader.checkpoints_remedy,
        )
        bare = replace(plan, prompt_cache_bytes=0, checkpoints_per_slot=0)
        return bare, " ".join(flag.format(0) for flag in flags if flag)

    def smaller_cache(self) -> Iterator[str]:
        """A smaller KV cache alone would load, and then run out as the cache of prompts grows."""
        bare, flags = self._without_saved_prompts()
        on_host = any(d.verdict == "does_not_fit" and d.kind not in _DEVICE_KINDS for d in self.before)
        if not (flags and on_host):
            yield from (*self.context(), *self.cache_type())
            return
        search = replace(self, plan=bare)
        for first in (*search.context(), *search.cache_type()):
            yield f"{first.removesuffix('.')}; and keep no earlier prompts: {flags}."

    def fraction(self) -> Iterator[str]:
        plan, flag = self.plan, self.plan.loader.fraction_remedy
        if flag and (plan.fraction or plan.loader.fraction) < SAFE_FRACTION:
            text = f"Let the server use more of the GPU: {flag.format(SAFE_FRACTION)}"
            yield from self.offer(replace(plan, fraction=SAFE_FRACTION), text)
        if not flag or not plan.loader.usual_fraction or not self.machine.devices:
            return
        asked = round(100 * (plan.fraction or plan.loader.usual_fraction))
        free = min(
            100 * room.available // max(1, room.capacity) for room in placement(plan, self.machine.devices)
        )
        lower = [replace(plan, fraction=percent / 100) for percent in range(min(asked - 1, free), 0, -1)]
        for smaller in takewhile(lambda each: self.verdict(each) != "does_not_fit", lower):
            if self.verdict(smaller) == "fits":
                yield f"Ask for less of the GPU: {flag.format(smaller.fraction)}."
                return
        if lower and free < asked:
            yield from self.offer(lower[0], f"Ask for less of the GPU: {flag.format(lower[0].fraction)}")

    def _usual_workers(self) -> int:
        """How many fit the host if their runtime is of the usual size, and not the largest."""
        model, plan, rooms = self.model, self.plan, self.machine.memory
        each = (
            None if uses_device(model, plan, self.machine) else host_need(model, plan, on_device=False).usual
        )
        if not each or not rooms or not plan.loader.copy_per_process:
            return 0
        return (min(room.available for room in rooms) - plan.loader.frontend_bytes[0]) // (each * plan.shards)

    def workers(self) -> Iterator[str]:
        plan, usual = self.plan, self._usual_workers()
        if count := self.largest(range(1, plan.workers), lambda n: replace(plan, workers=n)):
            for number in (usual, count) if count < usual < plan.workers else (count,):
                text = fewer_workers(number, plan, self.machine.neuron_cores)
                yield from self.offer(replace(plan, workers=number), text)

    def smaller_weights(self) -> Iterator[tuple[Plan, str]]:
        model, plan, loader = self.model, self.plan, self.plan.loader
        if model.quantization or all(group.storage == "packed" for group in model.groups):
            return
        on_device = uses_device(model, plan, self.machine)
        if loader.dtype_remedy and sizes.weights(model, plan, on_device=on_device).float32:
            half: Dtype = "float16" if loader.native else "bfloat16"
            yield replace(plan, dtype=half), f"Load it in 16 bits: {loader.dtype_remedy.format(half)}"
        if self.machine.devices and self.machine.devices[0].pool.kind == "gpu":
            for method, flag in loader.quantize_remedies.items():
                if method != plan.quantize:
                    yield replace(plan, quantize=method), f"Quantize to {method}: {flag}"

    def more_devices(self) -> Iterator[str]:
        plan, flag, devices = self.plan, self.plan.loader.parallel_remedy, self.machine.devices
        if not flag or not devices or devices[0].pool.kind != "gpu":
            return
        for count in range(1, MAX_DEVICES + 1):
            changed = replace(plan, tensor_parallel=count)
            if (changed != plan or self.lacks_devices) and sizes.splits_evenly(self.model, changed):
                search = self._with_devices(changed.shards)
                if search.verdict(changed) in self.acceptable:
                    yield from search.offer(changed, self._run_on(changed))
                    return

    @property
    def lacks_devices(self) -> bool:
        return any(demand.pool == MISSING_DEVICE for demand in self.before)

    def _run_on(self, plan: Plan) -> str:
        devices, flag = self.machine.devices, self.plan.loader.parallel_remedy or ""
        text = f"Run it on {plan.shards} GPU{'s' * (plan.shards > 1)}"
        if plan.shards > len(devices):
            text += f" of {format_size(devices[0].capacity)}"
        if plan.tensor_parallel != self.plan.tensor_parallel:
            text += f": {flag.format(plan.tensor_parallel)}"
        if plan.pipeline_parallel != self.plan.pipeline_parallel:
            text += ", with no pipeline parallelism"
        return text

    def fewer_shards(self) -> Iterator[str]:
        """Make do with the GPUs that exist, with a shorter context if that is needed too."""
        plan, devices = self.plan, self.machine.devices
        if not (self.lacks_devices and plan.loader.parallel_remedy and devices[0].pool.kind == "gpu"):
            return
        splits = (replace(plan, tensor_parallel=n, pipeline_parallel=1) for n in range(len(devices), 0, -1))
        changed = next(split for split in splits if sizes.splits_evenly(self.model, split))
        if self.verdict(changed) not in self.acceptable:
            for second in replace(self, plan=changed).context():
                yield _both(self._run_on(changed), second)
        elif plan.pipeline_parallel > 1:  # Otherwise `more_devices` finds it.
            yield from self.offer(changed, self._run_on(changed))

    def fewer_layers(self) -> Iterator[str]:
        plan, shape, flag = self.plan, self.model.shape, self.plan.loader.layers_remedy
        if not flag or not shape or not self.machine.devices:
            return
        if count := self.largest(range(1, shape.layers), lambda n: replace(plan, device_layers=n)):
            text = f"Keep {count} of {shape.layers} layers on the GPU: {flag.format(count)}"
            yield from self.offer(replace(plan, device_layers=count), text)

    def combinations(self) -> Iterator[str]:
        """Smaller weights together with one more change."""
        for plan, first in self.smaller_weights():
            rest = replace(self, plan=plan)
            for second in (*rest.context(), *rest.workers(), *rest.more_devices())[:1]:
                yield _both(first, second)


def memory_remedies(model: Model, plan: Plan, machine: Machine) -> list[str]:
    plan = replace(plan, copies_weights=True)  # Advice must hold for workers that share nothing.
    demands = memory_demands(model, plan, machine)
    short = [d for d in demands if d.verdict == "does_not_fit"] or [
        d for d in demands if d.verdict == "tight"
    ]
    if not short:
        return []
    search = _Search(model, plan, machine, demands)
    remedies = [*search.workers(), *search.smaller_cache(), *search.fraction()]
    remedies += [*search.prompt_cache(), *search.smaller_steps()]
    remedies += [remedy for change in search.smaller_weights() for remedy in search.offer(*change)]
    remedies += search.fewer_layers()
    if not remedies and plan.shards <= max(1, len(machine.devices)):
        remedies += search.combinations()
    if any(demand.kind in _DEVICE_KINDS for demand in short):
        remedies += [*search.fewer_shards(), *search.more_devices()]
    rooms = {room.pool: room for room in (*machine.memory, *machine.devices)}
    for demand in {demand.kind: demand for demand in reversed(short)}.values():
        room = rooms.get(demand.pool_id)
        if room is None or demand.high_bytes is None:
            continue
        if demand.kind not in _DEVICE_KINDS:
            remedies.append(
                f"{more_memory(room.pool, _round_up(room.capacity - room.available + demand.high_bytes))}."
            )
        elif not remedies:
            remedies += _larger_device(search, demand.high_bytes)
    return remedies


def _round_up(size: int) -> int:
    """So that the three digits that are shown are not less than it."""
    return int(size * 1.006)


def _larger_device(search: _Search, size: int) -> list[str]:
    for _ in range(20):  # The overhead grows with the device, and a fraction may hold some of it back.
        devices = tuple(Room(room.pool, size, size) for room in search.machine.devices)
        if replace(search, machine=replace(search.machine, devices=devices)).verdict(search.plan) == "fits":
            return [f"Use a device with {format_size(_round_up(size))} free."]
        size += size // 10
    return []


def disk_remedies(demands: Sequence[Demand], writes: Sequence[Write], volumes: Sequence[Room]) -> list[str]:
    remedies = []
    asked = {demand.pool_id: demand.low_bytes for demand in demands}
    for demand in demands:
        if demand.verdict != "does_not_fit":
            continue
        own = [write for write in writes if write.volume and write.volume.pool == demand.pool_id]
        others = [room for room in volumes if room.pool != demand.pool_id]
        best = max(others, key=lambda room: room.available - asked.get(room.pool, 0), default=None)
        # The last write is the copy, which is easier to redirect than the download.
        for moved in ([own[-1]], own):
            size = sum(write.size for write in moved)
            if best and demand.shortfall <= size <= best.available - asked.get(best.pool, 0):
                places = " and ".join(dict.fromkeys(write.directory for write in moved))
                remedies.append(
                    f"{best.pool.name} has room, {format_size(best.available)} free: put {places} there, "
                    "by a setting, a symlink or a mount."
                )
                break
        remedies.append(_make_room(demand, own[-1].volume))
    return remedies


def _make_room(demand: Demand, volume: Room | None) -> str:
    short = format_size(_round_up(demand.shortfall + (volume.into_reserve if volume else 0)))
    if volume and volume.eviction:
        return room_for_a_model(str(demand.pool), volume.eviction, short)
    if volume and demand.shortfall > volume.capacity - volume.available:
        capacity = format_size(volume.capacity)
        return f"Grow {demand.pool} by {short}: at {capacity}, it is too small even when empty."
    return f"Free {short} on {demand.pool}, or grow it by that."
