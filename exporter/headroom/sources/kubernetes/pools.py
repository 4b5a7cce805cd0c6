"""Runs the node's pools to the kubelet's thresholds, and marks those that another headroom alerts on."""

from collections.abc import Sequence
from dataclasses import replace

from headroom.core.facts import Fact
from headroom.core.facts.kubernetes import EvictionThresholds, NodeDisks, PodLimits, WatchedBySidecar
from headroom.core.pools import ALL_PODS, HOST_MEMORY, WORKING_SET, EvictionSignal, Pool, PoolId
from headroom.core.reserve import with_reserve

# The kernel gives up active page cache as it needs to, so the kubelet's count sinks to a few per cent on a
# healthy node and stays there. It alerts only this near its threshold, or within the threshold's own size.
WORKING_SET_ALERT_RATIO = 0.01


def apply_kubelet_limits(pools: dict[PoolId, Pool], facts: Sequence[Fact]) -> None:
    """Change `pools` in place. Where no source knows of a kubelet, nothing changes."""
    thresholds = next((fact for fact in facts if isinstance(fact, EvictionThresholds)), None)
    if thresholds is None:
        return
    for pool_id, signals in _signals(facts).items():
        if pool := pools.get(pool_id):
            pools[pool_id] = _with_threshold(pool, signals, thresholds)
    if pool := pools.get(WORKING_SET):
        near = max(WORKING_SET_ALERT_RATIO * pool.capacity, pool.reserve or 0)
        # With little cache in the count, the pools of memory itself already say the same.
        is_cache = pool.parts.get("active_cache", 0) > near
        if not pool.alerted_by and not (pool.available < near and is_cache):
            pools[WORKING_SET] = replace(pool, alerted_by="another_pool")
    for fact in facts:
        if isinstance(fact, WatchedBySidecar) and fact.containers:
            _leave_to_sidecars(pools, fact, facts)


def _leave_to_sidecars(pools: dict[PoolId, Pool], watched: WatchedBySidecar, facts: Sequence[Fact]) -> None:
    pods = {container.pod_name for container in watched.containers}
    told = {fact.pod: fact.told_to_sidecar for fact in facts if isinstance(fact, PodLimits)}
    for key, pool in list(pools.items()):
        if not pool.container or (pod := pool.container.pod_name) not in pods:
            continue
        if pool.is_pod_limit and pod not in told:
            del pools[key]  # An ended pod's limits go a sample before their pools, which would then page.
        elif pool.container in watched.containers or pool.eviction in told.get(pod, ()):
            pools[key] = replace(pool, alerted_by="sidecar")
        elif pool.container in watched.sidecars and pool.id.kind == "cgroup":
            # The pod's limit squeezes it along with the server. Its kill is still the DaemonSet's to tell.
            pools[key] = replace(pool, alerted_by="another_pool")


def _signals(facts: Sequence[Fact]) -> dict[PoolId, list[EvictionSignal]]:
    signals: dict[PoolId, list[EvictionSignal]] = {
        pool: ["memory.available"] for pool in (HOST_MEMORY, ALL_PODS, WORKING_SET)
    }
    for disks in (fact for fact in facts if isinstance(fact, NodeDisks)):
        if disks.nodefs:
            signals[PoolId("volume", disks.nodefs)] = ["nodefs.available"]
            signals[PoolId("volume", disks.nodefs, "inodes")] = ["nodefs.inodesFree"]
        if disks.imagefs:
            signals.setdefault(PoolId("volume", disks.imagefs), []).append("imagefs.available")
            signals.setdefault(PoolId("volume", disks.imagefs, "inodes"), []).append("imagefs.inodesFree")
    return signals


def _with_threshold(pool: Pool, signals: list[EvictionSignal], thresholds: EvictionThresholds) -> Pool:
    """One disk may be both nodefs and imagefs, and then the larger threshold is reached first."""
    signal = max(signals, key=lambda each: thresholds.of(each, pool.capacity))
    if pool.reserve is None:  # Otherwise it was set for this pool by name.
        pool = with_reserve(pool, thresholds.of(signal, pool.capacity))
    return replace(
        pool,
        eviction=signal if pool.reserve else None,
        info={**pool.info, "eviction": signal} if pool.reserve else pool.info,
        alerted_by="daemonset" if thresholds.left_to_daemonset else None,
    )
