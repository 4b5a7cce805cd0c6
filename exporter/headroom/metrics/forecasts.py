"""Each pool's peak and forecast, as Prometheus metrics."""

from collections.abc import Collection, Iterator, Mapping

from headroom.analysis.forecast import Outlook
from headroom.core.pools import COUNTED_KINDS, PoolId
from headroom.metrics.families import Family, gauge, pool_labels

# An `Outlook` field, its metric for bytes, its metric for inodes, and what it is.
_GAUGES = (
    ("peak_used", "peak_used_bytes", "peak_used_inodes", "The most used in the last one to two minutes."),
    (
        "least_available",
        "least_available_bytes",
        "least_available_inodes",
        "What is available, with a dip under the floor held for a minute.",
    ),
    ("floor", "floor_bytes", "floor_inodes", "With less available, the pool is as good as exhausted."),
    (
        "seconds_left",
        "time_to_exhaustion_seconds",
        "inode_time_to_exhaustion_seconds",
        "Time until the pool runs out, from headroom's own sampling. Absent when none is foreseen.",
    ),
    (
        "seconds_left_low",
        "time_to_exhaustion_low_seconds",
        "inode_time_to_exhaustion_low_seconds",
        "Time left at the fastest pace seen in the trend.",
    ),
    (
        "seconds_left_high",
        "time_to_exhaustion_high_seconds",
        "inode_time_to_exhaustion_high_seconds",
        "Time left at the slowest pace seen in the trend.",
    ),
    (
        "horizon",
        "forecast_horizon_seconds",
        "inode_forecast_horizon_seconds",
        "With less time left than this, exhaustion is close and credible.",
    ),
    ("trend_seconds", "trend_seconds", "inode_trend_seconds", "How long the pool has been seen filling."),
    ("burst_available_ratio", "burst_available_ratio", None, "The share that the worst recent burst left."),
    ("burst_scatter_ratio", "burst_scatter_ratio", None, "The share more that a mild burst leaves."),
    (
        "next_step",
        "next_step_bytes",
        None,
        "What a staircase's next step may take. Absent while it would fit.",
    ),
    (
        "page_held_seconds",
        "page_held_seconds",
        "inode_page_held_seconds",
        "How long a page has been kept for the scrape since its fill stopped or the room came back.",
    ),
)


def families(outlooks: Mapping[PoolId, Outlook], will_fit: Collection[PoolId] = ()) -> Iterator[Family]:
    judged = {pool: outlook.excused() if pool in will_fit else outlook for pool, outlook in outlooks.items()}
    for field, for_bytes, for_inodes, description in _GAUGES:
        for name, units in _names(for_bytes, for_inodes):
            values = ((pool, getattr(o, field)) for pool, o in judged.items() if pool.unit in units)
            yield gauge(name, description, ((pool_labels(p), v) for p, v in values if v is not None))


def _names(for_bytes: str, for_inodes: str | None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each metric, with the units of its pools. Counted kinds differ by label, so they share times."""
    is_amount = for_bytes.endswith("_bytes")
    yield for_bytes, ("bytes",) if is_amount else ("bytes", *COUNTED_KINDS)
    if for_inodes:
        yield for_inodes, ("inodes",)
        for unit in COUNTED_KINDS if is_amount else ():
            yield for_bytes.removesuffix("bytes") + unit, (unit,)
