"""Finds a table's separator and header, and what each of its columns is for."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from headroom.core.errors import InputError
from headroom.tools.replay import influx
from headroom.tools.replay.amounts import is_missing, looks_like_amount
from headroom.tools.replay.names import Role, role_of, words_of
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.series import list_names

MAX_COLUMNS = 10_000

_DELIMITERS = "\t;,|"
_TIME_WORDS = frozenset({"time", "timestamp", "ts", "date", "datetime", "epoch", "seconds", "t"})
# A table with one row per series and time has columns like these. A comment splits nothing.
_NAME_COLUMNS = frozenset({"series", "metric", "name"})
_LABEL_WORDS = _NAME_COLUMNS.union(
    [
        "host",
        "hostname",
        "instance",
        "node",
        "pod",
        "container",
        "namespace",
        "job",
        "pool",
        "kind",
        "volume",
    ],
    ["mount", "mountpoint", "filesystem", "device", "gpu", "index", "uuid"],
)
# Numbers that say whose a row is, and are never an amount: `pid`, `gpuid`, `Device ID`, `local_rank`.
_IDENTIFIER = re.compile(
    rf"(?:{'|'.join(sorted(_LABEL_WORDS))}|card|core|disk|dev|worker|process|machine)(?:id|idx|index|num|number|no)"
    r"|p?pid|(?:local)?rank|minornumber"
)
_TIME_LIKE = re.compile(r"[-+]?[\d.,' ]+(?:[eE][-+]?\d+)?|.*\d:\d\d.*|.*\d[-/. ]\w+[-/.,] ?\d\d.*")


@dataclass(frozen=True, slots=True)
class Layout:
    delimiter: str
    header: list[str]
    rows_above: int  # Before the first row of data.
    times: list[int]  # Two where the date and the time of day are apart.
    labels: list[int]
    name: int | None  # The column that names each row's metric.
    values: dict[int, Role | None]  # With the role that the user gave it.
    unused: list[str]
    fields: Sequence[str] = ()  # The values of Flux's `_field` that the user chose.


def find_layout(lines: Sequence[str], options: ReadOptions) -> Layout:
    """Work out a table's layout from its first `lines`."""
    delimiter = _find_delimiter(lines)
    rows = [_strip_cells(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    first = next((index for index, row in enumerate(rows) if _is_data(row)), None)
    if first is None:
        raise InputError("there are no samples; expected rows of time,used,capacity, or Prometheus JSON")
    titles = [row for row in rows[:first] if sum(map(bool, row)) > 1 and not row[0].startswith("sep=")]
    header = next((row for row in reversed(titles) if _TIME_WORDS & set(words_of(" ".join(row)))), None)
    header = header or (titles[-1] if titles else _default_header(rows[first]))
    data = [row + [""] * (len(header) - len(row)) for row in rows[first:] if _is_data(row)]

    times = _find_times(header, data[0], options)
    rest = [index for index, title in enumerate(header) if index not in times and title]
    rest = sorted({*rest} - influx.bookkeeping(header))
    fields = [name for name in options.columns if influx.FIELD in header and name not in header]
    chosen: dict[int, Role | None] = {
        _index_of(name, header): "available" if options.available else "used"
        for name in options.columns
        if name not in fields
    }
    if options.capacity_column:
        chosen[_index_of(options.capacity_column, header)] = "capacity"
    tags = influx.tag_columns(header, rows[:first])
    open_to_guess = [index for index in rest if index not in chosen]
    labels = [index for index in open_to_guess if index in tags or _is_label(header[index], index, data)]
    labels = sorted(labels + _telling_apart(open_to_guess, times + labels, header, data))
    name = next((i for i in labels if header[i].lower().strip("_") in _NAME_COLUMNS - {"name"}), None)
    if influx.is_flux(header):
        name = header.index(influx.FIELD) if influx.FIELD in header else None
    numeric = [i for i in sorted({*rest} - {*labels}) if role_of(header[i]) or _is_numeric(i, data)]
    if influx.is_flux(header) and influx.VALUE in header:
        numeric = [header.index(influx.VALUE)]  # Its first rows may be those of a field of text.
    values = {**dict.fromkeys(numeric if fields else columns_to_read(numeric, header, options)), **chosen}
    if not values:
        raise InputError(f"no column holds usage: {list_names(header)}; choose one with --column")
    unused = [header[index] for index in numeric if index not in values]
    labels = [index for index in labels if index != name]
    return Layout(delimiter, header, first, times, labels, name, values, unused, fields)


def _strip_cells(row: list[str]) -> list[str]:
    if len(row) > MAX_COLUMNS and any(row[MAX_COLUMNS:]):
        raise InputError(f"there are more than {MAX_COLUMNS:,} columns")
    return [cell.strip() for cell in row[:MAX_COLUMNS]]  # A spreadsheet may pad a row with empty cells.


def _find_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that cuts the most lines into the same number of cells."""
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):
        return declared[1]

    def agreement(delimiter: str) -> int:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter) if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS, key=agreement)
    return best if agreement(best) else " "


def _is_data(row: list[str]) -> bool:
    """Whether a row has a time and a number, unlike a title such as "Exported on,2025-01-31"."""
    cells = [cell for cell in row if len(cell) < 100]
    amounts = {index for index, cell in enumerate(cells) if looks_like_amount(cell)}
    return not (row and row[0].startswith("#")) and any(
        _TIME_LIKE.fullmatch(cell) and len(amounts) > (index in amounts) for index, cell in enumerate(cells)
    )


def _default_header(row: list[str]) -> list[str]:
    if len(row) > 3:
        raise InputError("there is no header; add one that names the columns time, used and capacity")
    return ["time", "used", "capacity"][: len(row)]


def _index_of(name: str, header: list[str]) -> int:
    for index, title in enumerate(header):
        if title.casefold() == name.strip().casefold():
            return index
    raise InputError(f"there is no column {name!r}, only {list_names(header)}")


def _find_times(header: list[str], row: list[str], options: ReadOptions) -> list[int]:
    if options.time_column:
        return [_index_of(options.time_column, header)]
    if influx.is_flux(header):
        return [header.index("_time")]
    plain = [title.lower() for title in header]
    if "date" in plain and "time" in plain and re.match(r"\d\d?:\d\d", row[plain.index("time")]):
        return [plain.index("date"), plain.index("time")]
    timelike = {index for index in range(len(header)) if _TIME_LIKE.fullmatch(row[index][:100])}
    named = [index for index, title in enumerate(header) if _TIME_WORDS & set(words_of(title))]
    dated = [index for index in sorted(timelike) if not looks_like_amount(row[index])]
    found = sorted(named, key=lambda i: (plain[i] not in ("time", "timestamp"), i not in timelike)) + dated
    if not found and (role_of(header[0]) or 0 not in timelike):
        raise InputError(f"no column holds the time: {list_names(header)}; choose one with --time-column")
    return found[:1] or [0]


def _is_numeric(index: int, data: list[list[str]]) -> bool:
    """A column that is empty so far counts: its series may start later."""
    cells = [row[index] for row in data if not is_missing(row[index])]
    return not cells or sum(map(looks_like_amount, cells)) > len(cells) / 2


def _is_label(title: str, index: int, data: list[list[str]]) -> bool:
    words = words_of(title)
    if title.lower() == "series":
        return True
    if _is_identifier(title):
        return not "".join(words).endswith(("pid", "processid"))  # A restart does not begin another pool.
    if not words or not _LABEL_WORDS.union({"id"}).issuperset(words) or words == ("id",):
        return False
    # `gpu` or `host` may be the legend of a series. A GPU's number comes back, row after row.
    cells = [row[index] for row in data]
    repeats = len(set(cells)) < len(cells) and all(cell.isdigit() and len(cell) < 3 for cell in cells)
    return not _is_numeric(index, data) or repeats


def _is_identifier(title: str) -> bool:
    return _IDENTIFIER.fullmatch("".join(words_of(title))) is not None


def _telling_apart(
    columns: list[int], keys: list[int], header: list[str], data: list[list[str]]
) -> list[int]:
    """Where rows share a time, the columns of any title that say which series each is of.

    Such a column has a few values, none of which is missing, and with it at most half as many rows clash.
    """

    def clashes(more: list[int]) -> int:
        return len(whole) - len({tuple(row[index] for index in keys + more) for row in whole})

    whole = {tuple(row) for row in data}
    has_usage = any(role_of(title) in ("used", "available") for title in header)
    found: list[int] = []
    before = clashes([])
    for index in columns:
        if before < len(whole) / 3:
            break
        cells = {row[index] for row in whole}
        is_name = _is_identifier(header[index]) or not _is_numeric(index, data)
        is_number = all(cell.isdigit() and len(cell) < 3 for cell in cells) and len(cells) <= len(whole) / 2
        is_number = is_number and has_usage  # Otherwise it may be the usage itself.
        may_be_label = not (role_of(header[index]) or index in keys)
        if may_be_label and (is_name or is_number) and all(cells) and clashes([*found, index]) <= before / 2:
            found.append(index)
            before = clashes(found)
    return found


def columns_to_read(numeric: list[int], header: list[str], options: ReadOptions) -> list[int]:
    """The numeric columns to read. If some are named as usage, those with unclear names are left out."""
    numeric = [index for index in numeric if not _is_identifier(header[index])]
    roles = {index: role_of(header[index]) for index in numeric}
    wanted: set[Role | None] = {"used", "available", "capacity", None}
    if options.columns:
        wanted = {"capacity"}
    elif {"used", "available" if options.available else "used"} & set(roles.values()):
        wanted.remove(None)
    if options.capacity or options.capacity_column:
        wanted -= {"capacity"} if len(numeric) > 1 else set()
    return [index for index in numeric if roles[index] in wanted]
