"""The alerts and recording rules, from the catalogue."""

from collections.abc import Iterator

from generator.markdown import code, table
from headroom.alerts.catalogue import ALERTS, DAEMON_ALERTS
from headroom.alerts.catalogue.outside import RECORDS
from headroom.alerts.rules.promql import duration

INTRODUCTION = """\
# Alerts

`critical` should page someone; `warning` can wait for the morning. "Fires after" is how long the condition
must hold, and "Resolves after" how long it must be gone. Each name links to its runbook. The daemon can
[push](../guides/push-alerts.md) those that it raises, and Prometheus raises them all once you
[load the rules](../guides/load-alert-rules.md). Thresholds are [settings](settings.md#thresholds)."""


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    yield table(
        ("Alert", "Severity", "Raised by", "Fires after", "Resolves after", "Meaning"),
        (
            (
                f"[{alert.name}](../../alerts/runbooks/{alert.name}.md)",
                alert.severity,
                "daemon, rules" if alert in DAEMON_ALERTS else "rules",
                duration(alert.hold_seconds),
                duration(alert.linger_seconds),
                alert.summary,
            )
            for alert in ALERTS
        ),
    )
    yield "## Recording rules"
    yield table(("Series", "Expression"), ((code(name), code(expr)) for name, expr in RECORDS.items()))
