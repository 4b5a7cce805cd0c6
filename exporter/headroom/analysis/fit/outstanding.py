"""What a load under way has still to take of each pool."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from headroom.analysis.fit.demands import (
    Need,
    device_need,
    host_need,
    placement,
    share_bytes,
    shows_copying,
    usable,
    uses_device,
)
from headroom.analysis.fit.machine import machine_of
from headroom.analysis.fit.plan import Machine, Span
from headroom.analysis.fit.sizes import as_draft
from headroom.core.facts.models import Load, Room
from headroom.core.launch import Plan
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, format_size
from headroom.core.workers import Worker

WORKER_SIZE_SPREAD_RATIO = 1.1  # Workers of one model differ by less than this.
PREALLOCATED_SHARE = 0.8  # A server that holds this much of its budget has made its cache.
STARTING_DEVICE_BYTES = 2 * GIB  # A CUDA context and NCCL's buffers are less than this.


@dataclass(frozen=True, slots=True)
class RemainingNeed:
    """How much one model load still needs from one pool, in bytes."""

    room: Room
    held: int  # What the load has taken so far.
    required: int  # Certain enough to page on.
    low: int  # Negative once the load has passed it,
    high: int  # and likewise.
    usable: int  # What it may still take.
    basis: str  # How the figures were reached, in words.
    goal: int  # What the whole load should come to. It changes only when the estimate does.
    bounded: bool = True  # False if only the low end is known.
    reserving: bool = False  # The server has yet to take its share of the device.
    measured: bool = False  # From workers that have loaded, not from the headers.
    is_share: bool = False  # The share of a device that must be free, whatever the model needs.


@dataclass
class LoadProgress:
    """How far one model load has come in one snapshot, and what it still needs from each pool."""

    load: Load
    snapshot: Snapshot
    baseline: Mapping[PoolId, int]  # Use from before the model arrived, which cannot be the model's.
    skip_lost_devices: bool = False  # Judge the devices that can be read, even if another cannot.

    @cached_property
    def members(self) -> list[Worker]:
        """Every worker of the server, launchers and helpers included."""
        return [worker for worker in self.snapshot.workers if worker.pid in self.load.processes]

    @cached_property
    def holders(self) -> list[Worker]:
        """The processes that each load a copy, largest first."""
        server = self.members[0].server if self.members else None
        own = [w for w in self.members if not w.launcher and w.server == server]
        plan = self.load.launch.plan
        if plan.loader.launcher_may_load and len(own) < plan.workers * plan.shards:
            own = [w for w in self.members if w.server == server]
        return sorted(own, key=lambda worker: -worker.rss)

    @cached_property
    def machine(self) -> Machine:
        cgroup = next((worker.cgroup for worker in (*self.holders, *self.members) if worker.cgroup), None)
        neuron = self.load.model is not None and self.load.model.format == "neuron"
        machine = machine_of(
            self.snapshot, cgroup, self.load.visible_gpus, neuron=neuron, skip_lost=self.skip_lost_devices
        )
        # Which devices the server will take is not known until it has, so assume the best.
        ranked = sorted(
            machine.devices, key=lambda room: (-self._share(room.pool), -room.available - self.held(room))
        )
        return replace(machine, devices=tuple(ranked))

    @cached_property
    def plan(self) -> Plan:
        """The stated plan, completed with the workers and the devices that are really there."""
        launch, devices = self.load.launch, len(self.machine.devices)
        plan = launch.plan.for_model(self.load.model) if self.load.model else launch.plan
        if self.load.draft:
            plan = replace(plan, draft=as_draft(self.load.draft, plan))
        if not launch.workers_stated and plan.loader.copy_per_process:
            plan = replace(plan, workers=max(1, len(self.holders)) if launch.one_model else 1)
        if launch.forks_after_loading:
            plan = replace(plan, workers=1)
        if launch.shards_over_all_gpus and devices > plan.workers:
            plan = replace(plan, tensor_parallel=devices // plan.workers)
        return plan

    def private(self, worker: Worker) -> int:
        """A worker's RSS, less what it shares with others."""
        return max(0, worker.rss - self.load.processes[worker.pid].mapped)

    def _share(self, pool: PoolId) -> int:
        shares = self.snapshot.shares.get(pool, {})
        return sum(shares.get(worker.name, 0) for worker in self.members)

    def held(self, room: Room) -> int:
        """What the server holds of a pool. If that cannot be seen, all that is not known to be others'."""
        if own := self._share(room.pool):
            return own
        pool = self.snapshot.pools[room.pool]
        # With no server in sight, an unrecognised process may be the one that loads the model.
        maybe_own = {w.name for w in self.snapshot.workers if w.unrecognised and not self.members}
        shares = self.snapshot.shares.get(room.pool, {})
        others = sum(size for name, size in shares.items() if name not in maybe_own)
        return max(
            0, pool.used - pool.parts.get("reserved", 0) - max(others, self.baseline.get(room.pool, 0))
        )

    def _shards_by_device(self) -> Mapping[Room, float]:
        plan, devices = self.plan, self.machine.devices
        counts = placement(plan, devices)
        if plan.shards > max(len(devices), self.machine.neuron_cores):
            return dict.fromkeys(counts, 1)  # The other ranks are on other machines.
        space = {room: room.available + self.held(room) for room in counts}
        if plan.shards > 1 and (plan.loader.splits_by_layer or plan.dtype_hidden) and any(space.values()):
            # Layers go where there is room for them.
            return {room: counts.total() * size / sum(space.values()) for room, size in space.items()}
        return counts

    def on_devices(self) -> Iterator[RemainingNeed]:
        model, plan, devices = self.load.model, self.plan, self.machine.devices
        if not devices or (model and not uses_device(model, plan, self.machine)):
            return
        for room, count in self._shards_by_device().items():
            held, budget = self.held(room), int(room.capacity * (plan.fraction or plan.loader.fraction))
            claim = RemainingNeed(room, held, 0, -held, -held, usable(room, plan, held), "", 0, bounded=False)
            if model:
                need = device_need(model, plan, room.capacity)
                low, high = (int(size * count) - held for size in need.span)
                noun = "workers" if plan.shards == 1 else "shards"
                basis = f"{count:.3g} {noun}, each: {need.basis}" if count != 1 else need.basis
                if budget < room.capacity:
                    basis += f"; the server may use {format_size(budget)} of the device"
                required = max(0, low - int(need.spare * count))
                goal = need.span.low * plan.workers
                claim = RemainingNeed(
                    room, held, required, low, high, claim.usable, basis, goal, need.bounded
                )
            if plan.loader.preallocates and held < PREALLOCATED_SHARE * min(budget, held + room.available):
                claim = replace(claim, reserving=True)
            yield self._with_share(claim)

    def _with_share(self, claim: RemainingNeed) -> RemainingNeed:
        """Some servers see that their share is free before they load anything, and never look again."""
        plan, room = self.plan, claim.room
        # A cluster's workers are not the server's descendants, so their memory looks like others'.
        may_be_on_cluster = plan.joins_cluster or plan.shards > len(self.machine.devices)
        if plan.loader.needs_share_free != "always" or plan.has_unread_settings or may_be_on_cluster:
            return claim
        share, held = share_bytes(plan, room), claim.held
        rest = share - held
        has_begun = held >= STARTING_DEVICE_BYTES or (claim.goal and not claim.required)
        if has_begun or rest <= max(room.available, claim.required):
            return claim
        reason = f"this release will not start unless the whole share, {format_size(share)}, is free"
        basis = f"{claim.basis}; {reason}" if claim.basis else reason
        return RemainingNeed(
            room, held, rest, rest, max(rest, claim.high), room.available, basis, share, is_share=True
        )

    @cached_property
    def knows_runtime(self) -> bool:
        """Whether the files show what loads them. Compiled and exported models need no torch."""
        formats = ("gguf",) if self.plan.loader.slots else ("safetensors", "pytorch")
        return self.load.model is not None and self.load.model.format in formats

    def certain_of(self, need: Need) -> int:
        """The part of one worker's need of the host that is certain enough to page on."""
        may_have_unseen_device = self.plan.loader.slots and self.plan.device_layers
        if self.knows_runtime and not may_have_unseen_device:
            return need.span.low - need.spare
        return need.weights + need.cache

    def on_host(self) -> Iterator[RemainingNeed]:
        """Host memory, going by the headers."""
        model, plan = self.load.model, self.plan
        if model is None:
            return
        on_device = uses_device(model, plan, self.machine)
        need, count = host_need(model, plan, on_device=on_device), plan.local_shards
        if need.shared and any(shows_copying(self.private(worker), need) for worker in self.holders):
            need = host_need(model, replace(plan, copies_weights=True), on_device=on_device)
        each, frontend = self.certain_of(need), plan.loader.frontend_bytes[0] * self.knows_runtime
        for room in self.machine.memory:
            held = sum(worker.rss for worker in self.members) if self.members else self.held(room)
            launched = sum(w.rss for w in self.members if w.launcher and w not in self.holders)
            met = held
            if count > 1 and self.members:  # One worker's excess does not load another's copy.
                parts = (each, *[each - need.shared] * (count - 1))
                met = sum(map(min, (worker.rss for worker in self.holders), parts)) + min(launched, frontend)
            fronts = max(frontend, launched if self.holders else 0)
            low, high = (size * count + fronts - held for size in need.span)
            basis = f"{count} workers, each: {need.basis}" if count > 1 else need.basis
            goal = each * count - need.shared * (count - 1) + frontend
            yield RemainingNeed(
                room, held, max(0, goal - met), low, high, room.available, basis, goal, need.bounded
            )

    def measured(self, up: Sequence[Worker]) -> Iterator[RemainingNeed]:
        """Host memory, going by `up`: the workers that have finished loading."""
        launch, count = self.load.launch, self.plan.workers
        if (
            not up
            or count < max(2, len(self.holders))
            or not launch.one_model
            or self.plan.loader.needs_device
        ):
            return
        sizes = [self.private(worker) for worker in self.holders]
        each = min(map(self.private, up))
        required = sum(max(0, each - size) for size in sizes) + each * (count - len(sizes))
        span = Span(each * count - sum(sizes), int(each * WORKER_SIZE_SPREAD_RATIO) * count - sum(sizes))
        basis = f"{count} workers of {format_size(each)} each, measured on {min(up, key=self.private).name}"
        for room in self.machine.memory:
            yield RemainingNeed(
                room, sum(sizes), required, *span, room.available, basis, each * count, measured=True
            )

    def measured_on_devices(self, up: Sequence[Worker]) -> Iterator[RemainingNeed]:
        """Likewise for a device that several workers are known to share."""
        plan, devices = self.plan, self.machine.devices
        if (
            not devices
            or plan.shards > 1
            or not self.load.launch.one_model
            or len(self.holders) > plan.workers
        ):
            return
        shares = [self.snapshot.shares.get(room.pool, {}) for room in devices]
        each = min((max(share.get(worker.name, 0) for share in shares) for worker in up), default=0)
        for room, count in placement(plan, devices).items() if each and plan.workers > 1 else ():
            held = self.held(room)
            low, high = each * count - held, int(each * WORKER_SIZE_SPREAD_RATIO) * count - held
            basis = f"{count} workers of {format_size(each)} each, as measured"
            yield RemainingNeed(
                room, held, max(0, low), low, high, room.available, basis, each * count, measured=True
            )

    def on_disks(self) -> Iterator[RemainingNeed]:
        rooms = {write.volume.pool: write.volume for write in self.load.writes if write.volume}
        for pool, room in rooms.items():
            writes = [write for write in self.load.writes if write.volume and write.volume.pool == pool]
            size = sum(write.size for write in writes)
            basis = "; ".join(str(write) for write in writes if write.size)
            goal = self.load.model.disk_bytes if self.load.model else 0
            yield RemainingNeed(
                room, goal * len(writes) - size, size, size, size, room.available, basis, goal
            )
