"""Counts of one receiver's notifications, for the metrics."""

from dataclasses import dataclass

KUBERNETES_EVENTS = "kubernetes-events"  # Counted as a receiver, though it pages nobody.


@dataclass(frozen=True, slots=True)
class DeliveryCounts:
    receiver: str
    sent: int
    failures: int  # Attempts, not notifications.
    dropped: int
    queued: int
