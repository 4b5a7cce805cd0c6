"""Warns when a request that memory cannot hold would be let in, or traffic comes close to one."""

from collections.abc import Iterator

from headroom.alerts.catalogue.requests import (
    NEAR_SAFE_SIZE_RATIO,
    REQUEST_LIMIT_TOO_HIGH,
    REQUESTS_NEAR_SAFE_SIZE,
)
from headroom.analysis.request_cost.safe_size import SafeSize
from headroom.core.facts.requests import ConfiguredLimit, EndpointTraffic
from headroom.core.findings import Finding
from headroom.core.units import KIB, format_size
from headroom.middleware import LIMIT_VARIABLE

ADVISED_RATIO = 0.8  # Of the safe size, so that the alert stays quiet as the room varies.


def advised_limit(safe: SafeSize) -> int:
    """Rounded down to two figures."""
    size = int(ADVISED_RATIO * safe.bytes)
    return size - size % int(10 ** max(0, len(str(size)) - 2))


def unsafe_requests(
    traffic: EndpointTraffic, safe: SafeSize, enforced: int | None, server: ConfiguredLimit | None
) -> Iterator[Finding]:
    """`server` is the server's own limit, if it has a setting for one."""
    endpoint, largest = traffic.endpoint, traffic.recent_largest_accepted or 0
    if enforced is not None and enforced <= safe.bytes:
        return
    remedies = (*_set_limit(safe, largest, server), _more_room(safe))
    labels = (("endpoint", endpoint),)
    limit = "no size limit is known" if enforced is None else f"the limit lets in {format_size(enforced)}"
    yield Finding(
        REQUEST_LIMIT_TOO_HIGH,
        f"A request to {endpoint} of over {format_size(safe.bytes)} is expected to exhaust {safe.bound}, and "
        f"{limit}. {_evidence(safe)}",
        remedies,
        source=traffic.source,
        labels=labels,
    )
    if largest and largest >= NEAR_SAFE_SIZE_RATIO * safe.bytes:
        yield Finding(
            REQUESTS_NEAR_SAFE_SIZE,
            f"{endpoint} has lately served a request of {format_size(largest)}, and one of over "
            f"{format_size(safe.bytes)} is expected to exhaust {safe.bound}. {_evidence(safe)}",
            remedies,
            source=traffic.source,
            labels=labels,
        )


def keep_limit(safe: SafeSize) -> tuple[str, ...]:
    """In place of advice to raise a limit past what memory allows."""
    return (
        f"Have clients split their requests. Do not raise the limit past {advised_limit(safe)} bytes: one of "
        f"over {format_size(safe.bytes)} is expected to exhaust {safe.bound}.",
        _more_room(safe),
    )


def _evidence(safe: SafeSize) -> str:
    growth = "faster than" if safe.is_superlinear else "in step with"
    others = f" That allows for {safe.concurrency} requests at once." if safe.concurrency > 1 else ""
    return (
        f"Memory grows {growth} size: a request of {format_size(safe.largest_seen_bytes)} takes about "
        f"{format_size(safe.largest_seen_cost_bytes)}, and there is room for {format_size(safe.room_bytes)}."
        f"{others}"
    )


def _set_limit(safe: SafeSize, largest: int, server: ConfiguredLimit | None) -> Iterator[str]:
    size = advised_limit(safe)
    if size < min(KIB, safe.largest_seen_bytes / 10):  # No limit helps where hardly anything fits.
        return
    own_setting = (
        server.how_to_raise.format(size=size)
        if server
        else f"Give headroom's middleware max_request_bytes={size}, or set {LIMIT_VARIABLE}={size}."
    )
    yield own_setting + (" Some of the requests now served would then get 413." if largest > size else "")
    yield (
        f"Or set a proxy's limit to {size} bytes (client_max_body_size in nginx, the proxy-body-size "
        "annotation in ingress-nginx, max_request_bytes in Envoy), and state it in requests.limit."
    )


def _more_room(safe: SafeSize) -> str:
    fewer = ", serve fewer at once" if safe.concurrency > 1 else ""
    return f"To serve larger requests, work through each in fixed batches{fewer}, or enlarge {safe.bound}."
