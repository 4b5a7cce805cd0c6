"""Request sizes and their limits, as Prometheus metrics."""

from collections.abc import Iterable, Iterator
from typing import get_args

from headroom.analysis.requests import Basis, RequestsView
from headroom.core.facts.requests import BUCKETS
from headroom.metrics.families import Family, Samples, counter, gauge, histogram

_TRAFFIC_GAUGES = {
    "recent_requests": "Requests within requests.window.",
    "recent_rejections": "Requests answered 413 within requests.window.",
    "recent_largest_bytes": "Largest request within requests.window.",
    "recent_largest_accepted_bytes": "Largest request answered 2xx within requests.window.",
    "largest_accepted_bytes": "Largest request answered 2xx: the lower bound of the observed limit.",
}


def families(view: RequestsView) -> Iterator[Family]:
    yield from _traffic(view)
    yield from _limits(view)
    yield _records(view)


def _traffic(view: RequestsView) -> Iterator[Family]:
    traffic = [({"endpoint": each.endpoint}, each.traffic) for each in view.endpoints if each.traffic]
    sizes = ((labels, each.bucket_counts, each.total_bytes) for labels, each in traffic)
    yield histogram("request_size_bytes", "Size of each request.", BUCKETS, sizes)
    yield counter(
        "request_rejections", "Requests answered 413.", ((labels, t.rejections) for labels, t in traffic)
    )
    for field, description in _TRAFFIC_GAUGES.items():
        values = ((labels, getattr(each, field.removesuffix("_bytes"))) for labels, each in traffic)
        yield gauge(f"request_{field}", description, _known(values))


def _limits(view: RequestsView) -> Iterator[Family]:
    yield gauge(
        "request_limit_bytes",
        "Request size limit: as configured, as observed (one byte under the smallest rejected) or as probed.",
        _known(
            ({"endpoint": each.endpoint, "basis": basis}, getattr(each, f"{basis}_bytes"))
            for each in view.endpoints
            for basis in get_args(Basis)
        ),
    )
    yield gauge(
        "request_enforced_limit_bytes",
        "The lowest request size limit that no accepted request has disproved.",
        _known(({"endpoint": each.endpoint}, each.enforced_bytes) for each in view.endpoints),
    )
    yield gauge(
        "request_safe_size_bytes",
        "The largest request that memory allows now. Absent unless size is seen to explain memory.",
        (({"endpoint": each.endpoint}, each.safe_size.bytes) for each in view.endpoints if each.safe_size),
    )


def _records(view: RequestsView) -> Family:
    return counter(
        "request_records",
        "Log lines and datagrams: counted, unreadable, or dropped under load.",
        (
            ({"source": each.source, "outcome": outcome}, getattr(each, outcome))
            for each in view.inputs
            for outcome in ("counted", "unreadable", "dropped")
        ),
    )


def _known(samples: Iterable[tuple[dict[str, str], int | None]]) -> Samples:
    return ((labels, value) for labels, value in samples if value is not None)
