"""Replays one file or one query from end to end. The command and the Python API both call this."""

import os
from collections.abc import Callable
from contextlib import closing
from datetime import tzinfo
from functools import partial
from zoneinfo import ZoneInfo

from headroom.alerts.muting import Muting
from headroom.config.thresholds import Thresholds
from headroom.core.units import parse_size
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.outcome import Outcome, replay_series
from headroom.tools.replay.prometheus import Prometheus, QueryInput
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.reserves import Reserves
from headroom.tools.replay.series import join_series


def parse_capacity(text: str) -> int:
    if not (size := parse_size(text)):
        raise ValueError("a capacity must be more than 0")
    return size


def parse_zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write it like Europe/Berlin") from None


def prometheus_at(url: str) -> Prometheus:
    return Prometheus(url, os.environ.get("HEADROOM_PROMETHEUS_TOKEN"))


def replay_input(
    source: FileInput | QueryInput,
    options: ReadOptions,
    thresholds: Thresholds,
    notes: list[str],
    show_progress: Callable[[str, float], None] = lambda doing, share: None,
    muting: Muting | None = None,
    reserves: Reserves | None = None,
) -> list[Outcome]:
    """The outcome of each series. What was skipped or guessed is added to `notes`, even if reading fails."""
    with closing(Recording()) as recording:
        try:
            source.read(recording, partial(show_progress, f"reading {source.name}"))
            joined = join_series(recording, options)
            if reserves:
                joined = [reserves.apply(one, options.kind, recording.notes) for one in joined]

            def advance(index: int, share: float) -> None:
                show_progress(f"replaying {source.name}", (index + share) / len(joined))

            return [
                replay_series(one, thresholds, partial(advance, i), muting) for i, one in enumerate(joined)
            ]
        finally:
            notes += dict.fromkeys(recording.notes)
