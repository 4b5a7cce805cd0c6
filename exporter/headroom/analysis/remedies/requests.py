"""What to change when requests are too large, or the limit in force is not the one that was set."""

from headroom.core.facts.requests import ConfiguredLimit
from headroom.core.units import MIB, format_size

_CHECK_PROXY = (
    "If a proxy is in front, set its limit to {size} bytes too: client_max_body_size in nginx, the "
    "proxy-body-size annotation in ingress-nginx, max_request_bytes in Envoy."
)


def raised_size(limit: int, largest_request: int) -> int:
    """Twice what is needed, and no more than four times the limit: the largest may be a stranger's."""
    needed = min(max(limit, largest_request), 2 * limit or MIB)
    return -(-2 * max(needed, 1) // MIB) * MIB


def raise_limit(
    limit: int, largest_request: int, setting: ConfiguredLimit | None, *, is_known: bool
) -> tuple[str, ...]:
    """Unless the limit `is_known`, `limit` is the largest request that has been accepted."""
    if setting and setting.is_platform:
        return (setting.how_to_raise,)
    size = raised_size(limit, largest_request)
    raise_it = setting.how_to_raise if setting else "Raise the server's limit to {size} bytes."
    measure = () if is_known else ("Find the exact limit with `headroom probe URL`.",)
    return (raise_it.format(size=size), _CHECK_PROXY.format(size=size), *measure)


def close_the_gap(
    enforced: int, configured: int, server: ConfiguredLimit | None, *, is_upper_bound: bool
) -> tuple[str, ...]:
    """For an `enforced` limit below the `configured` one."""
    pitfall = server.trap if server else None
    if pitfall and enforced == pitfall.size:
        return (pitfall.remedy,)
    # If the real limit may be lower still, the pitfall may yet be the cause.
    suspected = (pitfall.remedy,) if pitfall and is_upper_bound and pitfall.size < enforced else ()
    accept = f"If {format_size(enforced)} is what you want, set requests.limit to {enforced}."
    return (*suspected, _CHECK_PROXY.format(size=configured), accept)
