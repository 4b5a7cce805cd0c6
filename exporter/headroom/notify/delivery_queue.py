"""One receiver's queue and thread. Whoever adds to it never waits for the network."""

import logging
import math
import random
import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import replace

from headroom.core.delivery import DeliveryCounts
from headroom.core.errors import InputError
from headroom.core.units import MINUTE
from headroom.notify.client import ReceiverClient
from headroom.notify.notification import Notification
from headroom.notify.retry import AttemptFailure, classify_failure, requested_delay_seconds

FIRST_RETRY_SECONDS = 0.5
LONGEST_RETRY_SECONDS = 30.0
# Until a firing alert that was given up on is sent again. It equals Alertmanager's `group_interval`.
FIRST_REMINDER_SECONDS = 5 * MINUTE

log = logging.getLogger(__name__)


class DeliveryQueue:
    """Sends one receiver its notifications in order, with retries, rate limits and reminders."""

    def __init__(self, target: ReceiverClient, capacity: int, repeat_seconds: float) -> None:
        self.fingerprint = target.fingerprint
        self.groups_alerts = target.protocol.deduplicates
        self._client = target
        self._capacity = capacity
        self._repeat_seconds = repeat_seconds
        self._changed = threading.Condition()  # Guards all that follows.
        self._queue: list[Notification] = []
        self._sending: list[Notification] = []
        self._firing: Sequence[Notification] = ()
        self._repeat_at = 0.0
        self._retry_at = 0.0  # Our own backoff, which an exit cuts short.
        self._allowed_at = 0.0  # The receiver's rate limit, which holds even at exit.
        self._backoff = FIRST_RETRY_SECONDS
        self._unanswered: list[Notification] = []  # Sent once already, and perhaps delivered.
        self._missed: set[Hashable] = set()  # The keys of firing alerts that were given up on.
        self._remind_at = math.inf
        self._reminder_seconds: float = FIRST_REMINDER_SECONDS
        self._closing = False
        self._error: str | None = None
        self._sent = self._failures = self._dropped = 0
        # Started now: when the host runs out, a new thread may not be had.
        threading.Thread(target=self._deliver, name=f"headroom-{target.name}", daemon=True).start()

    def lacks(self, notification: Notification) -> bool:
        """Whether the receiver must be sent an alert that began before this queue did."""
        return self._client.protocol.forgets or self.fingerprint not in notification.told

    def update(self, changes: Sequence[Notification], firing: Sequence[Notification]) -> None:
        """Queue `changes`, and those of `firing` that are due to be sent again."""
        now = time.monotonic()
        with self._changed:
            if not self._firing:
                self._repeat_at = now + self._repeat_seconds
            earlier, self._firing = self._firing, list(filter(self._client.wants, firing))
            self._reword([*changes, *firing])
            self._queue += filter(self._client.wants, changes)
            due: set[Hashable] = set()
            if self._client.protocol.deduplicates:  # It shows, and passes on, the last words that it got.
                phases = {each.key: each.phase for each in earlier}
                due.update(
                    each.key for each in self._firing if phases.get(each.key, each.phase) != each.phase
                )
            if now >= self._repeat_at:
                self._repeat_at = now + self._repeat_seconds
                due.update(each.key for each in self._firing if each.page_labels is None)
            if now >= self._remind_at:
                due |= self._missed
                self._missed, self._remind_at = set(), math.inf
            if due:
                due -= {notification.key for notification in (*self._sending, *self._queue)}
                self._queue += [notification for notification in self._firing if notification.key in due]
            self._drop_excess()
            if self._queue:
                self._changed.notify_all()

    def tally(self) -> DeliveryCounts:
        """The counts of sent, failed, dropped and queued notifications."""
        with self._changed:
            queued = len(self._queue) + len(self._sending)
            return DeliveryCounts(self._client.name, self._sent, self._failures, self._dropped, queued)

    def hurry(self) -> None:
        """Begin shutting down: retry at once, and without backoff from now on."""
        with self._changed:
            self._closing = True
            self._retry_at = 0.0
            self._changed.notify_all()

    def close(self, deadline: float) -> None:
        """After `hurry`, wait for the queue to empty. What is unsent at the deadline is dropped."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self.tally().queued or self._allowed_at > deadline, deadline - time.monotonic()
            )
            if unsent := self.tally().queued:
                log.warning("%s never got %d notifications", self._client.name, unsent)
            self._capacity = 0
            self._drop_excess()
            self._changed.notify_all()

    def _reword(self, latest: Sequence[Notification]) -> None:
        """Give what has been waiting the words that are true now."""
        if self._queue:
            words = {each.key: each.annotations for each in latest}
            self._queue = [
                replace(each, annotations=words[each.key]) if each.end is None and each.key in words else each
                for each in self._queue
            ]

    def _drop_excess(self) -> None:
        """Trim the queue, oldest first. Firing alerts are dropped last, and critical ones last of all."""
        excess = len(self._queue) - self._capacity
        if excess <= 0:
            return
        live = {notification.key for notification in self._firing}

        def priority(index: int) -> tuple[bool, bool, int]:
            notification = self._queue[index]
            fires = notification.end is None and notification.key in live
            return fires, fires and notification.labels["severity"] == "critical", index

        kept = sorted(sorted(range(len(self._queue)), key=priority)[excess:])
        self._queue = [self._queue[index] for index in kept]
        self._dropped += excess

    def _deliver(self) -> None:
        while batch := self._take():
            try:
                self._client.send(batch)
            except Exception as error:
                self._failed(error)
            else:
                self._succeeded()

    def _take(self) -> list[Notification]:
        """Wait for a batch to be due. It is empty once there will be no more."""
        size = self._client.protocol.batch_size
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            while self._queue and (delay := max(self._retry_at, self._allowed_at) - time.monotonic()) > 0:
                self._changed.wait(delay)
            self._sending, self._queue = self._queue[:size], self._queue[size:]
            return self._sending

    def _succeeded(self) -> None:
        with self._changed:
            if self._error:
                log.info("%s accepts alerts again", self._client.name)
                if self._client.protocol.forgets:
                    self._repeat_at = 0.0
            for notification in self._sending:
                notification.told.add(self.fingerprint)
                if notification.heard and self._client.protocol.forgets:
                    notification.heard.set()
            self._sent += len(self._sending)
            self._missed -= {notification.key for notification in self._sending}
            self._remind_at = 0.0 if self._missed else math.inf
            self._sending, self._unanswered, self._error = [], [], None
            self._backoff, self._reminder_seconds = FIRST_RETRY_SECONDS, FIRST_REMINDER_SECONDS
            self._allowed_at = time.monotonic() + self._client.protocol.pause_seconds
            self._changed.notify_all()

    def _failed(self, error: Exception) -> None:
        # The text of any other error, such as MemoryError, might quote a secret.
        cause = str(error) if isinstance(error, InputError) else type(error).__name__
        now = time.monotonic()
        with self._changed:
            retried = self._choose_retries(classify_failure(error))
            given_up = [notification for notification in self._sending if notification not in retried]
            message = f"{cause}; {'given up' if given_up else 'will retry'}"
            if message != self._error:
                log.warning("%s: %s", self._client.name, message)
            self._failures += 1
            self._sending, self._error = [], message
            self._queue = retried + self._queue
            self._drop_excess()
            if given_up:
                self._give_up(given_up, now)
            # Jitter keeps a fleet from returning all at once.
            if retried:
                delay = FIRST_RETRY_SECONDS if self._closing else self._backoff * random.uniform(0.75, 1)
                self._retry_at = now + delay
                self._backoff = min(2 * self._backoff, LONGEST_RETRY_SECONDS, self._repeat_seconds)
            asked = requested_delay_seconds(error) * random.uniform(1, 1.1)
            self._allowed_at = now + max(asked, self._client.protocol.pause_seconds)
            self._changed.notify_all()

    def _choose_retries(self, failure: AttemptFailure) -> list[Notification]:
        """Which of the batch to send again. One that may have been delivered gets one more try."""
        if failure is AttemptFailure.PERMANENT:
            return []
        if failure is AttemptFailure.TEMPORARY or self._client.protocol.deduplicates:
            return self._sending
        tried = {(each.key, each.status) for each in self._unanswered}
        self._unanswered = [each for each in self._sending if (each.key, each.status) not in tried]
        return self._unanswered

    def _give_up(self, notifications: list[Notification], now: float) -> None:
        """Count them as dropped, and plan a reminder of those that still fire."""
        self._dropped += len(notifications)
        self._missed.update(notification.key for notification in notifications)
        self._missed &= {notification.key for notification in self._firing}
        if self._missed and self._remind_at == math.inf:
            self._remind_at = now + self._reminder_seconds
            self._reminder_seconds = min(2 * self._reminder_seconds, self._repeat_seconds)
