"""The result of replaying one series: its alerts, and its usage downsampled for a plot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from headroom.alerts.muting import Muting
from headroom.config.thresholds import Thresholds
from headroom.core.pools import PoolId
from headroom.tools.replay.player import Firing, Sample, replay
from headroom.tools.replay.series import Series

SLICES = 800  # One for each pixel of the picture.
_SAMPLES_PER_PROGRESS_UPDATE = 4096


@dataclass(slots=True)
class Slice:
    """A stretch of time, by its extremes, so that no spike is lost from a plot."""

    start: float
    end: float
    low: int
    high: int
    limit: int  # The usage at which nothing is available.


@dataclass(frozen=True, slots=True)
class Outcome:
    series: Series
    slices: list[Slice]
    firings: list[Firing]
    seconds_left: float | None


def replay_series(
    series: Series, thresholds: Thresholds, advance: Callable[[float], None], muting: Muting | None = None
) -> Outcome:
    """Replay `series`, telling `advance` the share that is done."""
    slices: list[Slice] = []
    firings, outlook = replay(
        PoolId(series.kind, series.name), _sliced(series, slices, advance), thresholds, muting
    )
    return Outcome(series, slices, firings, outlook.seconds_left if outlook else None)


def _sliced(series: Series, slices: list[Slice], advance: Callable[[float], None]) -> Iterator[Sample]:
    width = (series.end - series.start) / SLICES
    for count, sample in enumerate(series.samples):
        time, used, available, capacity = sample
        if not slices or time - slices[-1].start >= width:
            slices.append(Slice(time, time, used, used, max(min(used + available, capacity), 1)))
        else:
            current = slices[-1]
            current.end = time
            if used > current.high:
                current.high = used
            elif used < current.low:
                current.low = used
        if count % _SAMPLES_PER_PROGRESS_UPDATE == 0:
            advance(count / series.count)
        yield sample
