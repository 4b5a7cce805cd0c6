"""Names the cause of a pool's growth from how its processes grew, and puts the evidence into words."""

from collections.abc import Sequence
from typing import NamedTuple

from headroom.analysis.growth.diagnosis import Growth, GrowthCause, GrowthDiagnosis, Pattern
from headroom.analysis.growth.patterns import MOST
from headroom.analysis.remedies.growth import growth_remedies, recycling_remedy
from headroom.core.pools import Pool
from headroom.core.text import printable
from headroom.core.units import format_duration, format_size

# Until a cache nears its bound it is a leak in every figure. So steady growth is called a leak only once it
# has taken this share of the room, when no bound is likely to come in time.
LEAK_SHARE = 2 / 3
POOL_SHARE = 0.6  # Of a pool's growth. No more, since an episode leaves out spikes and its last point.
BUSY_POOL_SHARE = 0.4  # Memory that follows the requests in flight is all spikes.

_CAUSES: dict[Pattern, GrowthCause] = {
    "slowing": "cache",
    "reserved": "cache",
    "unused": "fragmentation",
    "concurrency": "traffic",
    "peaks": "traffic",
    "first_request": "load",
}
_SUMMARIES: dict[Pattern, str] = {
    "steady": "It is a leak, or a cache that has not begun to level off",
    "slowing": "The cause is a cache that fills",
    "reserved": "The cause is PyTorch's own cache",
    "unused": "The cause is fragmentation, not a leak",
    "concurrency": "The cause is more traffic, not a leak",
    "peaks": "The cause is heavier traffic, not a leak",
    "first_request": "The cause is a load on first use",
    "mixed": "It has more than one cause",
    "unclear": "The cause is unknown",
}


class Grower(NamedTuple):
    worker: str
    server: str | None
    diagnosis: GrowthDiagnosis


def explain(pool: Pool, pool_growth: float, growers: Sequence[Grower], processes: int) -> Growth:
    """`pool_growth` covers the largest grower's episode. `processes` counts those that did not grow, too."""
    worker, server, found = max(growers, key=lambda grower: grower.diagnosis.grown)
    alike = [grower.diagnosis for grower in growers if grower.diagnosis.pattern == found.pattern]
    grown, on_device = sum(each.grown for each in alike), pool.id.kind == "gpu"
    evidence = _gained(worker, found)
    if len(alike) > 1:
        evidence += f" ({len(alike) - 1} more grew in the same way)"
    room = pool.available + max(pool_growth, grown)  # What was left when it began.
    least_share = BUSY_POOL_SHARE if found.pattern == "concurrency" else POOL_SHARE
    if grown < MOST * sum(grower.diagnosis.grown for grower in growers) or grown < least_share * pool_growth:
        return Growth("unknown", f"{_SUMMARIES['unclear']}.", f"{evidence}, but that is only part of it.", ())
    cause, summary = _CAUSES.get(found.pattern, "unknown"), _SUMMARIES[found.pattern]
    if found.pattern in ("steady", "slowing") and found.free_grown is None:
        cause, summary = (
            "unknown",
            "The cause is unknown, since the allocator does not say what it holds free",
        )
    elif found.pattern == "steady" and grown >= LEAK_SHARE * room:
        cause, summary = "leak", "The cause is a leak"
    blamed = {each.endpoint for each in alike} - {None}
    endpoint = found.endpoint if len(blamed) == 1 else None
    remedies = list(growth_remedies(found.pattern, endpoint, server, on_device))
    if found.bytes_per_request:
        remedies.append(
            recycling_remedy(server, (grown + pool.available) / processes, found.bytes_per_request)
        )
    summary += f", in requests to {printable(endpoint)}." if endpoint else "."
    evidence += f"{_detail(found, on_device)}."
    return Growth(cause, summary, evidence, tuple(remedies), endpoint, took_most=grown > room / 2)


def overtaken(grower: Grower, later: float) -> Growth:
    """For a pool that has taken `later` more since its processes stopped growing."""
    evidence = (
        f"{_gained(grower.worker, grower.diagnosis)}, but has since been level while the pool took "
        f"{format_size(later)} more."
    )
    return Growth("unknown", f"{_SUMMARIES['unclear']}.", evidence, ())


def _gained(worker: str, found: GrowthDiagnosis) -> str:
    return f"{printable(worker)} gained {format_size(found.grown)} in {format_duration(found.seconds)}"


def _detail(found: GrowthDiagnosis, on_device: bool) -> str:
    first, last = found.change or (0, 0)
    free = format_size(min(found.free_grown or 0, found.grown))
    match found.pattern:
        case "steady" | "slowing" if found.change:
            kept = f"{format_size(first)} for each request at first, and {format_size(max(last, 0))} lately"
            return f", and kept {kept}"
        case "steady":
            return ", at a steady rate"
        case "unused" if on_device:
            return f", of which {free} is not in tensors, and mostly in fragments"
        case "unused":
            return f", of which {free} has been freed and is still held by glibc's malloc"
        case "reserved":
            return f", of which {free} is cached in whole segments, while its tensors peak no higher"
        case "concurrency":
            return f", in step with its requests in flight, which went from {first:.0f} to {last:.0f}"
        case "peaks":
            return f", as its tensors' peak went from {format_size(first)} to {format_size(last)}"
        case "first_request":
            return ", in one step at the endpoint's first request, and nothing at later ones"
        case "mixed":
            return f": {free} is freed and still held by the allocator, and the rest is in use"
    return ""
