"""Rewrites the files that come from the catalogue. With --check, exits 1 if any is stale instead."""

import sys
from pathlib import Path

from headroom.alerts.rules import grafana, prometheus
from headroom.config.schema import Config

ROOT = Path(__file__).resolve().parents[1]


def files() -> dict[str, str]:
    config = Config()
    return {
        "alerts/rules.yaml": prometheus.rule_file(config, ""),
        "alerts/prometheusrule.yaml": prometheus.prometheus_rule(config, ""),
        "alerts/grafana-rules.yaml": grafana.provisioning_file(config, ""),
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
