"""Writes notices to the API as Events, on a thread of its own, within the rates that client-go keeps to."""

import logging
import threading
import time
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime, timezone
from http import HTTPStatus

import msgspec

from headroom.core.delivery import KUBERNETES_EVENTS, DeliveryCounts
from headroom.core.kubernetes_api import ApiBackoff, ApiClient, ApiError
from headroom.core.units import MINUTE
from headroom.notify.events.notices import REFRESH_SECONDS, Notice, Regarding

BURST, REFILL_SECONDS = 25, 5 * MINUTE  # For each object.
MAX_TRIES = 12
MAX_SERIES = 256
REQUEST_GAP_SECONDS = 0.2
UPDATE_SECONDS = MINUTE  # Between two updates of one series.
SERIES_ENDS_SECONDS = REFRESH_SECONDS + 6 * MINUTE  # A later repeat is a new Event.
FLUSH_SECONDS = 2.0

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _EventSeries:
    """One Event and its repeats. `first` and `last` are on the wall clock, and the rest monotonic."""

    notice: Notice
    name: str  # Chosen once, so that a retry cannot make a second Event.
    first: float
    last: float
    seen_at: float
    count: int = 1
    settled: int = 0  # The count that was last written, or given up on.
    exists: bool = False
    due_at: float = 0.0
    tries: int = 0


class EventWriter:
    def __init__(self, client: ApiClient, node: str) -> None:
        self._client, self._node = client, node
        self._changed = threading.Condition()
        self._series: dict[Hashable, _EventSeries] = {}
        self._full_at: dict[Regarding, float] = {}  # When each object's allowance is whole again.
        self._sent = self._failures = self._dropped = 0
        self._problem = ""
        self._is_closing = False
        self._thread = threading.Thread(target=self._run, name="headroom-events", daemon=True)
        self._thread.start()

    def record(self, notice: Notice) -> None:
        """Queue a notice, or count it in its series. Never waits for the API."""
        now, wall = time.monotonic(), time.time()
        key = notice.regarding, notice.reason, notice.subject
        with self._changed:
            self._series = {k: s for k, s in self._series.items() if now - s.seen_at < SERIES_ENDS_SECONDS}
            if series := self._series.get(key):
                series.count, series.last, series.seen_at = series.count + 1, wall, now
            elif not self._allows(notice.regarding, now):
                return
            elif self._make_room():
                name = f"{notice.regarding.name[:230].rstrip('.-')}.{time.time_ns():x}"
                self._series[key] = _EventSeries(notice, name, wall, wall, now)
            else:
                self._dropped += 1
            self._changed.notify()

    def tally(self) -> DeliveryCounts:
        with self._changed:
            return DeliveryCounts(
                KUBERNETES_EVENTS, self._sent, self._failures, self._dropped, len(self._waiting())
            )

    def close(self, wait: float = FLUSH_SECONDS) -> None:
        """Write what is waiting, until a request fails."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        self._thread.join(wait)

    def _allows(self, regarding: Regarding, now: float) -> bool:
        self._full_at = {each: at for each, at in self._full_at.items() if at > now}
        full_at = self._full_at.get(regarding, now) + REFILL_SECONDS
        if round(full_at - now, 3) > BURST * REFILL_SECONDS:
            return False
        self._full_at[regarding] = full_at
        return True

    def _make_room(self) -> bool:
        if len(self._series) >= MAX_SERIES:
            self._series.pop(next((k for k, s in self._series.items() if s.settled == s.count), None), None)
        return len(self._series) < MAX_SERIES

    def _waiting(self) -> list[_EventSeries]:
        return [series for series in self._series.values() if series.settled < series.count]

    def _next(self) -> _EventSeries | None:
        """Wait for a series that is due. None once the writer is closing and has nothing left."""
        with self._changed:
            while True:
                series = min(self._waiting(), key=lambda each: each.due_at, default=None)
                wait = series.due_at - time.monotonic() if series else None
                if self._is_closing or (wait is not None and wait <= 0):
                    return series
                self._changed.wait(wait)

    def _run(self) -> None:
        backoff = ApiBackoff()
        while series := self._next():
            count, pause = series.count, REQUEST_GAP_SECONDS
            try:
                self._write(series, count)
                series.settled, series.tries = count, 0
                series.due_at = time.monotonic() + (UPDATE_SECONDS if count > 1 else 0)
                self._sent, self._problem = self._sent + 1, ""
            except ApiError as error:
                self._note_failure(series, count, error)
                if self._is_closing:
                    return
                pause = backoff.seconds_after(error) if error.is_temporary else pause
            time.sleep(pause)

    def _note_failure(self, series: _EventSeries, count: int, error: ApiError) -> None:
        if error.status == HTTPStatus.NOT_FOUND:  # The pod's namespace has been deleted.
            series.settled = count
            return
        self._failures += 1
        series.tries += 1
        series.due_at = time.monotonic()  # Behind the others, should the fault be this Event's.
        if not error.is_temporary or series.tries >= MAX_TRIES:
            series.settled, series.tries = count, 0
            series.due_at += UPDATE_SECONDS
            with self._changed:
                self._dropped += 1
        if str(error) != self._problem:
            self._problem = str(error)
            is_forbidden = error.status == HTTPStatus.FORBIDDEN
            advice = "; let the service account create and patch events.k8s.io's events" * is_forbidden
            log.warning("an Event was not written: %s%s", error, advice)

    def _write(self, series: _EventSeries, count: int) -> None:
        regarding = series.notice.regarding
        path = f"/apis/events.k8s.io/v1/namespaces/{regarding.namespace or 'default'}/events"
        repeats = (
            {"series": {"count": count, "lastObservedTime": _micro_time(series.last)}} if count > 1 else {}
        )
        if series.exists and self._send("PATCH", f"{path}/{series.name}", repeats, HTTPStatus.NOT_FOUND):
            return
        event = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": series.name},
            "eventTime": _micro_time(series.first),
            "reportingController": "headroom",
            "reportingInstance": self._node[:128],
            "regarding": {"apiVersion": "v1", **regarding._asdict()},
            "type": "Warning",
            "reason": series.notice.reason,
            "action": series.notice.action,
            "note": series.notice.note,
        }
        # A conflict means that an earlier try arrived, though its answer did not.
        is_new = self._send("POST", path, event | repeats, HTTPStatus.CONFLICT)
        series.exists = True
        if repeats and not is_new:
            self._send("PATCH", f"{path}/{series.name}", repeats, HTTPStatus.NOT_FOUND)

    def _send(self, method: str, path: str, body: object, harmless: HTTPStatus) -> bool:
        """Return False if the answer is `harmless`. Raise ApiError for any other failure."""
        try:
            with self._client.request(method, path, msgspec.json.encode(body)):
                return True
        except ApiError as error:
            if error.status == harmless:
                return False
            raise


def _micro_time(wall_time: float) -> str:
    return f"{datetime.fromtimestamp(wall_time, timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"
