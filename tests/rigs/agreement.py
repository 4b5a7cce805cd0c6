"""Checks that the shipped rules raise what a daemon raised.

The daemon is scraped while its test runs. Afterwards Prometheus's own engine, in promtool, evaluates the
rules over those scrapes. Unlike a live Prometheus, this reaches a daemon in a guest and misses no start.
"""

import json
import subprocess
import threading
import time
from http.client import HTTPException
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

RULES = Path(__file__).parents[2] / "alerts" / "rules.yaml"
TARGET = {"job": "models", "instance": "10.0.0.1:9849", "namespace": "ml", "pod": "server-0"}
# A busy test machine makes sources overdue on and off, which scrapes cannot tell from a lasting fault.
LEFT_OUT = "HeadroomSourceDown"
_SAMPLED_AT = "headroom_last_sample_timestamp_seconds"


class Recording:
    def __init__(self, daemon, interval=1, carried_over=lambda labels: False):
        """`carried_over` picks the alerts that an earlier run raised, on figures that were never recorded."""
        self._carried_over = carried_over
        self._daemon = daemon
        # A rule's `for` counts from a scrape, so it may end later than the daemon's.
        self._lag = interval + 1
        self._scrapes = []
        self._done = threading.Event()
        self._scrape()
        self._thread = threading.Thread(target=self._keep_scraping, args=(interval,), daemon=True)
        self._thread.start()

    def _keep_scraping(self, interval):
        while not self._done.wait(interval):
            self._scrape()

    def _scrape(self):
        try:
            status, text = self._daemon.get("/metrics")
        except (OSError, HTTPException, AssertionError):  # The daemon may end with its command.
            return
        if status == 200:
            self._scrapes.append((time.monotonic(), text))

    def check(self, folder):
        """Stop, and assert that the rules raised the daemon's alerts, as soon, and no other. Return names."""
        self._done.set()
        self._thread.join()
        self._scrape()
        assert self._scrapes, "the daemon was never scraped"
        series, onsets = self._by_second()
        end = max(max(values) for values in series.values()) + self._lag
        fired = f'count_over_time(ALERTS{{alertname!="{LEFT_OUT}",alertstate="firing",origin="mirror"}}[1h])'
        checks = [(end, f"group without (alertstate, origin) ({fired})", onsets)]
        checks += [
            (second + self._lag, f"group without (alertstate, origin) (ALERTS{_firing(alert)})", [alert])
            for alert, second in onsets.items()
        ]
        test = {
            "interval": "1s",
            "input_series": [
                {"series": name, "values": _spell(values, end)} for name, values in series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": expr,
                    "eval_time": f"{second}s",
                    "exp_samples": [{"labels": _braces(dict(alert)), "value": 1} for alert in alerts],
                }
                for second, expr, alerts in checks
            ],
        }
        file = folder / f"agreement-{id(self)}.yaml"
        file.write_text(
            yaml.safe_dump({"rule_files": [str(RULES)], "evaluation_interval": "1s", "tests": [test]})
        )
        done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, f"exp is the daemon and got the rules:\n{done.stdout}{done.stderr}"
        return {dict(alert)["alertname"] for alert in onsets}

    def _by_second(self):
        """Each series' values, and when each of the daemon's alerts first showed."""
        series, onsets, second = {}, {}, -1
        start = self._scrapes[0][0]
        for scraped_at, text in self._scrapes:
            second = max(second + 1, round(scraped_at - start))
            samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
            [sampled_at] = [sample.value for sample in samples if sample.name == _SAMPLED_AT]
            for values in series.values():
                values[second] = "stale"
            for name, labels, value, *_ in samples:
                labels = {key: text for key, text in labels.items() if text} | TARGET
                if name == "headroom_alert_firing":
                    labels["alertname"] = labels.pop("alert")
                    if labels["alertname"] != LEFT_OUT and not self._carried_over(labels):
                        onsets.setdefault(tuple(sorted(labels.items())), second)
                    continue
                if name.endswith(("_timestamp_seconds", "_start_time_seconds")):
                    value += second - sampled_at  # promtool's clock starts at 0.
                series.setdefault(name + _braces(labels), {})[second] = f"{value:f}"
        return series, onsets


def _firing(alert):
    return _braces(dict(alert) | {"alertstate": "firing"})


def _braces(labels):
    return "{" + ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items()) + "}"


def _spell(values, end):
    return " ".join(values.get(second, "_") for second in range(end + 1))
