"""Rules for Prometheus: a plain file, or the operator's PrometheusRule."""

from collections.abc import Iterable

from headroom.alerts.catalogue import DAEMON_ALERTS, POOL_ALERTS, outside
from headroom.alerts.rules import common, promql, tuning
from headroom.config.schema import Config
from headroom.core.findings import Alert

# A pool that cannot be read has no series, which must not pass for recovery.
_WHILE_UNKNOWN = (
    " or (max without (alertname, alertstate, origin, severity)"
    ' (ALERTS{alertname="%s", alertstate="firing"}) and ignoring (host) %s)'
)


def rule_file(config: Config, selector: str) -> str:
    return common.to_yaml(_spec(config, selector), "rules")


def prometheus_rule(
    config: Config,
    selector: str,
    name: str | None = None,
    namespace: str | None = None,
    labels: Iterable[tuple[str, str]] = (),
) -> str:
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {
            "name": name or "headroom",
            **({"namespace": namespace} if namespace else {}),
            "labels": {"app.kubernetes.io/name": "headroom"} | dict(labels),
        },
        "spec": _spec(config, selector),
    }
    return common.to_yaml(resource, "rules --format prometheus-rule")


def _spec(config: Config, selector: str) -> object:
    def query(expr: str) -> str:
        return promql.layout(promql.with_selector(promql.with_settings(expr, config), selector))

    def rule(alert: Alert) -> object:
        expr = tuning.tuned_expr(alert, alert.expr, config, selector)
        if alert in POOL_ALERTS:
            expr += _WHILE_UNKNOWN % (alert.name, promql.with_selector("headroom_pool_unknown", selector))
        return {
            "alert": alert.name,
            "expr": promql.layout(expr),
            "for": promql.duration(alert.hold_seconds),
            "keep_firing_for": promql.duration(alert.linger_seconds),
            "labels": common.labels(alert),
            "annotations": common.annotations(alert, config, "$value"),
        }

    def rules(alerts: Iterable[Alert]) -> list[object]:
        return [rule(alert) for alert in tuning.unmuted(alerts, config)]

    records = [{"record": name, "expr": query(expr)} for name, expr in outside.RECORDS.items()]
    return {
        "groups": [
            {"name": "headroom", "rules": rules(DAEMON_ALERTS)},
            {"name": "headroom-fleet", "rules": [*records, *rules(outside.ALERTS)]},
        ]
    }
