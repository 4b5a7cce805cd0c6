"""Follows each load: what it still demands, whether that fits, and which pools it fills on purpose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from headroom.alerts.catalogue.fit import WILL_NOT_FIT
from headroom.analysis.fit import cpu_fallback, sizes
from headroom.analysis.fit.kv_cache import KvCacheAnalysis
from headroom.analysis.fit.outstanding import LoadProgress, RemainingNeed
from headroom.analysis.fit.phase import ExpectedGrowth, LoadPhase
from headroom.analysis.fit.plan import Demand, Span, judge
from headroom.analysis.remedies.loads import load_remedies
from headroom.config.model import ModelConfig
from headroom.core.facts.models import MODELS_SOURCE, KvCache, Load
from headroom.core.findings import Finding
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import format_size

FIRST_LOOK_SECONDS = 5.0  # What turns up within this may have been there all along.


@dataclass(frozen=True, slots=True)
class LoadView:
    """One load, as the status page and the metrics show it."""

    name: str
    server: str | None
    model: str | None
    state: Literal["arriving", "loading", "settled"]
    weights_bytes: int | None  # Per device.
    demands: tuple[Demand, ...]  # What is still to come.
    problem: str | None
    weights_on_cpu_bytes: int | None = None  # Of a loaded model that was meant to be on the GPUs.


@dataclass(frozen=True, slots=True)
class FitView:
    loads: tuple[LoadView, ...] = ()
    kv_cache: KvCache | None = None

    def worst_demands(self) -> dict[PoolId, Demand]:
        demands = sorted(
            (d for load in self.loads for d in load.demands), key=lambda demand: demand.shortfall
        )
        return {demand.pool_id: demand for demand in demands}


@dataclass
class _LoadState:
    """What is remembered of one load between snapshots."""

    phase: LoadPhase
    expected_growth: dict[tuple[PoolId, bool], ExpectedGrowth] = field(default_factory=dict)
    pids: frozenset[int] = frozenset()
    short_devices: frozenset[PoolId] = frozenset()  # Those that it did not fit at the last snapshot.

    def pools_growing_as_expected(
        self, progress: LoadProgress, needs: Sequence[RemainingNeed]
    ) -> Iterator[PoolId]:
        now, pids = progress.snapshot.time, frozenset(worker.pid for worker in progress.holders)
        known, self.pids = {} if pids - self.pids else self.expected_growth, pids
        self.expected_growth = {}
        for claim in needs:
            key = claim.room.pool, claim.measured
            growth = known.get(key)
            growth = self.expected_growth[key] = (
                growth if growth and growth.goal == claim.goal else ExpectedGrowth(claim, now)
            )
            if growth.covers(claim, now):
                yield claim.room.pool


def _demand(claim: RemainingNeed) -> Demand:
    low = max(claim.low, claim.required) if claim.required else 0
    span = Span(low, max(low, claim.high))
    basis = printable(claim.basis)
    return judge(
        claim.room.pool,
        span,
        claim.usable,
        basis,
        bounded=claim.bounded,
        spare=low - claim.required,
    )


def _finding(progress: LoadProgress, claim: RemainingNeed) -> Finding:
    pool, more = claim.room.pool, " more" * (claim.held > 0)
    description = (
        f"{progress.load.path or progress.load.name} needs at least {format_size(claim.required)}{more} "
        f"of {pool}, which has {format_size(claim.usable)} available: "
        f"{format_size(claim.required - claim.usable)} short ({claim.basis})."
    )
    banks = [room for room in progress.machine.devices if room.pool.kind == "neuron"]
    if banks and claim.room in progress.machine.memory:
        free = format_size(sum(room.available for room in banks))
        description += f" This is host memory, not Neuron memory, of which {free} is free."
    advice = tuple(map(printable, load_remedies(progress, claim)))
    return Finding(WILL_NOT_FIT, printable(description), advice, pool, MODELS_SOURCE)


def _remaining_needs(progress: LoadProgress, phase: LoadPhase) -> list[RemainingNeed]:
    needs = [*progress.on_devices(), *progress.on_host()]
    if phase.proven:
        needs = [replace(claim, required=0, low=-1, high=-1) for claim in needs]
    up = phase.up(progress)
    return [*needs, *progress.measured(up), *progress.measured_on_devices(up), *progress.on_disks()]


def _view(progress: LoadProgress, phase: LoadPhase, needs: Sequence[RemainingNeed]) -> LoadView:
    load, model = progress.load, progress.load.model
    weights = None
    if model and not model.unknown:
        weights = sizes.weights(model, progress.plan, on_device=bool(progress.machine.devices)).expected
    return LoadView(
        name=load.name,
        server=progress.plan.server,
        model=load.path and printable(load.path),
        state="arriving" if model and model.missing_bytes else "loading" if phase.loading else "settled",
        weights_bytes=weights,
        demands=tuple(_demand(claim) for claim in needs if claim.required or claim.bounded),
        problem=load.problem and printable(load.problem),
        weights_on_cpu_bytes=None if phase.loading else cpu_fallback.weights_on_cpu(progress),
    )


def _one_per_pool(needs: Sequence[RemainingNeed], phase: LoadPhase) -> list[RemainingNeed]:
    """One claim per pool. Of two that both fail, the measured one has the better advice."""
    live = [
        claim if phase.loading or claim.room.pool.kind == "volume" else replace(claim, required=0, high=0)
        for claim in needs
    ]
    live.sort(
        key=lambda c: (c.required > c.usable, c.measured and c.required > c.usable, c.required, c.measured)
    )
    return list({claim.room.pool: claim for claim in live}.values())


class FitAnalysis:
    def __init__(self, config: ModelConfig) -> None:
        self._states: dict[str, _LoadState] = {}
        self._watching_since = float("inf")
        self._kv_cache = KvCacheAnalysis(config.kv_cache_full_ratio)

    def update(self, snapshot: Snapshot) -> tuple[FitView, list[Finding], frozenset[PoolId]]:
        """The view, the findings, and the pools whose growth is a load that will fit."""
        loads = snapshot.facts_of(Load)
        if MODELS_SOURCE in snapshot.sources and not snapshot.is_down(MODELS_SOURCE):
            self._watching_since = min(self._watching_since, snapshot.time)
        new = snapshot.time - self._watching_since > FIRST_LOOK_SECONDS
        if not snapshot.is_down(MODELS_SOURCE):
            self._states = {
                load.name: self._states.get(load.name) or _LoadState(LoadPhase(new)) for load in loads
            }
        cache, findings = self._kv_cache.update(snapshot)
        views = []
        will_fit: set[PoolId] = set()
        short: set[PoolId] = set()
        for load in loads:
            state = self._states[load.name]
            # Losing one device must not end the alert on another.
            still_readable = not state.short_devices.isdisjoint(snapshot.pools)
            progress = LoadProgress(load, snapshot, state.phase.baseline, skip_lost_devices=still_readable)
            if load.processes and not progress.members:
                continue  # They have exited since the source looked.
            state.phase.note_arrival(progress)
            state.phase.update(progress)
            needs = _remaining_needs(progress, state.phase)
            will_fit.update(state.pools_growing_as_expected(progress, needs))
            current = _one_per_pool(needs, state.phase)
            state.short_devices = frozenset(
                need.room.pool
                for need in current
                if need.required > need.usable and need.room in progress.machine.devices
            )
            views.append(_view(progress, state.phase, current))
            if on_cpu := views[-1].weights_on_cpu_bytes:
                findings.append(cpu_fallback.finding(progress, on_cpu))
            for claim in current:
                if claim.required > claim.usable and claim.room.pool not in short:
                    short.add(claim.room.pool)
                    findings.append(_finding(progress, claim))
        return FitView(tuple(views), cache), findings, frozenset(will_fit - short)
