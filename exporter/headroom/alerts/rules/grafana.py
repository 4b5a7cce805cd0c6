"""Grafana-managed rules, as a provisioning file."""

import math
import re
from collections.abc import Mapping

from headroom.alerts.catalogue import ALERTS, outside
from headroom.alerts.rules import common, links, promql, tuning
from headroom.config.schema import Config
from headroom.core.findings import Alert

DEFAULT_DATASOURCE = "prometheus"
INTERVAL_SECONDS = 10  # Grafana's shortest.
_EXPRESSIONS = "__expr__"
# Any series that the query returns is a case, whatever its value, as in Prometheus.
_IS_PRESENT = "is_number($A) || is_nan($A) || is_inf($A)"


def provisioning_file(config: Config, selector: str, datasource: str = DEFAULT_DATASOURCE) -> str:
    alerts = tuning.unmuted((*ALERTS, outside.DATA_SOURCE_DOWN), config)
    group = {
        "orgId": 1,
        "name": "headroom",
        "folder": "headroom",
        "interval": promql.duration(INTERVAL_SECONDS),
        "rules": [_rule(alert, config, selector, datasource) for alert in alerts],
    }
    return common.to_yaml({"apiVersion": 1, "groups": [group]}, "grafana-rules")


def _rule(alert: Alert, config: Config, selector: str, datasource: str) -> object:
    expr = tuning.tuned_expr(alert, _without_records(alert.expr), config, selector)
    query = {"expr": promql.layout(expr), "instant": True, "range": False}
    return {
        "uid": re.sub(r"(?<=.)(?=[A-Z])", "-", alert.name).lower(),
        "title": alert.name,
        "condition": "B",
        "data": [
            _step("A", "prometheus", datasource, query),
            _step("B", _EXPRESSIONS, _EXPRESSIONS, {"type": "math", "expression": _IS_PRESENT}),
        ],
        "noDataState": "OK",
        # With "Error", each rule would raise an alert with its own severity and summary.
        "execErrState": "Alerting" if alert == outside.DATA_SOURCE_DOWN else "KeepLast",
        "for": promql.duration(alert.hold_seconds),
        "keepFiringFor": promql.duration(alert.linger_seconds),
        # While other cases remain, Grafana takes one that has ended for a missing series.
        "missing_series_evals_to_resolve": math.ceil(alert.linger_seconds / INTERVAL_SECONDS),
        "labels": common.labels(alert),
        "annotations": common.annotations(alert, config, "$values.A.Value") | links.panel_annotations(alert),
    }


def _step(name: str, kind: str, datasource: str, model: Mapping[str, object]) -> object:
    return {
        "refId": name,
        "datasourceUid": datasource,
        "relativeTimeRange": {"from": 600, "to": 0},
        "model": {"refId": name, "datasource": {"type": kind, "uid": datasource}, **model},
    }


def _without_records(expr: str) -> str:
    """Whoever uses Grafana's rules may be unable to load recording rules, so subqueries stand for them."""
    for name, recorded in outside.RECORDS.items():
        expr = re.sub(rf"(?<={name})\[(\w+)\]", r"[\1:5m]", expr).replace(name, f"({recorded})")
    return expr
