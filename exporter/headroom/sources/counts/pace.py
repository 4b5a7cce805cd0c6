"""Which counted pools to report, and how often to read them."""

from collections.abc import Iterable, Mapping

from headroom.core.pools import Pool, PoolId

CALM_PERIOD_SECONDS = 5.0
BUSY_PERIOD_SECONDS = 1.0
FILLING_RATIO = 0.25  # From this share used, a pool is worth a closer look.
FAST_RISE_RATIO = 0.02  # Of what is left, since the last reading.
INCUMBENT_RATIO = 0.1  # A pool is displaced only by one this much fuller, so that series do not churn.


def is_filling(pool: Pool) -> bool:
    return pool.available <= (1 - FILLING_RATIO) * pool.capacity


def fullest(pools: Iterable[Pool], before: Mapping[PoolId, Pool], most: int) -> dict[PoolId, Pool]:
    """At most `most` of the pools, preferring those reported `before`."""

    def room(pool: Pool) -> float:
        return pool.available / max(pool.capacity, 1) - INCUMBENT_RATIO * (pool.id in before)

    return {pool.id: pool for pool in sorted(pools, key=room)[:most]}


def period_for(pools: Mapping[PoolId, Pool], before: Mapping[PoolId, Pool]) -> float:
    for pool in pools.values():
        rise = before.get(pool.id, pool).available - pool.available
        if is_filling(pool) or rise > FAST_RISE_RATIO * pool.available:
            return BUSY_PERIOD_SECONDS
    return CALM_PERIOD_SECONDS
