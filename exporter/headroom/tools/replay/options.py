"""The command-line options that say how to read an input."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Literal

from headroom.core.pools import Kind

DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True, slots=True)
class ReadOptions:
    kind: Kind | None = None
    capacity: int | None = None
    available: bool = False  # The values are what is left, whatever their names say.
    unit: int | None = None  # Bytes for each 1 of a value that states no unit.
    columns: Sequence[str] = ()
    capacity_column: str | None = None
    time_column: str | None = None
    date_order: DateOrder | None = None
    decimal_mark: str | None = None
    timezone: tzinfo | None = None  # Of dates that state none; UTC otherwise.
