"""Joins a recording's streams into series: usage, with the capacity that goes with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from headroom.core.errors import InputError
from headroom.core.pools import Kind
from headroom.core.units import GIB, MAX_BYTES, MIB
from headroom.tools.replay.amounts import PERCENT
from headroom.tools.replay.names import Role, Stream, kind_of, partners_of, words_of
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.player import Sample
from headroom.tools.replay.recording import Recording

# Pools count whole bytes. Percentages and bare small numbers are replayed as shares of a pool of this size.
NOMINAL_CAPACITY = 100 * GIB
NO_CAPACITY = MAX_BYTES

_ValueAt = Callable[[float], float]


@dataclass(frozen=True, slots=True)
class Series:
    """One pool's usage and capacity over time, ready to replay."""

    name: str
    kind: Kind
    samples: Iterator[Sample]
    count: int
    start: float
    end: float
    in_bytes: bool  # Otherwise only its shares mean anything.
    scale: float = 1  # What the input's values were multiplied by.


def list_names(streams: Sequence[object]) -> str:
    """The first five names, quoted, for a message."""
    more = f" and {len(streams) - 5} more" if len(streams) > 5 else ""
    return ", ".join(repr(str(stream)[:120]) for stream in streams[:5]) + more


def join_series(recording: Recording, options: ReadOptions, needs_capacity: bool = True) -> list[Series]:
    """Without `needs_capacity`, usage that has none is given `NO_CAPACITY`."""
    streams = [stream for stream in recording.streams if stream.count]
    if not streams:
        raise InputError("there are no samples")
    if all(stream.role == "capacity" for stream in streams) and not options.capacity:
        raise InputError(f"there is no usage, only {list_names(streams)}; if that is usage, add --capacity")
    measured = _choose_measured(streams, options)
    others = [stream for stream in streams if stream not in measured]
    capacities = [] if options.capacity else [stream for stream in others if stream.role == "capacity"]
    remainders = [stream for stream in others if stream.role == "available"]
    joined, unbounded = [], []
    for stream in measured:
        capacity = _only_partner(stream, capacities, measured)
        remainder = _only_partner(stream, remainders, measured) if stream.role == "used" else None
        if capacity or remainder or options.capacity or stream.unit == PERCENT:
            joined.append(_join(recording, stream, capacity, remainder, options))
        elif stream.role == "used" and not needs_capacity:
            joined.append(_without_capacity(recording, stream, options))
        else:
            unbounded.append(stream)
    if not joined:
        if capacities:
            raise InputError(
                f"no capacity has the labels of {list_names(unbounded)}: {list_names(capacities)}"
            )
        raise InputError(f"no capacity is given for {list_names(unbounded)}; add one, like --capacity 16GiB")
    if unbounded:
        recording.notes.append(f"left out, for want of a capacity: {list_names(unbounded)}")
    return joined


def _choose_measured(streams: list[Stream], options: ReadOptions) -> list[Stream]:
    """The streams that each become a series, with their roles settled."""
    by_role: dict[Role | None, list[Stream]] = {"used": [], "available": [], "capacity": [], None: []}
    for stream in streams:
        by_role[stream.role].append(stream)
    unnamed, available = by_role[None], by_role["available"]
    if options.available:
        measured, role = (available + unnamed or by_role["used"] or streams), "available"
    elif by_role["used"] or not available:
        measured, role = (by_role["used"] + unnamed or streams), "used"  # A lone `cache_size` is usage.
    elif unnamed:
        raise InputError(f"it is not clear which holds usage: {list_names(streams)}; choose with --column")
    else:
        measured, role = available, "available"
    # `used_percent` beside `used` is the same pool again.
    in_sizes = {_what_is_measured(stream) for stream in measured if stream.unit != PERCENT}
    measured = [s for s in measured if s.unit != PERCENT or _what_is_measured(s) not in in_sizes]
    for stream in measured:
        stream.role = "used" if role == "used" else "available"
    return measured


def _what_is_measured(stream: Stream) -> tuple[object, ...]:
    return stream.role, tuple(stream.subject()), frozenset(stream.labels.items())


def _only_partner(stream: Stream, candidates: list[Stream], measured: list[Stream]) -> Stream | None:
    partners = partners_of(stream, candidates)
    # Telegraf gives `free`, `available` and `available_percent`. What can be had is the second.
    partners = [other for other in partners if other.unit != PERCENT] or partners
    partners = [other for other in partners if "available" in words_of(other.name)] or partners
    if len(partners) > 1:
        raise InputError(
            f"{list_names([stream])} could go with any of {list_names(partners)}; give one capacity, "
            "with --capacity, --capacity-column or a narrower query"
        )
    if partners and partners[0].subject() not in ([], stream.subject()):
        # "RAM total" is not the capacity of "swap used" if there is a "RAM used".
        subject = partners[0].subject()
        if any(other.subject() == subject for other in measured):
            return None
    return partners[0] if partners else None


def _join(
    recording: Recording,
    stream: Stream,
    capacity: Stream | None,
    remainder: Stream | None,
    options: ReadOptions,
) -> Series:
    start, end, count, most = recording.extent(stream)
    if count < stream.count:
        recording.notes.append(
            f"{stream.count - count:,} values of {list_names([stream])} repeat a time; the fullest was "
            "taken. If they are of several pools, give the column that tells them apart the title `series`"
        )
    _refuse_serial_dates(start, end, count)
    given = options.capacity or (100 if stream.unit == PERCENT and not capacity else None)
    if capacity:
        largest = recording.extent(capacity)[3]
    else:
        largest = given or most + (recording.extent(remainder)[3] if remainder else 0)
    if largest < 1e-6:
        raise InputError(f"the capacity of {list_names([stream])} is 0; give one, like --capacity 16GiB")
    in_bytes = largest >= MIB or (capacity or stream).unit == 1
    if stream.unit != PERCENT and not largest / 10_000 <= most <= largest * 2:
        recording.notes.append(
            f"{list_names([stream])} peaks at {most:,.6g}, against a capacity of {largest:,.6g}; "
            "if their units differ, add --unit"
        )
    limit = _step_function(recording, capacity) if capacity else (lambda _: given) if given else None
    left = (
        _step_function(recording, remainder)
        if remainder and remainder.unit == stream.unit != PERCENT
        else None
    )
    if limit is None and left is None:
        raise InputError(f"no capacity is given for {list_names([stream])}; add one, like --capacity 16GiB")
    scale = 1 if in_bytes else NOMINAL_CAPACITY / largest
    samples = _samples(recording, stream, limit, left, scale)
    return Series(str(stream), options.kind or kind_of(stream), samples, count, start, end, in_bytes, scale)


def _without_capacity(recording: Recording, stream: Stream, options: ReadOptions) -> Series:
    start, end, count, most = recording.extent(stream)
    _refuse_serial_dates(start, end, count)
    samples = (
        (time, math.ceil(used), NO_CAPACITY, NO_CAPACITY) for time, used in recording.read(stream, "max")
    )
    in_bytes = most >= MIB or stream.unit == 1
    return Series(str(stream), options.kind or kind_of(stream), samples, count, start, end, in_bytes)


def _refuse_serial_dates(start: float, end: float, count: int) -> None:
    """A spreadsheet counts days from 1900. As seconds, these would be samples at over 20 a second."""
    if 40_000 < start < end < 60_000 and (end - start) / count < 0.05:
        raise InputError(f"times such as {start} look like a spreadsheet's day numbers; format them as dates")


def _step_function(recording: Recording, stream: Stream) -> _ValueAt:
    """The stream's latest value at each time asked for, in order. Its first also serves before it starts."""
    values = recording.read(stream, "min")
    _, current = next(values)
    upcoming = next(values, None)

    def value_at(time: float) -> float:
        nonlocal current, upcoming
        while upcoming and upcoming[0] <= time:
            current, upcoming = upcoming[1], next(values, None)
        return current

    return value_at


def _samples(
    recording: Recording, stream: Stream, limit: _ValueAt | None, left: _ValueAt | None, scale: float
) -> Iterator[Sample]:
    is_used, is_percent = stream.role == "used", stream.unit == PERCENT
    for time, amount in recording.read(stream, "max" if is_used else "min"):
        available = left(time) if left else 0.0
        capacity = limit(time) if limit else amount + available
        if capacity * scale < 1:
            continue  # cAdvisor's way of saying that there is no limit.
        if is_percent:
            amount *= capacity / 100
        used = amount if is_used else max(capacity - amount, 0)
        if not left:
            available = max(capacity - used, 0)
        yield time, round(min(used * scale, MAX_BYTES)), round(available * scale), round(capacity * scale)
