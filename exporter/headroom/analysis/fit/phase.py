"""Whether a server is loading. An estimate must never page about one that has already loaded."""

from dataclasses import dataclass, field

from headroom.analysis.fit import sizes
from headroom.analysis.fit.demands import host_need, uses_device
from headroom.analysis.fit.outstanding import WORKER_SIZE_SPREAD_RATIO, LoadProgress, RemainingNeed
from headroom.core.pools import PoolId
from headroom.core.units import MIB, MINUTE
from headroom.core.workers import Worker

WORKER_LOADED_AFTER_SECONDS = 0.9  # A worker that has been level for this long has loaded.
LOADED_AFTER_SECONDS = 30.0  # And a server, if it holds enough to be the model.
IDLE_AFTER_SECONDS = 10 * MINUTE  # One that holds next to nothing for this long is not about to load.
NEED_MET_AFTER_SECONDS = 2.0
NOT_LOADING_AFTER_SECONDS = 5.0  # A load that is out of sight would have grown by then.
LEAST_WEIGHTS_SHARE = 1 / 8  # 32 bits quantized to 4.
SURELY_LOADED_BYTES = 256 * MIB
SERVING_AFTER_REGROWTHS = 5  # A worker that has seemed loaded this often, and grown again, is at work.


@dataclass(slots=True)
class GrowthTimer:
    """When an amount last grew by more than noise."""

    mark: int
    grew_at: float
    grew: bool = False
    regrowths: int = 0  # Of a worker: the times that it grew after it had seemed loaded.

    def update(self, amount: int, now: float) -> bool:
        if grown := amount > self.mark + max(MIB, self.mark // 200):
            self.mark, self.grew_at, self.grew = amount, now, True
        self.mark = min(self.mark, amount)
        return grown


def _holds_the_model(progress: LoadProgress) -> bool:
    model, machine = progress.load.model, progress.machine
    if model is None:
        return True
    weights = (
        sizes.weights(model, progress.plan, on_device=bool(machine.devices)).span.low * progress.plan.shards
    )
    on_devices = sum(map(progress.held, machine.devices))
    if progress.members:
        has_frontend = any(progress.plan.loader.frontend_bytes)
        in_memory = sum(worker.rss for worker in (progress.holders if has_frontend else progress.members))
        return (
            max(on_devices, in_memory if not progress.plan.loader.needs_device else 0)
            >= weights * LEAST_WEIGHTS_SHARE
        )
    # With no process in sight, the host's use is mostly other things.
    return on_devices >= weights * LEAST_WEIGHTS_SHARE or (
        not machine.devices and any(progress.held(room) >= weights / 2 for room in machine.memory)
    )


def _least_loaded_rss(progress: LoadProgress) -> int:
    """A runtime and the weights in half their bits. A worker that has only imported torch holds less."""
    model, plan = progress.load.model, progress.plan
    if model is None:
        return 0
    need = host_need(model, plan, on_device=uses_device(model, plan, progress.machine))
    return need.span.low - need.weights // 2


def _too_little_in_use_to_be_the_model(progress: LoadProgress) -> bool:
    model, machine = progress.load.model, progress.machine
    in_use = sum(map(progress.held, machine.devices or machine.memory))
    return model is not None and in_use < model.stored_bytes * LEAST_WEIGHTS_SHARE / 2


@dataclass
class LoadPhase:
    """Decides whether one server is still loading its model, from how its memory has grown."""

    new: bool  # It turned up while headroom was watching.
    loading: bool = False
    proven: bool = False  # The server has loaded this model, whatever the headers say it takes.
    baseline: dict[PoolId, int] = field(default_factory=dict)
    _had_model: bool = False
    _model_bytes: int | None = None
    _growth: GrowthTimer | None = None
    _workers: dict[int, GrowthTimer] = field(default_factory=dict)
    _rested: set[int] = field(default_factory=set)  # The workers that have been idle since they last grew.

    def note_arrival(self, progress: LoadProgress) -> None:
        """Record each pool's use as a baseline while the model cannot yet be part of it."""
        model = progress.load.model
        whole = model is not None and not model.missing_bytes
        if whole:
            first_sight = self._growth is None and not progress.members
            before_loading = first_sight and (self.new or _too_little_in_use_to_be_the_model(progress))
        else:
            before_loading = not self._had_model and (model is not None or not progress.members)
        self._had_model |= whole
        if before_loading or (whole and self._is_others_memory(progress)):
            pools = progress.snapshot.pools.values()
            self.baseline.update({pool.id: pool.used - pool.parts.get("reserved", 0) for pool in pools})

    def _is_others_memory(self, progress: LoadProgress) -> bool:
        """With no server in sight, use that is too small to be the model and does not grow is not its."""
        if self.baseline or progress.members or self._growth is None or _holds_the_model(progress):
            return False
        return progress.snapshot.time - self._growth.grew_at >= NOT_LOADING_AFTER_SECONDS

    def update(self, progress: LoadProgress) -> None:
        load, now = progress.load, progress.snapshot.time
        before, holders = self._workers, progress.holders
        self._workers = {w.pid: before.get(w.pid) or GrowthTimer(progress.private(w), now) for w in holders}
        self._rested &= self._workers.keys()
        for worker in holders:
            timer = self._workers[worker.pid]
            seemed_loaded = worker.pid in self._rested and now - timer.grew_at >= WORKER_LOADED_AFTER_SECONDS
            if timer.update(progress.private(worker), now):
                timer.regrowths += seemed_loaded
                self._rested.discard(worker.pid)
            elif not load.processes[worker.pid].busy:
                self._rested.add(worker.pid)

        held = sum(map(progress.held, progress.machine.devices)) + sum(w.rss for w in progress.members)
        if not progress.members and not progress.machine.devices:
            held = sum(map(progress.held, progress.machine.memory))
        holds = _holds_the_model(progress)
        model_bytes = load.model.stored_bytes if load.model else None
        if self._growth is None:
            self._growth = GrowthTimer(held, now)
            young = not load.processes or any(process.young for process in load.processes.values())
            self.loading = young and (self.new or not holds or 0 < len(holders) < progress.plan.workers)
        else:
            arrived = model_bytes is not None and model_bytes != self._model_bytes
            joined = bool(self._workers.keys() - before.keys())
            if not holds or (joined and not self._workers.keys() & before.keys()):
                self.proven = False
            grown = self._growth.update(held, now)
            if joined or (not self.proven and (grown or (arrived and not (holds and self._model_bytes)))):
                self.loading, self._growth.grew_at = True, now
        self._model_bytes = model_bytes

        level = now - self._growth.grew_at
        if holds and level >= LOADED_AFTER_SECONDS:
            self.loading, self.proven = False, load.model is not None
        elif (
            progress.members and level >= IDLE_AFTER_SECONDS and not (load.model and load.model.missing_bytes)
        ):
            self.loading = False

    def up(self, progress: LoadProgress) -> list[Worker]:
        """The workers that have loaded. One that is far smaller than the rest has not begun."""
        if all(timer.regrowths >= SERVING_AFTER_REGROWTHS for timer in self._workers.values()):
            return []  # None is still to load, so the size of one says nothing of the others.
        now, largest = progress.snapshot.time, max(map(progress.private, progress.holders), default=0)
        least_rss = _least_loaded_rss(progress)
        return [
            worker
            for worker in progress.holders
            if now - self._workers[worker.pid].grew_at >= WORKER_LOADED_AFTER_SECONDS
            if worker.pid in self._rested
            if progress.private(worker) >= min(largest // 3, SURELY_LOADED_BYTES)
            if worker.rss >= least_rss
            or (not progress.knows_runtime and progress.private(worker) * WORKER_SIZE_SPREAD_RATIO >= largest)
        ]


class ExpectedGrowth:
    """Keeps a pool's trend alerts quiet while a load that fits stays within its estimate.

    It ends for good once the load has taken what it needed, so that a later leak still alerts.
    """

    def __init__(self, claim: RemainingNeed, now: float) -> None:
        self.goal = claim.goal
        self._others = self._used_by_others(claim)
        margin = claim.room.available - max(claim.low, 0)
        self._tolerance = max(min(margin // 2, claim.room.capacity // 10), claim.room.capacity // 100)
        self._growth = GrowthTimer(claim.held, now)
        self._ended = not (claim.required or claim.reserving or (claim.low > 0 and not claim.measured))
        self._was_reserving = False

    @staticmethod
    def _used_by_others(claim: RemainingNeed) -> int:
        return claim.room.capacity - claim.room.available - claim.held

    def covers(self, claim: RemainingNeed, now: float) -> bool:
        self._growth.update(claim.held, now)
        self._was_reserving |= claim.reserving
        # Weights that only pass through the host have no moment at which they are all there.
        patience = NEED_MET_AFTER_SECONDS if claim.goal or self._was_reserving else LOADED_AFTER_SECONDS
        if not claim.required and not claim.reserving and now - self._growth.grew_at >= patience:
            self._ended = True
        if self._ended or claim.required > claim.usable:
            return False
        if self._used_by_others(claim) - self._others > self._tolerance:
            return False
        if self._was_reserving:  # The server sizes its cache to what is there.
            return True
        if claim.room.pool.kind == "volume":
            return True
        return claim.bounded and any(0 <= rest <= claim.usable for rest in (claim.low, claim.high))
