"""The dashboard panel that shows each alert. The dashboards' generator gives those panels these IDs."""

from typing import NamedTuple

from headroom.alerts.catalogue import ALERTS_WITH_POOLS, fit, requests, worker_memory
from headroom.core.findings import Alert

FLEET_UID, INSTANCE_UID = "headroom-fleet", "headroom-instance"


class LinkedPanel(NamedTuple):
    id: int  # Links in messages outlive a release, so it never changes.
    title: str


FIRING = LinkedPanel(101, "Firing alerts")
POOLS_IN_TROUBLE = LinkedPanel(102, "Pools in trouble")
REQUEST_LIMITS = LinkedPanel(103, "Largest request and its limit")
KV_CACHE = LinkedPanel(104, "KV cache used")
TORCH_ALLOCATOR = LinkedPanel(105, "PyTorch's allocator")
NOT_REPORTING = LinkedPanel(106, "Instances not reporting")

# On the Instance dashboard. Any other alert leads to the whole of it.
INSTANCE_PANELS: dict[LinkedPanel, tuple[Alert, ...]] = {
    POOLS_IN_TROUBLE: ALERTS_WITH_POOLS,
    REQUEST_LIMITS: requests.ALERTS,
    KV_CACHE: (fit.KV_CACHE_FULL, fit.KV_CACHE_PREEMPTING),
    TORCH_ALLOCATOR: worker_memory.ALERTS,
}


def instance_panel(alert: Alert) -> LinkedPanel | None:
    return next((panel for panel, alerts in INSTANCE_PANELS.items() if alert in alerts), None)
