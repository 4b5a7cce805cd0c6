"""Thresholds and muting by pool, kind and alert: in the settings, in `replay` and in the exported rules."""

import json
import subprocess

import pytest
import yaml

from headroom.alerts.muting import Muting
from headroom.alerts.state import AlertState
from headroom.analysis.assessment import Analysis
from headroom.cli import main
from headroom.config.load import load_config
from headroom.config.mute import Mute
from headroom.config.schema import Config
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB
from headroom.tools.replay.player import replay
from rigs.usage import ramp

NAMES = ("/a", "/a/b", "/ab", '/x "y" {z} [0]?\\', "0")
SETTINGS = {
    "thresholds": {
        "peak_ratio": 0.1,
        "overrides": [
            {"pool": "/a", "exhausted_ratio": 0},
            {"pool": "/a/*", "peak_ratio": 0.01},
            {"kind": "volume", "pool": "/a*", "peak_ratio": 0.3},
        ],
    },
    "mute": [{"pool": '/x "y" {z} [0]?*', "alert": "peaks near limit"}, "HeadroomKvCacheFull"],
}


@pytest.fixture
def settings(tmp_path):
    def write(document):
        (tmp_path / "headroom.yaml").write_text(yaml.safe_dump(document))
        return str(tmp_path / "headroom.yaml")

    return write


def test_the_first_override_that_sets_a_threshold_wins(settings, tmp_path):
    settings(SETTINGS)
    thresholds = load_config(tmp_path / "headroom.yaml", environment={}).thresholds
    chosen = [thresholds.for_pool(PoolId("volume", name)) for name in NAMES]
    assert [each.peak_ratio for each in chosen] == [0.3, 0.01, 0.3, 0.1, 0.1]
    assert [each.exhausted_ratio for each in chosen] == [0, 0.03, 0.03, 0.03, 0.03]
    assert thresholds.for_pool(PoolId("cgroup", "/ab")).peak_ratio == 0.1


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["rules", "grafana-rules"])
def test_the_rules_pick_the_same_pools(settings, tmp_path, capsys, kind):
    assert main(["export", kind, "--config", settings(SETTINGS), "--selector", "job=m"]) == 0
    rules = [rule for group in yaml.safe_load(capsys.readouterr().out)["groups"] for rule in group["rules"]]
    queries = {
        rule.get("alert") or rule.get("title"): rule.get("expr") or rule["data"][0]["model"]["expr"]
        for rule in rules
    }
    assert "HeadroomKvCacheFull" not in queries

    def labels(name, left):
        return f'{{job="m", left="{left}", kind="volume", pool={json.dumps(name)}}}'

    series = [
        {"series": f"headroom_{metric}{labels(name, left)}", "values": str(left)}
        for metric in ("capacity_bytes", "burst_available_ratio")
        for name in NAMES
        for left in (0.05, 0.2)
    ]
    firing = [("/a", 0.05), ("/a", 0.2), ("/ab", 0.05), ("/ab", 0.2), ("0", 0.05)]
    check = {
        "expr": f"group without () ({queries['HeadroomPeaksNearLimit']})",
        "exp_samples": [{"labels": labels(*each), "value": 1} for each in firing],
    }
    test = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(test))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], check=True)


@pytest.mark.parametrize(
    ("document", "fired"),
    [
        ({}, ["HeadroomNearlyExhausted"]),
        ({"mute": [{"kind": "gpu"}]}, ["HeadroomNearlyExhausted"]),
        ({"mute": [{"kind": "volume"}]}, []),
        ({"thresholds": {"overrides": [{"kind": "volume", "exhausted_ratio": 0.001}]}}, []),
    ],
)
def test_replay_follows_the_settings(settings, tmp_path, capsys, document, fired):
    rows = "".join(f"{1_700_000_000 + time},990000000,1000000000\n" for time in range(20))
    (tmp_path / "disk.csv").write_text(f"time,used,capacity\n{rows}")
    main(["replay", str(tmp_path / "disk.csv"), "--kind", "volume", "--json", "--config", settings(document)])
    assert [alert["alert"] for alert in json.loads(capsys.readouterr().out)["alerts"]] == fired


@pytest.mark.parametrize(
    ("muted", "start", "pages"),
    [
        ([], 0.5, ["HeadroomRunningOut"]),
        (["running-out"], 0.5, ["HeadroomNearlyExhausted"]),
        ([], 0.975, ["HeadroomNearlyExhausted"]),
        (["nearly-exhausted"], 0.975, ["HeadroomRunningOut"]),
        (["running-out", "nearly-exhausted"], 0.5, []),
    ],
)
def test_a_muted_page_does_not_stand_in_for_the_other(muted, start, pages):
    config = Config(mute=tuple(Mute(alert=alert, pool="/a") for alert in muted))
    muting, pool, usage = Muting(config.mute), PoolId("volume", "/a"), ramp(60, 120, start, 1)
    samples = [(time, used := int(usage(time) * GIB), GIB - used, GIB) for time in range(180)]
    analysis, alerts, fired = Analysis(Config()), AlertState(), []
    analysis.reconfigure(config)
    for time, used, available, capacity in samples:
        snapshot = Snapshot(time, {pool: Pool(pool, capacity, used, available)})
        fired += alerts.update(snapshot, analysis.assess(snapshot).findings, muting.covers)
    assert [episode.finding.alert.name for episode in fired] == pages
    assert [firing.alert.name for firing in replay(pool, samples, config.thresholds, muting)[0]] == pages


@pytest.mark.extended
def test_the_rules_mute_no_more_than_the_daemon(settings, tmp_path, capsys):
    mute = [{"alert": "running-out", "pool": "/a"}, {"alert": "ran-out", "pool": "*"}]
    assert main(["export", "rules", "--config", settings({"mute": mute})]) == 0
    rules = yaml.safe_load(capsys.readouterr().out)["groups"][0]["rules"]
    queries = {rule["alert"]: rule["expr"] for rule in rules}
    full = {"capacity_bytes": 100, "least_available_bytes": 1, "floor_bytes": 3, "page_held_seconds": 5}
    values = {
        f'{metric}{{kind="volume", pool="{pool}"}}': value
        for metric, value in full.items()
        for pool in ("/a", "/b")
    }
    values['last_failure_timestamp_seconds{cause="enospc", kind="volume", pool="/a"}'] = 0
    values['last_failure_timestamp_seconds{cause="gpu_oom"}'] = 0
    firing = {
        "HeadroomNearlyExhausted": '{pool="/a"}',
        "HeadroomRunningOut": '{pool="/b"}',
        "HeadroomRanOut": '{cause="gpu_oom"}',
    }
    test = {
        "interval": "1m",
        "input_series": [{"series": f"headroom_{name}", "values": str(v)} for name, v in values.items()],
        "promql_expr_test": [
            {
                "expr": f"count by (pool, cause) ({queries[alert]})",
                "exp_samples": [{"labels": case, "value": 1}],
            }
            for alert, case in firing.items()
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], check=True)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (
            {"mute": ["runing-out"]},
            "mute[0].alert: no alert is called 'runing-out'; did you mean HeadroomRunningOut?",
        ),
        ({"mute": [{}]}, "give at least one of alert, kind and pool"),
        ({"mute": [{"kind": "disk"}]}, "mute[0].kind: must be one of gpu"),
        ({"mute": [{"alert": "source-down", "pool": "/"}]}, "is not about a pool"),
        ({"mute": [{"pool": str(number)} for number in range(65)]}, "at most 64"),
        ({"thresholds": {"overrides": [{"peak_ratio": 0.2}]}}, "give kind or pool"),
        ({"thresholds": {"overrides": [{"pool": "/"}]}}, "give at least one threshold"),
        ({"thresholds": {"overrides": [{"pool": "/", "peak_ratio": 20}]}}, "write 5 % as 0.05"),
        ({"delivery": {"external_url": "https://me:secret@ops.test"}}, "no password"),
        ({"delivery": {"external_url": "https://{hots}"}}, "no placeholder but"),
    ],
)
def test_a_bad_entry_gets_one_line(settings, capsys, document, cause):
    assert main(["export", "rules", "--config", settings(document)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.extended
def test_the_longest_lists_still_make_rules(settings, tmp_path):
    every = dict.fromkeys(("critical_within", "warning_within"), "1h") | {"near_miss_ratio": 0.1}
    document = {
        "thresholds": {"overrides": [{"pool": f"/{number}*", **every} for number in range(64)]},
        "mute": [{"pool": f"/m{number}"} for number in range(64)],
        "delivery": {"external_url": "https://ops.test/{namespace}/{host}"},
    }
    assert main(["export", "rules", "--config", settings(document), "-o", str(tmp_path / "rules.yaml")]) == 0
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)
