"""Joins a pool's critical alerts into one incident, for receivers that have no Alertmanager to do so."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from headroom.notify.notification import Notification


def _incident_key(notification: Notification) -> Hashable | None:
    """As in the shipped route, a volume's bytes and inodes are one pool."""
    labels = notification.labels
    is_page = labels["severity"] == "critical" and "pool" in labels
    return (labels["kind"], labels["pool"]) if is_page else None


class Incidents:
    """An incident's first alert is its page, later ones are updates, and all resolve with the last."""

    def __init__(self) -> None:
        self._members: dict[Hashable, dict[Hashable, Notification]] = {}  # The page comes first.

    def holds(self, notification: Notification) -> bool:
        """Whether it belongs to an incident that is still open."""
        return notification.key in self._members.get(_incident_key(notification), ())

    def resume(self, notifications: Iterable[Notification]) -> None:
        """Take over the alerts of open incidents, in the order in which they began."""
        for notification in notifications:
            if key := _incident_key(notification):
                self._members.setdefault(key, {})[notification.key] = notification

    def update(
        self, changes: Sequence[Notification], firing: Sequence[Notification]
    ) -> tuple[list[Notification], list[Notification]]:
        """Return the changes to send, and what a receiver should take to be firing."""
        news = []
        for change in changes:
            if not (key := _incident_key(change)):
                news.append(change)
                continue
            members = self._members.setdefault(key, {})
            is_new = change.key not in members or members[change.key].end is None
            members[change.key] = change
            if change.end is None and is_new:
                news.append(_as_part_of(members, change))
        self.resume(firing)
        current = [notification for notification in firing if not _incident_key(notification)]
        firing_keys = {notification.key for notification in firing}
        for key, members in list(self._members.items()):
            live = [member for member in members.values() if member.key in firing_keys]
            if not live:
                news += [_as_part_of(members, each) for each in members.values() if each.end is not None]
                del self._members[key]
                continue
            page = next(iter(members.values()))
            if page.end is not None:  # It stays open for the others, and speaks for the latest.
                current.append(replace(page, end=None, annotations=live[-1].annotations))
            current += [_as_part_of(members, member) for member in live]
        return news, current


def _as_part_of(members: dict[Hashable, Notification], member: Notification) -> Notification:
    page = next(iter(members.values()))
    return member if member.key == page.key else replace(member, page_labels=page.labels)
