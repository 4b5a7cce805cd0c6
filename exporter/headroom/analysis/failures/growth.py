"""Adds to a failure's report why its pool had grown."""

from collections.abc import Mapping
from dataclasses import replace

from headroom.analysis.failures.report import Failure
from headroom.analysis.growth.diagnosis import Growth
from headroom.core.pools import PoolId

_OF_MEMORY = ("host_oom", "gpu_oom", "evicted")


def with_growth(failure: Failure, growth: Mapping[PoolId, Growth]) -> Failure:
    found = growth.get(failure.pool) if failure.pool else None
    if not found or failure.cause not in _OF_MEMORY or failure.certainty == "possible":
        return failure
    # A growth that left most of the room is not what ended it: one huge request may have.
    if not (found.remedies and found.took_most):
        earlier = f"Of the growth before it: {found.summary} {found.evidence}"
        return replace(failure, evidence=(*failure.evidence, earlier))
    return replace(
        failure,
        summary=f"{failure.summary} {found.summary}",
        evidence=(*failure.evidence, found.evidence),
        remedies=(*found.remedies, *failure.remedies),
    )
