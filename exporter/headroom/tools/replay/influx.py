"""InfluxDB's CSV: Flux's, with or without its annotations, and InfluxQL's."""

import re
from collections.abc import Mapping, Sequence

MEASUREMENT = "_measurement"
FIELD = "_field"
VALUE = "_value"

_FLUX_BOOKKEEPING = frozenset({"result", "table", "_start", "_stop"})
_TAG = re.compile(r"(?:^|,)((?:[^=,\\]|\\.)+)=((?:[^,\\]|\\.)*)")


def is_flux(header: Sequence[str]) -> bool:
    return "_time" in header and not {"table", MEASUREMENT, FIELD, VALUE}.isdisjoint(header)


def is_influxql(header: Sequence[str]) -> bool:
    return list(header[:3]) == ["name", "tags", "time"] or list(header[:2]) == ["name", "time"]


def bookkeeping(header: Sequence[str]) -> set[int]:
    """The columns that describe the query, and not what was measured."""
    return {index for index, title in enumerate(header) if title in _FLUX_BOOKKEEPING and is_flux(header)}


def tag_columns(header: Sequence[str], rows_above: Sequence[Sequence[str]]) -> set[int]:
    """The columns that are certain to tell series apart, whatever they hold."""
    if is_influxql(header):
        return {0, 1} if header[1] == "tags" else {0}
    if not is_flux(header):
        return set()
    if VALUE in header:
        return {index for index, title in enumerate(header) if title != VALUE}
    group = next((row for row in rows_above if row and row[0] == "#group"), ())
    return {index for index, cell in enumerate(group) if cell == "true"}


def influxql_labels(cells: Mapping[str, str]) -> dict[str, str]:
    """A row's labels, with `name` as its measurement and `tags`, such as `host=a,path=/b`, taken apart."""
    labels = {MEASUREMENT if title == "name" else title: cell for title, cell in cells.items()}
    tags = _TAG.findall(labels.pop("tags", ""))
    return labels | {key: re.sub(r"\\(.)", r"\1", value) for key, value in tags}
