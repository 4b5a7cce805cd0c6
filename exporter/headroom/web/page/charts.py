"""Hands the pools' history from the sampling loop to the HTTP server, and only while somebody asks."""

import math
import time
from collections.abc import Callable, Sequence
from http import HTTPStatus

import msgspec

from headroom.analysis.report import Report
from headroom.core.pools import PoolId
from headroom.web.server import Response

WATCHED_SECONDS = 30.0  # How long one request keeps the document up to date.
SLOW_INTERVAL_SECONDS = 5.0  # With samples this rare, keeping it costs nothing, and waiting for it would.
MIN_PERIOD_SECONDS = 0.9
CPU_SHARE = 0.01


class ChartFeed:
    """Keeps the charts' JSON up to date while a page is open.

    The loop calls `update` and the server `respond`. Each only rebinds what the other reads.
    """

    def __init__(self, history_of: Callable[[PoolId], Sequence[tuple[float, int]]], interval: float) -> None:
        self._history_of = history_of
        self._always = interval >= SLOW_INTERVAL_SECONDS
        self._document: bytes | None = None
        self._asked = False
        self._watched_until = self._due_at = -math.inf

    def update(self, report: Report) -> None:
        now = report.snapshot.time
        if self._asked:
            self._asked, self._watched_until = False, now + WATCHED_SECONDS
        if now > self._watched_until and not self._always:
            self._document, self._due_at = None, -math.inf
        elif now >= self._due_at:
            started = time.thread_time()
            self._document = self._encode(report)
            self._due_at = now + max(MIN_PERIOD_SECONDS, (time.thread_time() - started) / CPU_SHARE)

    def respond(self) -> Response:
        self._asked = True
        if (document := self._document) is None:
            return Response(b'{"pools":[]}', HTTPStatus.ACCEPTED, "application/json", {"Retry-After": "1"})
        return Response(document, content_type="application/json")

    def _encode(self, report: Report) -> bytes:
        snapshot = report.snapshot
        # Pool by pool, so that only one pool's points are objects at a time.
        pools = [self._pool(pool, report.wall_offset) for pool in (*snapshot.pools, *snapshot.unknown_pools)]
        return msgspec.json.encode({"pools": pools})

    def _pool(self, pool: PoolId, wall_offset: float) -> msgspec.Raw:
        used = [(round(when + wall_offset, 2), amount) for when, amount in self._history_of(pool)]
        return msgspec.Raw(
            msgspec.json.encode({"kind": pool.kind, "pool": pool.name, "unit": pool.unit, "used": used})
        )
