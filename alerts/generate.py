"""Rewrites the files that come from the catalogue. With --check, exits 1 if any is stale instead."""

import re
import sys
from pathlib import Path

from headroom.alerts.catalogue import ALERTS, DAEMON_ALERTS
from headroom.alerts.rules import grafana, prometheus
from headroom.alerts.rules.promql import duration
from headroom.config.schema import Config

ROOT = Path(__file__).resolve().parents[1]
TABLE = re.compile(r"^\| Alert \| Severity \|.*\n(?:\|.*\n)+", re.MULTILINE)


def alert_table() -> str:
    rows = [("Alert", "Severity", "Raised by", "Fires after", "Resolves after", "Meaning"), ("---",) * 6]
    rows += [
        (
            f"[{alert.name}](../alerts/runbooks/{alert.name}.md)",
            alert.severity,
            "daemon, rules" if alert in DAEMON_ALERTS else "rules",
            duration(alert.hold_seconds),
            duration(alert.linger_seconds),
            alert.summary,
        )
        for alert in ALERTS
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def files() -> dict[str, str]:
    config = Config()
    page = (ROOT / "docs/alerts.md").read_text("utf-8")
    assert TABLE.search(page), "docs/alerts.md has lost its table"
    return {
        "alerts/rules.yaml": prometheus.rule_file(config, ""),
        "alerts/prometheusrule.yaml": prometheus.prometheus_rule(config, ""),
        "alerts/grafana-rules.yaml": grafana.provisioning_file(config, ""),
        "docs/alerts.md": TABLE.sub(lambda _: alert_table(), page),
    }


def main(check: bool) -> int:
    stale = {
        name: text
        for name, text in files().items()
        if not (ROOT / name).exists() or (ROOT / name).read_text("utf-8") != text
    }
    for name, text in stale.items():
        print(f"{name} is stale: run scripts/generate" if check else f"wrote {name}")
        if not check:
            (ROOT / name).write_text(text, "utf-8")
    return int(check and bool(stale))


if __name__ == "__main__":
    sys.exit(main(check=sys.argv[1:] == ["--check"]))
