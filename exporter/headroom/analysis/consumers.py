"""Who is consuming a pool: the worker that is growing, or the directory being written."""

from collections.abc import Mapping
from typing import NamedTuple

from headroom.analysis.forecast import Outlook
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import DAY, HOUR, MINUTE, format_amount, format_duration, format_size

PERIODS = (10, 2 * MINUTE, HOUR // 2, DAY // 4, 3 * DAY)  # Shares are kept from one to two of each ago.
CULPRIT_SHARE = 0.2  # A worker that explains less of the pool's growth is not blamed for it.

_Shares = Mapping[PoolId, Mapping[str, int]]


class Consumer(NamedTuple):
    sentence: str
    worker: str | None = None  # Only if it is the one growing.
    directory: str | None = None


class Consumers:
    """Remembers workers' shares at several ages, to tell which of them has grown with a pool."""

    def __init__(self) -> None:
        self._marks: dict[float, list[tuple[float, _Shares]]] = {period: [] for period in PERIODS}

    def update(self, snapshot: Snapshot) -> None:
        if not snapshot.shares:
            return
        for period, marks in self._marks.items():
            if not marks or snapshot.time - marks[-1][0] >= period:
                marks[:] = [*marks[-1:], (snapshot.time, snapshot.shares)]

    def of(self, pool: PoolId, outlook: Outlook, snapshot: Snapshot) -> Consumer | None:
        if writes := snapshot.writes_to(pool):
            grown = format_amount(writes.grown, pool.unit)
            by = f" by {writes.writer}" if writes.writer else ""
            sentence = f"{printable(writes.directory)} is being written{by}: at least {grown} lately."
            return Consumer(sentence, directory=writes.directory)
        shares = snapshot.shares.get(pool)
        if not shares:
            return None
        if growing := self._growing(pool, outlook, snapshot):
            return growing
        largest = max(shares, key=shares.__getitem__)
        return Consumer(f"The largest worker is {printable(largest)}, with {format_size(shares[largest])}.")

    def _growing(self, pool: PoolId, outlook: Outlook, snapshot: Snapshot) -> Consumer | None:
        now, shares = snapshot.time, snapshot.shares[pool]
        marks = [mark for marks in self._marks.values() for mark in marks if mark[0] < now]
        if not (marks and outlook.rate and (lasted := outlook.trend_seconds)):
            return None
        then, earlier = min(marks, key=lambda mark: max((now - mark[0]) / lasted, lasted / (now - mark[0])))
        before = earlier.get(pool, {})
        growth = {name: size - before.get(name, 0) for name, size in shares.items()}
        name = max(growth, key=growth.__getitem__)
        if growth[name] < CULPRIT_SHARE * outlook.rate * min(now - then, lasted):
            return None
        return Consumer(
            f"Worker {printable(name)} has grown by {format_size(growth[name])} "
            f"in {format_duration(now - then)}, to {format_size(shares[name])}.",
            worker=name,
        )
