"""Counts of one receiver's notifications, for the metrics."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeliveryCounts:
    receiver: str
    sent: int
    failures: int  # Attempts, not notifications.
    dropped: int
    queued: int
