"""Why pools grew, as a Prometheus metric."""

from collections.abc import Iterator, Mapping

from headroom.analysis.growth.diagnosis import Growth
from headroom.core.pools import PoolId
from headroom.metrics.families import Family, gauge, pool_labels


def families(growth: Mapping[PoolId, Growth]) -> Iterator[Family]:
    yield gauge(
        "growth_info",
        "1 for a memory pool that grew, by reason: leak, fragmentation, cache, load, traffic or unknown.",
        (
            (pool_labels(pool) | {"reason": each.cause, "endpoint": each.endpoint or ""}, 1)
            for pool, each in growth.items()
        ),
    )
