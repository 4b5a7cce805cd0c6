"""Hands each sample's alerts to every receiver."""

import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from headroom.alerts.state import Episode
from headroom.config.delivery import Delivery
from headroom.config.identity import Identity
from headroom.core.delivery import DeliveryCounts
from headroom.notify.identity import identity_labels
from headroom.notify.notification import Notification, notification_of

if TYPE_CHECKING:
    from headroom.notify.delivery_queue import DeliveryQueue


class AlertDispatcher:
    """Turns alerts into notifications, and puts them in each receiver's queue."""

    def __init__(self, settings: Delivery, identity: Identity) -> None:
        """Raise InputError on a URL or a secret that cannot be used."""
        self._settings = settings
        self._queues = _open_queues(settings)
        self._identity = identity_labels(identity) if self._queues else {}
        self._is_new = True
        self._accepted: dict[Hashable, threading.Event] = defaultdict(threading.Event)  # Of what is firing.

    def publish(self, changes: Sequence[Episode], firing: Sequence[Episode], wall_offset: float) -> None:
        """Queue the alerts that began or ended, and any reminders that are due. Never blocks."""
        if not self._queues:
            return
        if self._is_new:  # After a reload, alerts may have been firing for a while.
            self._is_new = False
            changes = [*changes, *(episode for episode in firing if episode not in changes)]
        changed = [self._notification(episode, wall_offset) for episode in changes]
        current = [self._notification(episode, wall_offset) for episode in firing]
        changed.sort(key=lambda notification: notification.labels["severity"] != "critical")
        for queue in self._queues:
            queue.update(changed, current)

    def tallies(self) -> tuple[DeliveryCounts, ...]:
        """Each receiver's delivery counts."""
        return tuple(queue.tally() for queue in self._queues)

    def close(self) -> None:
        """Send what is queued, within `flush_timeout`. Alerts that are firing stay unresolved."""
        deadline = time.monotonic() + self._settings.flush_timeout
        for queue in self._queues:
            queue.hurry()
        for queue in self._queues:
            queue.close(deadline)

    def retire(self) -> None:
        """Close in the background, when a reload replaces this dispatcher."""
        threading.Thread(target=self.close, name="headroom-retire", daemon=True).start()

    def _notification(self, episode: Episode, wall_offset: float) -> Notification:
        key = episode.finding.key
        accepted = self._accepted[key] if episode.end is None else self._accepted.pop(key, None)
        return notification_of(episode, self._identity, self._settings.runbook_url, wall_offset, accepted)


def _open_queues(settings: Delivery) -> "list[DeliveryQueue]":
    if not (settings.alertmanagers or settings.webhooks or settings.slack):
        return []
    # HTTP and TLS take megabytes: only with a receiver, and then before memory is short.
    from headroom.notify.client import targets
    from headroom.notify.delivery_queue import DeliveryQueue

    return [
        DeliveryQueue(
            client,
            settings.queue_size,
            settings.resend_interval if client.protocol.forgets else settings.repeat_interval,
        )
        for client in targets(settings)
    ]
