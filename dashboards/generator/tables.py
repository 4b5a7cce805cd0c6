"""Tables that fit a laptop's screen: the figure first, then what it is of, then where that is.

Many labels are joined into three columns, since Grafana gives each column room whether or not it is empty.
"""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from generator import board
from generator.board import SOURCE, Scope
from generator.panels import NEUTRAL, Steps, properties, query, thresholds
from headroom.alerts.panels import FIRING, INSTANCE_PANELS

WHERE = ("pod", "machine")
_TITLES = {"machine": "node or host", "eviction": "then"}
_WIDTHS = {
    "severity": 80,
    "alert": 220,
    "machine": 350,
    "cause": 150,
    "eviction": 80,
    "job": 200,
    "of": 100,
}  # The rest share what is left.
_FIGURE_WIDTH, _NARROW_FIGURE_WIDTH = 130, 100
_FOR_LINKS = ("instance", "panel")
_HIDDEN = {
    "custom.hidden": True,
    "custom.hideFrom": {"viz": True, "legend": False, "tooltip": False},
}  # 11, 12.
_SEVERITIES = {"critical": "red", "warning": "orange"}


class Figure(NamedTuple):
    """A column of values."""

    title: str
    unit: str
    steps: Steps = NEUTRAL
    largest_first: bool = False


def relabel(expr: str, label: str, value: str, source: str, pattern: str) -> str:
    return f'label_replace({expr}, "{label}", "{value}", "{source}", "{pattern}")'


def _join(expr: str, label: str, separator: str, *sources: str) -> str:
    return f'label_join({expr}, "{label}", "{separator}", ' + ", ".join(f'"{each}"' for each in sources) + ")"


def with_machine(expr: str) -> str:
    """Adds `machine`: the first of `node`, `host` and `instance`."""
    return relabel(
        _join(expr, "machine", " ", "node", "host", "instance"), "machine", "$1", "machine", " *([^ ]+).*"
    )


def with_subject(expr: str) -> str:
    """Adds `what`. On a node, a pool's name begins with its pod, which has a column of its own."""
    own_name = relabel(expr, "what", "$2", "pool", "([a-z0-9-]+/[a-z0-9.-]+[/:])?(.+)")
    joined = _join(own_name, "what", " ", "kind", "what", "unit", "endpoint", "source")
    return relabel(joined, "what", "$1", "what", " *(.*?) *")


def _described(expr: str, columns: tuple[str, ...]) -> str:
    if "what" in columns:
        expr = with_subject(expr)
    if "pod" in columns:
        expr = relabel(_join(expr, "place", "/", "namespace", "pod"), "place", "", "pod", "")
    return with_machine(expr) if "machine" in columns else expr


def listing(
    title: str,
    description: str,
    figures: Sequence[tuple[Figure | None, str]],
    columns: tuple[str, ...],
    empty: str,
) -> table.Panel:
    """A row for each series, sorted by the first figure. A label that no row has gets no column."""
    labels = ["place" if name == "pod" else name for name in columns]
    # Grafana numbers the values only if several queries answer, so the second must whenever the first does.
    exprs = [_described(expr, columns) for _, expr in figures]
    values = ["Value"]
    if len(exprs) > 1:
        exprs = [f"max by ({', '.join((*labels, 'instance', 'pool'))}) ({expr})" for expr in exprs]
        values = [f"Value #{ref_id}" for ref_id in ascii_uppercase[: len(exprs)]]
    shown = {name: figure for name, (figure, _) in zip(values, figures, strict=True) if figure}
    names = [*shown, *labels, *_FOR_LINKS]
    first = figures[0][0]
    order = {"field": values[0], "desc": first.largest_first} if first else {"field": labels[0]}
    panel = (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .targets(
            [
                query(e, ref).instant().format(PromQueryFormat.TABLE)
                for e, ref in zip(exprs, ascii_uppercase, strict=False)
            ]
        )
        .transformations(
            [
                *[_transform("merge")] * (len(exprs) > 1),
                _transform("filterFieldsByName", include={"names": names}),
                _transform("sortBy", sort=[order]),
                _transform("organize", indexByName={name: index for index, name in enumerate(names)}),
            ]
        )
        .unit("none")
        .cell_options(style.TableAutoCellOptions())
        .no_value(empty)
        .override_by_regexp(".*", properties({"noValue": "–"}))
        .span(24)
        .height(6)
    )
    for name in _FOR_LINKS:
        panel.override_by_name(name, properties(_HIDDEN))
    for name, label in zip(columns, labels, strict=True):
        if look := _look(name):
            panel.override_by_name(label, properties(look))
    for name, figure in shown.items():
        look = {
            "unit": figure.unit,
            "thresholds": thresholds(figure.steps).build(),
            "custom.cellOptions": {"type": "color-text"},
            "custom.width": _FIGURE_WIDTH if len(shown) == 1 else _NARROW_FIGURE_WIDTH,
            "displayName": figure.title,
        }
        panel.override_by_name(name, properties(look))
    return panel


def _look(column: str) -> dict[str, object]:
    look: dict[str, object] = {}
    if column in _WIDTHS:
        look["custom.width"] = _WIDTHS[column]
    if column == "severity":
        colours = {name: model.ValueMappingResult(color=colour) for name, colour in _SEVERITIES.items()}
        look |= {"custom.cellOptions": {"type": "color-text"}, "mappings": [model.ValueMap(colours)]}
    if column == "alert":
        link = board.address(board.INSTANCE, board.ROW_INSTANCE, "viewPanel=${__data.fields.panel}")
        look["links"] = [{"title": "Its graph", "url": link}]
        short = model.DashboardRegexMapOptions("/^Headroom(.*)/", model.ValueMappingResult("$1"))
        look["mappings"] = [model.RegexMap(short)]
    if column == "machine":
        link = board.address(board.INSTANCE, board.ROW_INSTANCE)
        look["links"] = [{"title": "This instance's pools, workers and requests", "url": link}]
    if column in (*_TITLES, "pod"):
        look["displayName"] = _TITLES.get(column, column)
    return look


def _transform(name: str, **options: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(name, options=options)


def firing(scope: Scope, *where: str) -> table.Panel:
    critical, warning = (scope("alert_firing", f'severity="{name}"') for name in _SEVERITIES)
    expr = relabel(f"topk(100, {critical}) or topk(100, {warning})", "panel", str(FIRING.id), "", "")
    for panel, alerts in INSTANCE_PANELS.items():
        expr = relabel(expr, "panel", str(panel.id), "alert", "|".join(alert.name for alert in alerts))
    return listing(
        FIRING.title,
        "Up to 100 of each severity. Each leads to its graph. The instance's status page has their remedies.",
        # A failure of no pool is told apart by its cause.
        [(None, _join(expr, "source", " ", "source", "cause", "worker", "device"))],
        ("severity", "alert", "what", *where),
        "None reported",
    )


def failures(scope: Scope, *where: str) -> table.Panel:
    return listing(
        "Recent failures",
        "The latest of each cause and pool, up to 100, including those of instances that have since gone.",
        [
            (
                Figure("when", "dateTimeFromNow", largest_first=True),
                f"topk(100, {scope.failure_times('$__range')})",
            )
        ],
        ("cause", "what", *where),
        "None reported",
    )


def what_to_set(scope: Scope, *where: str) -> table.Panel:
    limit = scope("suggested_limit_bytes")
    tightest = f"topk(50, {limit} / ({scope('capacity_bytes')} > 0))"

    def of(name: str) -> str:
        return f"({scope(name)} and {tightest})"

    figures = [
        (Figure("need / size", "percentunit", {None: "text", 1: "orange"}, largest_first=True), tightest),
        (Figure("limit", "bytes"), of("suggested_limit_bytes")),
        (Figure("request", "bytes"), of("suggested_request_bytes")),
    ]
    if "machine" not in where:  # There is no room for both.
        figures.append((Figure("max workers", "none"), of("suggested_max_workers")))
    return listing(
        "What to set",
        "From up to 14 days of peaks, for the 50 tightest pools. `headroom size` gives the reasons.",
        figures,
        ("what", *where),
        "No advice reported",
    )
