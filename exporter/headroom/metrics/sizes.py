"""What `headroom size` would advise for each pool, as Prometheus metrics."""

from collections.abc import Iterator, Sequence

from headroom.analysis.sizing.advice import PoolSize
from headroom.core.pods import pod_labels
from headroom.metrics.families import Family, gauge

# A `PoolSize` field, its metric, and what it is.
_GAUGES = (
    ("limit_bytes", "suggested_limit_bytes", "The size that the pool needs, from up to 14 days of peaks."),
    ("request_bytes", "suggested_request_bytes", "The memory to request, from the same peaks."),
    ("max_workers", "suggested_max_workers", "The most workers that the pool allows at its present size."),
)


def families(sizes: Sequence[PoolSize]) -> Iterator[Family]:
    labelled = [({"kind": size.kind, "pool": size.pool, **pod_labels(size.pool)}, size) for size in sizes]
    for field, name, description in _GAUGES:
        values = ((labels, getattr(size, field)) for labels, size in labelled)
        yield gauge(name, description, ((labels, value) for labels, value in values if value is not None))
