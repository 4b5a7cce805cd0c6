"""Room that does not count, such as the share of a disk at which the kubelet begins to evict."""

import re
from dataclasses import dataclass, replace

from headroom.core.pools import Pool, PoolId
from headroom.core.units import MAX_TEXT_LENGTH, parse_size

_PERCENT = re.compile(r"(\d+\.?\d*|\.\d+)\s*%")


@dataclass(frozen=True, slots=True)
class Reserve:
    """A share of a pool's capacity, or an amount in its unit."""

    percent: float = 0.0
    amount: int = 0

    def of(self, capacity: int) -> int:
        return self.amount or int(capacity * self.percent / 100)


@dataclass(frozen=True, slots=True)
class ServerReserve:
    """Memory that a server keeps available by killing its own workers."""

    pool: PoolId
    size: int
    explanation: str
    remedy: str

    def applied_to(self, pool: Pool) -> Pool:
        """Of this and any reserve that the pool has, the larger is reached first."""
        if self.size <= (pool.reserve or 0):
            return pool
        whole = replace(pool, available=pool.available if pool.free is None else pool.free, eviction=None)
        return replace(with_reserve(whole, self.size), explanation=self.explanation, remedies=(self.remedy,))


def parse_reserve(text: str) -> Reserve:
    """Read `15%` or a size."""
    shown = text[:MAX_TEXT_LENGTH]
    if match := _PERCENT.fullmatch(text.strip()):
        if float(match[1]) >= 100:
            raise ValueError(f"{shown!r} would leave no room; it must be under 100%")
        return Reserve(percent=float(match[1]))
    if re.fullmatch(r"0?\.\d*[1-9]\d*", text.strip()):
        raise ValueError(f"{shown!r} is less than a byte; write a share like 15%")
    try:
        return Reserve(amount=int(parse_size(text)))
    except ValueError:
        raise ValueError(f"{shown!r} is neither a share nor a size; write it like 15% or 10GiB") from None


def with_reserve(pool: Pool, reserve: int) -> Pool:
    """The pool with `reserve` taken off what is available."""
    return replace(pool, available=max(0, pool.available - reserve), reserve=reserve, free=pool.available)
