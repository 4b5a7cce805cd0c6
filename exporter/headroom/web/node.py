"""What the DaemonSet tells its node's sidecars: the kubelet's thresholds, and whether it alerts on them."""

from http import HTTPStatus

import msgspec

from headroom.analysis.report import Report
from headroom.core.facts.kubernetes import EvictionThresholds, NodeDisks
from headroom.core.facts.memory import ContainerMemory
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.web.server import Response, plain


def node_answer(report: Report, node: str | None, is_heard: bool) -> Response:
    """`is_heard` says that it is sampling, and that its alerts reach a receiver or a scrape."""
    snapshot = report.snapshot
    thresholds = snapshot.facts_of(EvictionThresholds)
    if not thresholds or not snapshot.facts_of(ContainerMemory):
        return plain(HTTPStatus.NOT_FOUND, "This headroom does not watch a node.")
    disks = [name for fact in snapshot.facts_of(NodeDisks) for name in (fact.nodefs, fact.imagefs)]
    sees_disks = bool(disks) and all(PoolId("volume", name or "") in snapshot.pools for name in disks)
    answer = {
        "node": node,
        "alerting": is_heard and sees_disks and HOST_MEMORY in snapshot.pools,
        "thresholds": thresholds[0].by_signal,
    }
    return Response(msgspec.json.encode(answer), content_type="application/json")
