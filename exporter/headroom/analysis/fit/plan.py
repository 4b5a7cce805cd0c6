"""The terms of a fit estimate: the room that a machine has, and what a model demands of each pool."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from headroom.core.facts.models import Room
from headroom.core.pools import Kind, PoolId
from headroom.core.units import format_size

Verdict = Literal["fits", "tight", "unknown", "does_not_fit"]
_BEST_FIRST: tuple[Verdict, ...] = ("fits", "tight", "unknown", "does_not_fit")


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=_BEST_FIRST.index, default=_BEST_FIRST[0])


class Span(NamedTuple):
    """The least and the most that is expected, usually of bytes."""

    low: int
    high: int

    def times(self, factor: float) -> "Span":
        return Span(int(self.low * factor), int(self.high * factor))

    def __str__(self) -> str:
        low, high = format_size(self.low), format_size(self.high)
        return low if low == high else f"{low} to {high}"


def total(*spans: Span) -> Span:
    return Span(sum(span.low for span in spans), sum(span.high for span in spans))


@dataclass(frozen=True, slots=True)
class Machine:
    """The pools that one server can draw on."""

    memory: tuple[Room, ...] = ()  # The host's and the cgroup's.
    devices: tuple[Room, ...] = ()  # In the order in which the server takes them.
    devices_unknown: bool = False  # There may be devices that could not be read.
    volumes: tuple[Room, ...] = ()  # Where files could go instead.
    neuron_cores: int = 0


@dataclass(frozen=True, slots=True)
class Demand:
    """What a model needs of one pool, what is there, and whether that is enough."""

    kind: Kind
    pool: str
    low_bytes: int
    high_bytes: int | None  # None: unknown.
    required_bytes: int  # The low end, less mapped file pages that the kernel can drop.
    available_bytes: int | None
    verdict: Verdict
    basis: str

    @property
    def pool_id(self) -> PoolId:
        return PoolId(self.kind, self.pool)

    @property
    def shortfall(self) -> int:
        return self.required_bytes - (self.available_bytes or 0)


def judge(
    pool: PoolId, need: Span, available: int | None, basis: str, *, bounded: bool = True, spare: int = 0
) -> Demand:
    """Compare a need with what is available.

    Without `bounded`, only its low end is known. `spare` is the part of that which the server can do without.
    """
    required = need.low - spare
    verdict: Verdict
    if available is not None and required > available:
        verdict = "does_not_fit"
    elif available is None or not bounded:
        verdict = "unknown"
    else:
        verdict = "fits" if need.high <= available else "tight"
    high = need.high if bounded else None
    return Demand(pool.kind, pool.name, need.low, high, required, available, verdict, basis)
