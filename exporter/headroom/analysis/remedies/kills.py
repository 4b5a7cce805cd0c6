"""What to change after the kernel has killed for memory."""

import math
from collections.abc import Iterator

from headroom.analysis.failures.report import Usage
from headroom.analysis.failures.trail import last_moments
from headroom.analysis.remedies.caches import memory_cache_remedy
from headroom.analysis.remedies.compilers import compiler_remedy
from headroom.core.units import GIB, MIB, format_size

MARGIN = 1.1  # Over the top of an estimate.
LOADING_GROWTH_RATIO = 0.1  # Of the limit, within the last minute.
LEVEL_RATIO = 0.02  # Growth begins where use leaves its lowest level by this much.
LARGE_SHARE = 0.2

AFTER_POSSIBLE_KILL = "Memory looked ample, so it may be a neighbour's kill: see `dmesg -T` on the host."


def limit_phrase(usage: Usage) -> str:
    if usage.kind == "host":
        return f"the host's {format_size(usage.limit)} of memory"
    return f"the {format_size(usage.limit)} memory limit of {usage.id}"


def after_kill(usage: Usage, estimated_need: int | None = None, server: str | None = None) -> Iterator[str]:
    """`estimated_need` is the most that the model is expected to take of the pool, if it is known.

    `server` is that of the worker that was killed.
    """
    largest = next(iter(usage.workers), None)
    if (
        largest
        and usage.workers[largest] > LARGE_SHARE * usage.limit
        and (advice := compiler_remedy(largest))
    ):
        yield advice
    on_host = usage.kind == "host"
    if estimated_need and estimated_need > usage.limit:
        size, why = estimated_need * MARGIN, f"the model needs up to {format_size(estimated_need)}"
        step = GIB if size > 2 * GIB else 64 * MIB
        quantity = f"{math.ceil(size / step)}Gi" if step == GIB else f"{math.ceil(size / step) * 64}Mi"
        more = (
            f"Use a machine with {quantity} of memory" if on_host else f"Raise the memory limit to {quantity}"
        )
        yield f"{more} ({why})."
    else:
        more = "Use a machine with more memory" if on_host else "Raise the memory limit"
        yield f"{more}. {_why_the_need_is_unknown(usage)}"
    if cache := memory_cache_remedy(server):
        yield cache
    if len([size for size in usage.workers.values() if size > LARGE_SHARE * usage.limit]) > 1:
        yield "Or run fewer workers: each holds its own copy of the model."
    if usage.shared > LARGE_SHARE * usage.limit:
        yield f"{format_size(usage.shared)} of it was tmpfs or shared memory: move those files to a disk."


def _why_the_need_is_unknown(usage: Usage) -> str:
    """A kill shows only that the need is above the limit, so no figure is given for it."""
    peak = max(last_moments(usage), key=lambda sample: sample.used)
    before = [sample for sample in usage.samples if sample.time <= peak.time]
    floor = min(sample.used for sample in before) + LEVEL_RATIO * usage.limit
    start = [sample for sample in before if sample.used <= floor][-1]
    if peak.used - start.used > LOADING_GROWTH_RATIO * usage.limit:
        rate = format_size((peak.used - start.used) / (peak.time - start.time))
        return f"Use was still rising by {rate}/s; `headroom check MODEL` gives the real need."
    if peak.available > LARGE_SHARE * usage.limit:
        return "It filled between two samples, so look for one huge request."
    return "If use creeps up for hours, it leaks and no limit will do."
