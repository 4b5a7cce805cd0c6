"""The axes, labels and captions that a replay's terminal chart and its SVG share."""

import math
from collections.abc import Iterator
from datetime import datetime, timezone, tzinfo
from itertools import pairwise

from headroom.core.units import DAY, HOUR, MINUTE, format_duration, format_size
from headroom.tools.replay.outcome import Outcome, Slice
from headroom.tools.replay.player import Firing

_EPOCH_TIMES_FROM = 6e8  # 1989. Anything less counts from the start of a recording.
_TICK_STEPS = [n * unit for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 30)]
_TICK_STEPS += [n * HOUR for n in (1, 2, 3, 6, 12)] + [n * DAY for n in (1, 2, 7, 14, 28, 91, 364)]


class ReplayLayout:
    """Scales and formats one replayed series for a chart. `top` is the top of the vertical axis."""

    def __init__(self, outcome: Outcome, zone: tzinfo | None) -> None:
        self._outcome = outcome
        self._series = outcome.series
        self._zone = zone or timezone.utc
        self._dated = self._series.start >= _EPOCH_TIMES_FROM
        self._largest = max(piece.limit for piece in outcome.slices)
        self.top = max(self._largest, *(piece.high for piece in outcome.slices))

    def amount(self, amount: float) -> str:
        """A label for the vertical axis: a size, or a percentage if the series is not in bytes."""
        return format_size(amount) if self._series.in_bytes else f"{amount / self._largest:.0%}"

    def moment(self, time: float) -> str:
        """A time as a date or, if the series has no dates, as the time elapsed."""
        if self._dated:
            return f"{datetime.fromtimestamp(time, self._zone):%Y-%m-%d %H:%M:%S}"
        days, rest = divmod(round(abs(time)), DAY)
        clock = f"{rest // HOUR}:{rest // MINUTE % 60:02}:{rest % 60:02}"
        return ("-" if time < 0 else "") + (f"{days}d {clock}" if days else clock)

    def extent(self) -> str:
        """The caption that gives the number of samples and the time that they span."""
        series = self._series
        zone = f" {datetime.fromtimestamp(series.start, self._zone):%Z}" if self._dated else ""
        return (
            f"{series.count:,} sample{'s' * (series.count != 1)} over "
            f"{format_duration(series.end - series.start)}, from {self.moment(series.start)}{zone}"
        )

    def ticks(self, most: int) -> Iterator[tuple[float, str]]:
        """Round times, as shares of the way across, with their labels."""
        start, length = self._series.start, self._series.end - self._series.start
        step = next((step for step in _TICK_STEPS if length / step <= most), length / most)
        offset = datetime.fromtimestamp(start, self._zone).utcoffset() if self._dated else None
        shift = offset.total_seconds() if offset else 0
        time = math.ceil((start + shift) / step) * step - shift
        while length and time <= start + length:
            yield (time - start) / length, self._tick_label(time, step)
            time += step

    def _tick_label(self, time: float, step: float) -> str:
        if not self._dated:
            name, unit = next(u for u in (("d", DAY), ("h", HOUR), ("min", MINUTE), ("s", 1)) if step >= u[1])
            return f"{time / unit:.0f} {name}"
        date = datetime.fromtimestamp(time, self._zone)
        if step >= 91 * DAY:
            return f"{date:%b %Y}"
        if step >= DAY or (step >= MINUTE and date.hour == date.minute == 0):
            return f"{date:%b} {date.day}"
        return f"{date:%H:%M}" if step >= MINUTE else f"{date:%H:%M:%S}"

    def share_across(self, time: float | None) -> float:
        """A time's position on the horizontal axis, from 0 to 1. None (still firing) is 1."""
        series = self._series
        return 1.0 if time is None else (time - series.start) / (series.end - series.start or 1)

    def stretches(self) -> Iterator[list[Slice]]:
        """Runs of slices, broken where samples are missing."""
        slices = self._outcome.slices
        pauses = [after.start - before.end for before, after in pairwise(slices)]
        usual = sorted(pauses)[len(pauses) // 2] if pauses else 0
        longest = max(5 * usual, (self._series.end - self._series.start) / 100)
        first = 0
        for index, pause in enumerate(pauses, 1):
            if pause > longest:
                yield slices[first:index]
                first = index
        yield slices[first:]

    def firing(self, firing: Firing) -> str:
        """A sentence on when an alert fired, what it forecast and how it ended."""
        parts = [f"Fired at {firing.pool.full_percent}% full"]
        if firing.seconds_left:
            parts[0] += f", foreseeing {format_duration(firing.seconds_left)} left"
        if firing.ran_out is not None and firing.ran_out > firing.start:
            parts.append(f"it ran out {format_duration(firing.ran_out - firing.start)} later")
        ended = firing.end is not None and f"resolved after {format_duration(firing.end - firing.start)}"
        return "; ".join([*parts, ended or "still firing"]) + "."

    def verdict(self) -> str:
        """The closing summary: how many alerts fired, and the time left at the last sample."""
        firings, left = self._outcome.firings, self._outcome.seconds_left
        pages = sum(firing.alert.severity == "critical" for firing in firings)
        counts = [(pages, "page"), (len(firings) - pages, "warning")]
        fired = " and ".join(f"{count:,} {noun}{'s' * (count != 1)}" for count, noun in counts if count)
        if left is None:
            ahead = "no exhaustion is foreseen"
        else:
            ahead = f"about {format_duration(left)} left" if left else "nothing is left"
        return f"{fired or 'Nothing would have fired'}. At the last sample, {ahead}."
