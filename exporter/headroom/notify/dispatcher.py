"""Hands each sample's alerts to every receiver."""

import math
import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from headroom.alerts.state import Episode
from headroom.config.delivery import Delivery
from headroom.config.identity import Identity
from headroom.core.announcements import Announcement
from headroom.core.delivery import DeliveryCounts
from headroom.notify.identity import identity_labels
from headroom.notify.incidents import Incidents
from headroom.notify.links import InstanceLinks, instance_links
from headroom.notify.notification import Notification, notification_of
from headroom.notify.payloads import VALID_SECONDS

if TYPE_CHECKING:
    from headroom.notify.delivery_queue import DeliveryQueue


@dataclass(slots=True)
class _OpenAlert:
    episode: Episode
    identity: dict[str, str]
    told: set[str] = field(default_factory=set)  # The queues add to it.
    heard: threading.Event = field(default_factory=threading.Event)
    # When an earlier run last knew of it, if Alertmanager has let it expire since.
    lapsed_after: float | None = None

    @property
    def is_stale(self) -> bool:
        """Whether Alertmanager would take it for a new page, though nothing new has happened."""
        episode, finding = self.episode, self.episode.finding
        if self.lapsed_after is None:
            return False
        failed_at = math.inf if finding.failed_at is None else finding.failed_at
        return bool(episode.correction or finding.eased) or failed_at < self.lapsed_after


class AlertDispatcher:
    """Turns alerts into notifications, and puts them in each receiver's queue."""

    def __init__(self, settings: Delivery, identity: Identity) -> None:
        """Raise InputError on a URL or a secret that cannot be used."""
        self._settings = settings
        self._queues = _open_queues(settings)
        self._identity = identity_labels(identity) if self._queues else {}
        self._links: InstanceLinks | None = None
        self._is_new = True
        self._open: dict[Hashable, _OpenAlert] = {}  # By finding, in the order in which they began.
        self._incidents = Incidents()

    @property
    def pushed_host(self) -> str | None:
        """The `host` label of what is pushed to Alertmanager, if anything is."""
        return self._identity.get("host") if self._settings.alertmanagers else None

    def link_to(self, listening_url: str | None) -> None:
        """Give alerts links to the daemon's own pages, which it serves at this address."""
        if self._queues:
            self._links = instance_links(self._settings.external_url, listening_url, self._identity)

    def resume(self, announcements: Sequence[Announcement], as_of: float, now: float) -> None:
        """Take over from an earlier run or dispatcher, so that no receiver is told twice."""
        alertmanagers = {queue.fingerprint for queue in self._queues if queue.groups_alerts}
        for each in announcements:
            episode = Episode(each.finding, each.start, each.end)
            alert = _OpenAlert(episode, each.identity or self._identity, set(each.told))
            self._open[each.finding.key] = alert
            if alertmanagers & each.told:
                alert.heard.set()
                alert.lapsed_after = as_of if now - as_of > VALID_SECONDS else None

    def announcements(self) -> list[Announcement]:
        """What a successor needs for `resume`."""
        return [
            Announcement(a.episode.finding, a.episode.start, a.episode.end, a.identity, frozenset(a.told))
            for a in self._open.values()
        ]

    def publish(self, changes: Sequence[Episode], firing: Sequence[Episode], wall_offset: float) -> None:
        """Queue the alerts that began or ended, and any reminders that are due. Never blocks."""
        if self._is_new:
            self._incidents.resume([self._notification(alert, wall_offset) for alert in self._open.values()])
        changed = [self._notification(self._track(episode), wall_offset) for episode in changes]
        changed.sort(key=lambda notification: notification.labels["severity"] != "critical")
        alerts = [self._track(episode) for episode in firing]
        current = [self._notification(alert, wall_offset) for alert in alerts]
        fresh = [each for each, alert in zip(current, alerts, strict=True) if not alert.is_stale]
        by_incident = self._incidents.update(changed, current)
        for queue in self._queues:
            news, open_now = (changed, fresh) if queue.groups_alerts else by_incident
            if self._is_new:  # After a reload or a restart, alerts may have been firing for a while.
                keys = {notification.key for notification in news}
                news = [*news, *(each for each in open_now if each.key not in keys and queue.lacks(each))]
            queue.update(news, open_now)
        self._is_new = False
        self._open = {
            key: alert
            for key, alert in self._open.items()
            if alert.episode.end is None or self._incidents.holds(self._notification(alert, wall_offset))
        }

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

    def _track(self, episode: Episode) -> _OpenAlert:
        key = episode.finding.key
        alert = self._open.get(key) or self._open.setdefault(key, _OpenAlert(episode, self._identity))
        if alert.episode.end is not None and episode.end is None:  # It fires again within its incident.
            alert.heard, alert.lapsed_after = threading.Event(), None
        alert.episode = episode
        if not alert.is_stale:
            alert.lapsed_after = None
        return alert

    def _notification(self, alert: _OpenAlert, wall_offset: float) -> Notification:
        notification = notification_of(
            alert.episode, alert.identity, self._settings.runbook_url, wall_offset, alert.heard, self._links
        )
        return replace(notification, told=alert.told)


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
