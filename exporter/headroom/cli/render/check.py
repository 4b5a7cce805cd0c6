"""Formats the result of `headroom check` as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from headroom.analysis.fit.estimate import Estimate
from headroom.analysis.fit.plan import Demand, Span
from headroom.core.text import printable
from headroom.core.units import format_size
from headroom.tools.check.result import CheckResult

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


def _listed(heading: str, items: Sequence[str]) -> list[str]:
    return ["", heading, *(f"  - {item}" for item in items)] if items else []


def _lines(name: str, estimate: Estimate) -> Iterator[str]:
    yield f"{name} {_VERDICTS[estimate.verdict]}."
    for (kind, summary, basis), alike in groupby(estimate.demands, lambda d: (d.kind, _summary(d), d.basis)):
        yield ""
        yield f"{kind} {', '.join(demand.pool for demand in alike)}: {summary}"
        yield from (f"    {part}" for part in basis.split("; "))
    yield from _listed("What would fit:", estimate.remedies)


def describe(name: str, estimate: Estimate) -> str:
    """The verdict on a model, what it needs of each pool, and the changes that would make it fit."""
    return "\n".join(map(printable, _lines(name, estimate)))


def _figures(result: CheckResult) -> Iterator[str]:
    if (room := result.kv_room_bytes) is not None:
        yield f"Room for the KV cache on each device: {format_size(room)}"
    if result.max_context_tokens:
        yield f"Longest context that fits: {result.max_context_tokens:,} tokens"
    if result.max_sequences:
        yield f"Most sequences that fit: {result.max_sequences:,}"
    if result.max_workers:
        yield f"Most workers that fit: {result.max_workers:,}"


def describe_result(result: CheckResult) -> str:
    """As `describe`, followed by the most that fits and by what the answer rests on."""
    if result.problem:
        return printable(f"{result.name} {_VERDICTS[result.verdict]}: {result.problem}.")
    lines = list(_lines(": ".join(filter(None, (result.name, result.model))), result))
    if figures := list(_figures(result)):
        lines += ["", *figures]
    lines += _listed("Assumed:", result.assumed)
    lines += _listed("Not understood, and may bear on memory:", result.unknown_flags)
    lines += _listed("Cannot be seen from here, and may bear on memory:", result.unresolved)
    return "\n".join(map(printable, lines))
