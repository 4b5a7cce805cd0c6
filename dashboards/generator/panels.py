"""Kinds of panel. Each has a unit, a description, and words for when it has no data."""

from collections.abc import Mapping
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

from generator.board import SOURCE, Scope

Steps = Mapping[float | None, str]  # The colour from each value upwards; None is the base.

NONE_FORESEEN = -1
TIME_LEFT: Steps = {None: "text", 0: "red", 4 * 3600: "orange", 4 * 86400: "text"}
NEUTRAL: Steps = {None: "text"}


def query(expr: str, ref_id: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(ref_id).expr(expr)


def properties(values: Mapping[str, object]) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in values.items()]


def thresholds(steps: Steps) -> dashboard.ThresholdsConfig:
    ordered = [model.Threshold(value, colour) for value, colour in steps.items()]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(ordered)


def number(
    title: str, description: str, expr: str, unit: str, steps: Steps, words: Mapping[int, str] | None = None
) -> stat.Panel:
    unknown = model.DashboardSpecialValueMapOptions(
        model.SpecialValueMatch.NULL, model.ValueMappingResult("unknown", "purple")
    )
    mappings: list[model.ValueMapping] = [model.SpecialValueMap(unknown)]
    if words:
        mappings.append(model.ValueMap({str(n): model.ValueMappingResult(text) for n, text in words.items()}))
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .with_target(query(expr).instant())
        .unit(unit)
        .no_value("unknown")
        .mappings(mappings)
        .thresholds(thresholds(steps))
        .graph_mode(style.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .span(4)
        .height(3)
    )


def soonest(scope: Scope) -> stat.Panel:
    return number(
        "First to run out",
        "Time until the first pool runs out, or the kubelet evicts for it, by headroom's forecast.",
        scope.or_while_reporting(f"min({scope.time_left()})", NONE_FORESEEN),
        "s",
        TIME_LEFT,
        {NONE_FORESEEN: "none foreseen"},
    )


def count(title: str, description: str, scope: Scope, series: str, colour: str) -> stat.Panel:
    # The base colour is the one that no data gets, so it must not be green.
    steps: Steps = {None: "text", 0: "green", 1: colour}
    return number(title, description, scope.or_while_reporting(f"count({series})", 0), "short", steps)


def alert_counts(scope: Scope) -> list[stat.Panel]:
    return [
        count(title, "As headroom judges them.", scope, scope("alert_firing", f'severity="{name}"'), colour)
        for title, name, colour in (("Critical alerts", "critical", "red"), ("Warnings", "warning", "orange"))
    ]


def graph(title: str, description: str, unit: str, series: Mapping[str, str], empty: str) -> timeseries.Panel:
    """`series` maps each legend to its query."""
    queries = [
        query(expr, ref_id).range().legend_format(legend)
        for ref_id, (legend, expr) in zip(ascii_uppercase, series.items(), strict=False)
    ]
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .targets(list(queries))
        .unit(unit)
        .min(0)
        .no_value(empty)
        .show_points(style.VisibilityMode.AUTO)
        .legend(common.VizLegendOptions().display_mode(style.LegendDisplayMode.LIST).show_legend(True))
        .tooltip(
            common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI).sort(style.SortOrder.DESCENDING)
        )
        .span(12)
        .height(8)
    )


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(style.StackingMode.NORMAL)).fill_opacity(35)


def line(colour: str, *, dashed: bool = False, fill: int = 0) -> list[model.DynamicConfigValue]:
    pattern = {"fill": "dash", "dash": [8, 6]} if dashed else {"fill": "solid"}
    return properties(
        {
            "color": {"mode": "fixed", "fixedColor": colour},
            "custom.lineStyle": pattern,
            "custom.fillOpacity": fill,
        }
    )
