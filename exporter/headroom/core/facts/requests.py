"""Facts about request sizes and their limits."""

from dataclasses import dataclass

from headroom.core.units import GIB, KIB, MIB


@dataclass(frozen=True, slots=True)
class ProbedLimit:
    """A fact."""

    endpoint: str
    source: str
    accepted: int  # The largest body that was accepted.
    is_limit: bool  # False if nothing larger was tried.


# Doubling at first; from 256 KiB to 128 MiB an edge at each common limit and a little below it.
BUCKETS = (
    *(KIB * 2**power for power in range(10)),
    *(768 * KIB, MIB, 1536 * KIB, 2_000_000, 2 * MIB, 3 * MIB, 4 * MIB, 5 * MIB, 6 * MIB, 6_553_500),
    *(size * MIB for size in (8, 10, 16, 25, 32, 50, 64, 100, 128, 256, 512)),
    GIB,
)


@dataclass(frozen=True, slots=True)
class EndpointTraffic:
    """A fact: the requests to one endpoint. Sizes that are not known are None."""

    endpoint: str
    source: str  # The input that last reported on it.
    bucket_counts: tuple[int, ...]  # One for each of BUCKETS, and one for what is larger; not cumulative.
    total_bytes: int
    rejections: int
    largest_accepted: int | None  # None until it has served a request with a body.
    smallest_rejected: int | None  # Always above `largest_accepted`.
    recent_requests: int
    recent_rejections: int
    recent_largest: int | None
    recent_largest_accepted: int | None


@dataclass(frozen=True, slots=True)
class IntakeCounts:
    """A fact: what became of one input's lines."""

    source: str
    counted: int
    unreadable: int  # Not about a request, or without its size.
    dropped: int  # Lost to overload.


@dataclass(frozen=True, slots=True)
class LimitPitfall:
    """A known way for a server to end up with another request size limit than the one it was given."""

    size: int  # The limit that it then has.
    remedy: str


@dataclass(frozen=True, slots=True)
class ConfiguredLimit:
    """A fact: the request size limit that somebody has asked for, or left at its default."""

    size: int
    origin: str  # Where the figure comes from.
    how_to_raise: str  # An instruction in which `{size}` stands for the new limit, in bytes.
    in_force: int | None = None  # What applies instead, if the server is known to ignore the setting.
    trap: LimitPitfall | None = None
    is_platform: bool = False  # Applied before the request reaches this machine, so no local probe sees it.
    # A 413 for less than this is no evidence of a limit in bytes.
    smallest_size_rejection: int = 0
    is_assumed: bool = False  # A default that some releases lack, so it is not taken to be enforced.
