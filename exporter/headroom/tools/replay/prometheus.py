"""Fetches a range query from Prometheus, in as many requests as its limit on points needs."""

import http.client
import math
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode, urlsplit

import ijson
import msgspec

from headroom.core.errors import InputError
from headroom.core.fetch import FetchError, build_request, open_request
from headroom.core.units import DAY, format_duration, parse_duration
from headroom.tools.replay.json_events import Readable, json_events
from headroom.tools.replay.matrix import MatrixReader
from headroom.tools.replay.names import Role, role_of_query
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.times import Times

POINTS_PER_REQUEST = 10_000  # Prometheus refuses more than 11,000 for a series.
MAX_POINTS = 10_000_000
MAX_SERIES = 200_000
_HOW_TO_SIGN_IN = "put user:password@ in the URL, or set HEADROOM_PROMETHEUS_TOKEN"
TIMEOUT_SECONDS = 130  # Just above Prometheus's own limit on a query, whose message says more.


@dataclass(frozen=True, slots=True)
class QueryRange:
    """The range and step of a query, in seconds."""

    start: float
    end: float
    step: float

    def __post_init__(self) -> None:
        if self.start >= self.end:
            raise InputError("--start must be before --end")
        if self.step < 0.001:
            raise InputError("--step must be at least 1ms")
        if (self.end - self.start) / self.step > MAX_POINTS:
            length = format_duration(self.end - self.start)
            raise InputError(f"{length} at this --step is more than {MAX_POINTS:,} points; use a longer step")

    @classmethod
    def parse(
        cls,
        start: str | None,
        end: str | None,
        step: float | None,
        options: ReadOptions,
        length: float = 7 * DAY,
    ) -> "QueryRange":
        now = float(int(time.time()))
        last = _parse_time("--end", end, now, options) if end else now
        first = _parse_time("--start", start, now, options) if start else last - length
        if step is None:
            # Finer than Prometheus scrapes adds nothing, and a month should not take many requests.
            step = 15 * max(math.ceil((last - first) / 15 / 50_000), 1)
        return cls(first, last, step)

    def pieces(self) -> Iterator[tuple[float, float]]:
        for first in range(0, math.floor((self.end - self.start) / self.step) + 1, POINTS_PER_REQUEST):
            start = self.start + first * self.step
            yield start, min(start + (POINTS_PER_REQUEST - 1) * self.step, self.end)


def _parse_time(flag: str, text: str, now: float, options: ReadOptions) -> float:
    """A time as a file may spell it, or how long ago: `2h`, `2h ago` or Grafana's `now-2h`."""
    ago = text.strip().lower().removeprefix("now").removeprefix("-").removesuffix("ago")
    if not ago:
        return now
    try:
        if re.fullmatch(r"\s*(?:[\d.]+\s*[a-z]+\s*)+", ago):
            return now - parse_duration(ago)
        return Times((), options, lambda: [text], float).parse(text.strip())
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


class _ErrorReply(msgspec.Struct):
    error: str


class Prometheus:
    """A client for range queries. No error repeats the URL or the token: either may hold a secret."""

    def __init__(self, url: str, token: str | None = None) -> None:
        url = url.strip() if "://" in url else f"http://{url.strip()}"
        build_request(url)  # Refuses what is not a URL.
        self._address = urlsplit(url)
        self._path = self._address.path.rstrip("/")
        for page in ("/api/v1/query_range", "/api/v1", "/graph", "/query"):  # As pasted from a browser.
            self._path = self._path.removesuffix(page)
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}

    def fetch(self, query: str, span: QueryRange, reader: MatrixReader) -> Iterator[float]:
        """Yield the share that is done, after each request."""
        for start, end in span.pieces():
            with self._ask(query, start, end, span.step) as reply:
                reader.read(reply)
            yield (end - span.start) / (span.end - span.start)

    def series(
        self, query: str, span: QueryRange
    ) -> Iterator[tuple[Mapping[str, str], list[tuple[float, int]]]]:
        """Each series' labels and whole values, one at a time, for a span that one request holds."""
        with self._ask(query, span.start, span.end, span.step) as reply:
            try:
                for count, series in enumerate(ijson.items(json_events(reply), "data.result.item")):
                    if count == MAX_SERIES:
                        raise InputError(f"there are more than {MAX_SERIES:,} series; select fewer")
                    yield dict(series["metric"]), [(float(t), round(float(v))) for t, v in series["values"]]
            except (ijson.JSONError, KeyError, TypeError, ValueError, OverflowError):
                raise InputError("the answer is not that of a Prometheus range query") from None

    @contextmanager
    def _ask(self, query: str, start: float, end: float, step: float) -> Iterator[Readable]:
        asked = {"query": query, "start": f"{start:.3f}", "end": f"{end:.3f}", "step": f"{step:.3f}"}
        parameters = urlencode({**dict(parse_qsl(self._address.query)), **asked})
        url = self._address._replace(path=f"{self._path}/api/v1/query_range", query=parameters).geturl()
        try:
            with open_request(build_request(url, headers=self._headers), TIMEOUT_SECONDS) as reply:
                if reply.headers.get_content_type() == "text/html":
                    raise FetchError(url, "answered with a web page; is it a login, or another server?")
                yield reply
        except urllib.error.HTTPError as error:
            raise FetchError(url, _explain(error)) from None
        except OSError as error:
            raise FetchError(url, str(getattr(error, "reason", error))) from None
        except (http.client.HTTPException, ValueError):  # Their messages quote the URL or the header.
            raise FetchError(url, "the request failed; check the URL, and any token") from None


@dataclass(frozen=True, slots=True)
class QueryInput:
    server: Prometheus
    name: str  # The query.
    capacity_query: str | None
    span: QueryRange
    options: ReadOptions

    def read(self, recording: Recording, advance: Callable[[float], None]) -> None:
        """Add the query's samples to `recording`, telling `advance` the share that is done."""
        queries: list[tuple[str, Role | None]] = [(self.name, None)]
        if self.capacity_query:
            queries.append((self.capacity_query, "capacity"))
        for done, (query, role) in enumerate(queries):
            known = len(recording.streams)
            reader = MatrixReader(recording, self.options.unit, role)
            for share in self.server.fetch(query, self.span, reader):
                advance((done + share) / len(queries))
            if len(recording.streams) == known:
                which = "--capacity-query" if role else "the query"
                raise InputError(f"{which} matches no series between --start and --end")
            for stream in recording.streams[known:]:
                if stream.name == "" and role is None:
                    # `sum by (pod) (memory_free_bytes)` has no name, but its one metric does.
                    stream.role = role_of_query(query)
                if stream.role == "capacity" and role is None and self.capacity_query:
                    stream.role = None


def _explain(error: urllib.error.HTTPError) -> str:
    if error.code in (401, 403):
        return f"answered {error.code}; {_HOW_TO_SIGN_IN}"
    try:
        with error:
            return (
                f"refused the query: {msgspec.json.decode(error.read(65536), type=_ErrorReply).error[:300]}"
            )
    except (ValueError, msgspec.DecodeError, OSError, http.client.HTTPException):
        return f"answered {error.code}; is this the address of Prometheus's HTTP API?"
