"""What was found of one process's growth, and of a pool's."""

from dataclasses import dataclass
from typing import Literal

GrowthCause = Literal["leak", "fragmentation", "cache", "load", "traffic", "unknown"]
Pattern = Literal[
    "steady",  # Live memory rises by as much for each request as before: a leak, or a cache far from full.
    "slowing",  # By less and less for each request.
    "unused",  # What rises is free memory that the allocator cannot use.
    "reserved",  # What rises is PyTorch's cache of whole segments.
    "concurrency",  # Memory follows the number of requests in flight, which has risen.
    "peaks",  # Tensors peak higher, and are freed as before.
    "first_request",  # One step, as an endpoint was first used.
    "mixed",  # Live and free memory have both risen.
    "unclear",
]


@dataclass(frozen=True, slots=True)
class GrowthDiagnosis:
    """How one process's memory grew."""

    pattern: Pattern
    since: float
    seconds: float
    grown: float
    top_at: float  # When it first came near to its latest level.
    free_grown: float | None = None  # The part that the allocator holds unused, if it says.
    endpoint: str | None = None
    # At first and lately: the bytes kept for each request, the requests in flight, or the tensors' peak.
    change: tuple[float, float] | None = None
    bytes_per_request: float | None = None  # Lately, over the requests to every endpoint.


@dataclass(frozen=True, slots=True)
class Growth:
    """Why a pool grew."""

    cause: GrowthCause
    summary: str
    evidence: str
    remedies: tuple[str, ...]
    endpoint: str | None = None
    took_most: bool = False  # It has taken more than is still available.
    rules_out_a_load: bool = False  # Serving requests is what makes it grow, and it has not stopped.
