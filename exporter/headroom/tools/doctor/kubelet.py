"""Which of the kubelet's limits headroom knows, in a pod or on a node."""

from collections.abc import Iterator

from headroom.analysis.remedies.evictions import describe_limit
from headroom.core.check_result import Result
from headroom.core.facts.kubernetes import EvictionThresholds, NodeDisks
from headroom.core.pools import ALL_PODS, WORKING_SET
from headroom.tools.doctor.result import Inspection


def check_kubelet(view: Inspection) -> Iterator[Result]:
    snapshot = view.snapshot
    if not snapshot.facts_of(EvictionThresholds):
        if view.place == "sidecar":
            fix = "set HEADROOM_POD_ENABLED=true, as the sidecar component does"
            yield Result("note", "time left runs to a full disk, though the kubelet evicts sooner", fix)
        return
    for pool in snapshot.pools.values():
        if pool.eviction and pool.id not in (ALL_PODS, WORKING_SET):
            yield Result("ok", f"{pool.id} runs to {describe_limit(pool)}")
    if any(disks.nodefs is None for disks in snapshot.facts_of(NodeDisks)):
        yield Result(
            "gap", "the kubelet's disk cannot be seen", "mount an emptyDir, and keep volumes.discover on"
        )
    for error in view.errors("kubelet", "pod:"):
        yield Result("gap", error, "give the sidecar the server's user and group")
    for note in view.notes("kubelet", "pod:"):
        yield Result("note", note)
