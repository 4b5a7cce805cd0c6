"""Maps each HTTP path to its response: metrics, health, readiness, status, runbooks and the page."""

import gzip
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from itertools import chain
from urllib.parse import parse_qs

from prometheus_client.exposition import choose_encoder, gzip_accepted

from headroom.alerts.runbooks import RUNBOOKS_PATH, runbook_folder
from headroom.analysis.failures.text import readiness_answer
from headroom.analysis.report import Report
from headroom.core.delivery import KUBERNETES_EVENTS
from headroom.metrics import collector, process
from headroom.metrics.families import exposition
from headroom.web.node import node_answer
from headroom.web.page.files import page_files
from headroom.web.server import Request, Response, plain
from headroom.web.status import build_status, encode_status

GZIP_LEVEL = 1  # The fastest: metrics are so repetitive that more effort gains little.
SCRAPED_WITHIN_SECONDS = 300.0  # After this, Prometheus takes the series for stale.


def _runbook_pages() -> dict[str, Callable[[], Response]]:
    """Read once, since an alert's disk may be the one that they are on."""
    return {
        f"{RUNBOOKS_PATH}/{page.name}": partial(Response, page.read_bytes())
        for page in runbook_folder().glob("Headroom*.md")
    }


class Routes:
    """Answers each path from the latest report."""

    def __init__(
        self,
        latest: Callable[[], Report],
        health_problem: Callable[[], str | None],
        now: Callable[[], float],
        history: Callable[[], Response],
        node: str | None = None,
    ) -> None:
        self._node = node
        self._scraped_at: float | None = None
        self._now = now
        self._latest = latest
        self._health_problem = health_problem
        self._paths: dict[str, Callable[[], Response]] = {
            "/healthz": self._health,
            "/readyz": self._readiness,
            "/api/v1/status": self._status,
            "/api/v1/history": history,
            "/api/v1/node": self._node_answer,
        }
        self._page = page_files() | _runbook_pages()

    def respond(self, request: Request) -> Response:
        if request.path == "/metrics":
            return self._metrics(request)
        if answer := self._paths.get(request.path) or self._page.get(request.path):
            return answer()
        return plain(HTTPStatus.NOT_FOUND, f"Not found. Try /, /metrics, {', '.join(self._paths)}")

    def _metrics(self, request: Request) -> Response:
        self._scraped_at = self._now()
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        families = chain(collector.families(self._latest()), process.families())
        body = exposition(families, encode, parse_qs(request.query).get("name[]", ()))
        headers = {"Vary": "Accept, Accept-Encoding"}
        if gzip_accepted(request.headers.get("accept-encoding", "")):
            body, headers["Content-Encoding"] = gzip.compress(body, GZIP_LEVEL), "gzip"
        return Response(body, content_type=content_type, headers=headers)

    def _health(self) -> Response:
        problem = self._health_problem()
        return plain(HTTPStatus.SERVICE_UNAVAILABLE, problem) if problem else plain(HTTPStatus.OK, "ok")

    def _readiness(self) -> Response:
        return plain(*readiness_answer(self._latest().failures.readiness, self._now()))

    def _node_answer(self) -> Response:
        report = self._latest()
        is_scraped = self._scraped_at is not None and self._now() - self._scraped_at < SCRAPED_WITHIN_SECONDS
        is_pushed = any(each.receiver != KUBERNETES_EVENTS for each in report.deliveries)
        is_heard = (is_scraped or is_pushed) and not self._health_problem()
        return node_answer(report, self._node, is_heard)

    def _status(self) -> Response:
        return Response(encode_status(build_status(self._latest())), content_type="application/json")
