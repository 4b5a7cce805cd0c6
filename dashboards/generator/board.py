"""What both dashboards share: their frame, variables and selectors."""

import json
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef

from headroom.alerts import panels as linked

FLEET, INSTANCE = linked.FLEET_UID, linked.INSTANCE_UID
ROW_INSTANCE = "var-instance=${__data.fields.instance:percentencode}"  # In a table's link.
SOURCE = DataSourceRef("prometheus", "${datasource}")
NAMESPACE = 'namespace=~"$namespace"'
EVICTS = 'eviction!=""'  # Of `pool_info`: the kubelet evicts once nothing is available.

# The SDK gives these to every variable, link, annotation and table, though they belong to few or to none.
_STRAY_DEFAULTS = ("auto", "auto_min", "auto_count", "footer")


class Scope:
    """Spells a metric's selector: `scope("used_bytes", 'kind="gpu"')`."""

    def __init__(self, instance_matcher: str) -> None:
        self.matchers = f"{NAMESPACE}, {instance_matcher}"

    def __call__(self, metric: str, *more: str) -> str:
        return f"headroom_{metric}{{{', '.join((self.matchers, *more))}}}"

    def or_while_reporting(self, expr: str, value: int) -> str:
        """Nothing found counts as `value` only while headroom reports. Otherwise it stays unknown."""
        return f"{expr} or on () (count({self('build_info')}) * 0 + {value})"

    def time_left(self) -> str:
        inodes = f'label_replace({self("inode_time_to_exhaustion_seconds")}, "unit", "inodes", "", "")'
        return f"({self('time_to_exhaustion_seconds')} or {inodes})"

    def failure_times(self, window: str) -> str:
        """In milliseconds, as Grafana wants them."""
        return f"1000 * max_over_time({self('last_failure_timestamp_seconds')}[{window}])"


def variable(name: str, query: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(SOURCE)
        .query(query)
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.NATURAL_ASC)
    )


def any_of(name: str, query: str) -> dashboard.QueryVariable:
    """All is `.*`, which stays short on a fleet and also matches where the label is absent."""
    every = model.VariableOption(selected=True, text="All", value="$__all")
    return variable(name, query).multi(True).include_all(True).all_value(".*").current(every)


def frame(uid: str, title: str, description: str) -> dashboard.Dashboard:
    return (
        dashboard.Dashboard(f"headroom / {title}")
        .uid(uid)
        .description(description)
        .tags(["headroom"])
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .time("now-1h", "now")
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(any_of("namespace", 'label_values(headroom_build_info{namespace!=""}, namespace)'))
    )


def instances() -> str:
    return f"label_values(headroom_build_info{{{NAMESPACE}}}, instance)"


def address(uid: str, *variables: str) -> str:
    kept = ("${__url_time_range}", "${datasource:queryparam}", "${namespace:queryparam}")
    return f"/d/{uid}?" + "&".join((*kept, *variables))


def _tidy(fields: dict[str, Any]) -> dict[str, Any]:
    if fields.get("placement") == "inControlsMenu":  # Would hide links and annotations behind a button.
        del fields["placement"]
    return {key: value for key, value in fields.items() if key not in _STRAY_DEFAULTS}


def to_json(board: dashboard.Dashboard) -> str:
    document = json.loads(JSONEncoder().encode(board.build()), object_hook=_tidy)
    panels = [panel for top in document["panels"] for panel in (top, *top.get("panels", ()))]
    fixed = {each.title: each.id for each in (linked.FIRING, linked.NOT_REPORTING, *linked.INSTANCE_PANELS)}
    for number, panel in enumerate(panels, start=1):
        panel["id"] = fixed.get(panel["title"], number)
    return json.dumps(document, indent=2) + "\n"
