"""Each receiver's notifications, as Prometheus metrics."""

from collections.abc import Iterator, Sequence

from headroom.core.delivery import DeliveryCounts
from headroom.metrics.families import Family, counter, gauge

_FAMILIES = (
    (counter, "notifications_sent", "sent", "Notifications that the receiver accepted."),
    (counter, "notifications_dropped", "dropped", "Notifications lost to a full queue, or refused for good."),
    (counter, "notification_failures", "failures", "Attempts to reach the receiver that failed."),
    (gauge, "notifications_queued", "queued", "Notifications that the receiver has yet to accept."),
)


def families(tallies: Sequence[DeliveryCounts]) -> Iterator[Family]:
    for family, name, field, description in _FAMILIES:
        yield family(name, description, (({"receiver": t.receiver}, getattr(t, field)) for t in tallies))
