"""The alerts and recording rules, from the catalogue."""

from collections.abc import Iterator

from generator.markdown import code, table
from headroom.alerts.catalogue import ALERTS, DAEMON_ALERTS
from headroom.alerts.catalogue.outside import DATA_SOURCE_DOWN, RECORDS
from headroom.alerts.rules.promql import duration
from headroom.core.findings import Alert

INTRODUCTION = """\
# Alerts

`critical` should page someone; `warning` can wait for the morning. "Fires after" is how long the condition
must hold, and "Resolves after" how long it must be gone. Each name links to its runbook. The daemon can
[push](../guides/push-alerts.md) those that it raises, and Prometheus raises them all once you
[load the rules](../guides/load-alert-rules.md). You can [tune or mute](../guides/tune-alerts.md) them."""


def _raised_by(alert: Alert) -> str:
    if alert in DAEMON_ALERTS:
        return "daemon, rules"
    return "rules" if alert in ALERTS else "Grafana's rules"


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    yield table(
        ("Alert", "Severity", "Raised by", "Fires after", "Resolves after", "Meaning"),
        (
            (
                f"[{alert.name}](../../alerts/runbooks/{alert.name}.md)",
                alert.severity,
                _raised_by(alert),
                duration(alert.hold_seconds),
                duration(alert.linger_seconds),
                alert.summary,
            )
            for alert in (*ALERTS, DATA_SOURCE_DOWN)
        ),
    )
    yield "## Recording rules"
    yield table(("Series", "Expression"), ((code(name), code(expr)) for name, expr in RECORDS.items()))
