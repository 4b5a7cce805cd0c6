"""Why each memory pool has grown, from the loads under way and from what processes report."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from headroom.analysis.fit.tracker import FitView
from headroom.analysis.growth.diagnosis import Growth
from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import format_size

if TYPE_CHECKING:
    from headroom.analysis.growth.processes import ProcessGrowth

KEEP_SECONDS = 20.0  # A killed worker takes its growth with it before the kill is explained.

History = Callable[[PoolId, float], list[tuple[float, int]]]


class GrowthAnalysis:
    def __init__(self) -> None:
        self._processes: ProcessGrowth | None = None
        self._recent: dict[PoolId, tuple[float, Growth]] = {}

    def update(self, snapshot: Snapshot, fit: FitView, history: History) -> Mapping[PoolId, Growth]:
        """`history` gives a pool's (time, used) since a time."""
        facts, found = snapshot.facts_of(WorkerMemory), dict(_loads(fit))
        if facts and self._processes is None:
            from headroom.analysis.growth import processes  # Only the middleware's users need it.

            self._processes = processes.ProcessGrowth()
        if self._processes:
            # A server that is still loading may have grown long before, and for another reason.
            for pool, growth in self._processes.update(snapshot, facts, history).items():
                if pool not in found or growth.rules_out_a_load:
                    found[pool] = growth
        if found or self._recent:
            kept = {
                pool: each for pool, each in self._recent.items() if snapshot.time - each[0] < KEEP_SECONDS
            }
            self._recent = kept | {pool: (snapshot.time, growth) for pool, growth in found.items()}
        return found

    def recent(self) -> Mapping[PoolId, Growth]:
        """Also what held until a moment ago, for a failure's report."""
        return {pool: growth for pool, (_, growth) in self._recent.items()}


def _loads(fit: FitView) -> Iterator[tuple[PoolId, Growth]]:
    """Only while a known model surely needs more: growth past its estimate is something else."""
    for load in fit.loads:
        if load.state == "loading" and load.weights_bytes:
            for demand in load.demands:
                if demand.low_bytes > 0 and demand.kind != "volume":
                    evidence = f"{printable(load.name)} needs at least {format_size(demand.low_bytes)} more."
                    yield demand.pool_id, Growth("load", "A model is loading.", evidence, ())
