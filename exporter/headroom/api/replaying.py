"""`headroom.replay`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from headroom.alerts.muting import Muting
from headroom.api.arguments import PathName, parse_arguments
from headroom.config.load import load_config
from headroom.core.errors import InputError
from headroom.core.pools import Kind
from headroom.core.reserve import parse_reserve
from headroom.core.units import parse_duration
from headroom.tools.replay.amounts import parse_unit
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.inputs import parse_capacity, parse_zone, prometheus_at, replay_input
from headroom.tools.replay.options import DateOrder, ReadOptions
from headroom.tools.replay.prometheus import QueryInput, QueryRange
from headroom.tools.replay.reserves import Reserves
from headroom.tools.replay.result import ReplayResult


def replay(
    file: PathName | None = None,
    *,
    capacity: int | str | None = None,
    available: bool = False,
    unit: str | None = None,
    kind: Kind | None = None,
    config: PathName | None = None,
    columns: Sequence[str] = (),
    capacity_column: str | None = None,
    time_column: str | None = None,
    date_order: DateOrder | None = None,
    decimal_mark: Literal[".", ","] | None = None,
    timezone: str | None = None,
    prometheus: str | None = None,
    query: str | None = None,
    capacity_query: str | None = None,
    start: str | None = None,
    end: str | None = None,
    step: float | str | None = None,
    reserve: int | str | None = None,
) -> ReplayResult:
    """Show what would have fired on a file of recorded usage, or on a query. Raise InputError for bad input.

    The arguments are the flags of `headroom replay`.
    """
    parsed = parse_arguments(
        {"capacity": capacity, "unit": unit, "timezone": timezone, "step": step},
        {"capacity": parse_capacity, "unit": parse_unit, "timezone": parse_zone, "step": parse_duration},
    )
    step_seconds = parsed.pop("step", None)
    options = ReadOptions(
        kind=kind,
        available=available,
        columns=[columns] if isinstance(columns, str) else columns,
        capacity_column=capacity_column,
        time_column=time_column,
        date_order=date_order,
        decimal_mark=decimal_mark,
        **parsed,
    )
    source: FileInput | QueryInput
    if file is None and prometheus and query:
        span = QueryRange.parse(start, end, step_seconds, options)
        source = QueryInput(prometheus_at(prometheus), query, capacity_query, span, options)
    elif file is not None and not any((prometheus, query, capacity_query, start, end, step)):
        source = FileInput(os.fspath(file), options)
    else:
        raise InputError("give either a file, or both prometheus and query")
    settings = load_config(Path(config) if config else None)
    notes: list[str] = []
    stated = parse_arguments({"reserve": reserve}, {"reserve": parse_reserve}).get("reserve")
    muting, reserves = Muting(settings.mute), Reserves(settings.volumes, stated)
    outcomes = replay_input(source, options, settings.thresholds, notes, muting=muting, reserves=reserves)
    return ReplayResult.of(source.name, outcomes, notes)
