"""Sizes each series of a recording, read as `headroom replay` reads it."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing

from headroom.analysis.sizing.advice import Observed, PoolSize, size_pool, use_of
from headroom.analysis.sizing.peaks import Peaks
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.series import NO_CAPACITY, Series, join_series

COARSE_SECONDS = 5.0
BETWEEN_SAMPLES = "Its samples are {:.0f} s apart, and a peak between them is not seen."
NOT_BYTES = "Its values are not bytes, so these figures are in its own unit; give --unit or --capacity."


def size_file(
    name: str, options: ReadOptions, notes: list[str], advance: Callable[[float], None]
) -> list[PoolSize]:
    """What was skipped or guessed is added to `notes`, even if reading fails."""
    with closing(Recording()) as recording:
        try:
            FileInput(name, options).read(recording, advance)
            observed = map(_observe, join_series(recording, options, needs_capacity=False))
            return [size_pool(seen) for seen in observed if seen]
        finally:
            notes += dict.fromkeys(recording.notes)


def _observe(series: Series) -> Observed | None:
    capacity, was_full = 0, False

    def usage() -> Iterator[tuple[float, int]]:
        nonlocal capacity, was_full
        for time, used, available, latest in series.samples:
            # Running out under a smaller limit says nothing of this one.
            was_full = available <= 0 or (was_full and latest <= capacity)
            capacity = latest
            yield time, math.ceil(round(used / series.scale, 3))

    peaks = Peaks.of(usage(), series.start, series.end)
    if not peaks.amounts:
        return None
    interval = (series.end - series.start) / max(series.count - 1, 1)
    remarks = [BETWEEN_SAMPLES.format(interval)] if interval > COARSE_SECONDS else []
    return Observed(
        series.kind,
        series.name,
        "shared_memory" if "/dev/shm" in series.name else use_of(series.kind, ""),
        peaks,
        None if capacity == NO_CAPACITY else round(capacity / series.scale),
        was_killed=was_full,
        remark=" ".join(remarks if series.in_bytes else [*remarks, NOT_BYTES]),
        in_bytes=series.in_bytes,
    )
