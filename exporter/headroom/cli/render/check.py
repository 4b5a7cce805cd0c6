"""Formats the result of `headroom check` as text."""

from collections.abc import Iterator
from itertools import groupby

from headroom.analysis.fit.estimate import Estimate
from headroom.analysis.fit.plan import Demand, Span
from headroom.core.text import printable
from headroom.core.units import format_size

_VERDICTS = {
    "fits": "fits",
    "tight": "is tight",
    "does_not_fit": "does not fit",
    "unknown": "may or may not fit",
}


def _amount(demand: Demand) -> str:
    if demand.high_bytes is None:
        return f"at least {format_size(demand.low_bytes)}"
    return str(Span(demand.low_bytes, demand.high_bytes))


def _summary(demand: Demand) -> str:
    room = "an unknown amount" if demand.available_bytes is None else format_size(demand.available_bytes)
    short = f", at least {format_size(demand.shortfall)} short" if demand.verdict == "does_not_fit" else ""
    return f"{demand.verdict.replace('_', ' ')}: needs {_amount(demand)}, has {room}{short}"


def _lines(name: str, estimate: Estimate) -> Iterator[str]:
    yield f"{name} {_VERDICTS[estimate.verdict]}."
    for (kind, summary, basis), alike in groupby(estimate.demands, lambda d: (d.kind, _summary(d), d.basis)):
        yield ""
        yield f"{kind} {', '.join(demand.pool for demand in alike)}: {summary}"
        yield from (f"    {part}" for part in basis.split("; "))
    if estimate.remedies:
        yield ""
        yield "What would fit:"
        yield from (f"  - {remedy}" for remedy in estimate.remedies)


def describe(name: str, estimate: Estimate) -> str:
    """The verdict on a model, what it needs of each pool, and the changes that would make it fit."""
    return "\n".join(map(printable, _lines(name, estimate)))
