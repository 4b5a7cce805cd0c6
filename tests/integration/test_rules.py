"""The generated rules, by promtool and by Grafana's types, and `headroom export`."""

import importlib
import pkgutil
import re
import subprocess
import sys
import types
import typing
import zipfile
from pathlib import Path

import msgspec
import pytest
import yaml

from headroom.alerts import catalogue
from headroom.alerts.rules.promql import layout, parse_selector
from headroom.cli import main
from headroom.core.findings import Alert
from rigs.agreement import Recording

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "alerts"
RULE_TESTS = sorted((FOLDER / "tests").glob("*.yaml"))
NAMES = [alert.name for alert in catalogue.ALERTS]
GRAFANA_NAMES = [*NAMES, "HeadroomDataSourceDown"]


@pytest.fixture
def export(capsys):
    def run(*args):
        assert main(["export", *map(str, args)]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return run


def promtool_test(folder, rules, files):
    """Run the shipped rule tests on other rules."""
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    (folder / "tests").mkdir(exist_ok=True)
    for file in files:
        (folder / "tests" / file.name).write_text(file.read_text())
    command = ["promtool", "test", "rules", *(folder / "tests" / file.name for file in files)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def rules_of(document):
    return [rule for group in document["groups"] for rule in group["rules"]]


def test_no_generated_file_is_stale():
    done = subprocess.run([sys.executable, FOLDER / "generate.py", "--check"], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_catalogue_has_every_alert_of_every_module_once():
    modules = [f"{catalogue.__name__}.{found.name}" for found in pkgutil.iter_modules(catalogue.__path__)]
    values = [value for name in modules for value in vars(importlib.import_module(name)).values()]
    assert sorted(GRAFANA_NAMES) == sorted({value.name for value in values if isinstance(value, Alert)})
    assert not [alert for alert in catalogue.ALERTS if "headroom_alert_firing" in alert.expr]


def test_every_alert_has_a_runbook_and_every_runbook_an_alert():
    pages = {page.stem: page.read_text() for page in (FOLDER / "runbooks").iterdir()}
    assert sorted(pages) == sorted([*GRAFANA_NAMES, "HeadroomTest"])
    for name, text in pages.items():
        assert re.findall(r"^## (.*)", text, re.MULTILINE) == [
            "Meaning",
            "Impact",
            "Diagnosis",
            "Mitigation",
        ], name


def test_every_rule_is_tested_for_firing_and_for_silence():
    cases = [case for file in RULE_TESTS for case in yaml.safe_load(file.read_text())["tests"]]
    found = " ".join(
        c["expr"] for case in cases for c in case.get("promql_expr_test", ()) if c["exp_samples"]
    )
    silent = {
        c["alertname"] for case in cases for c in case.get("alert_rule_test", ()) if not c["exp_alerts"]
    }
    assert set(re.findall(r'alertname="(\w+)"', found)) == silent == set(NAMES)
    assert [name for name in catalogue.outside.RECORDS if name not in found] == []


@pytest.mark.extended
def test_the_shipped_rules_pass_their_tests():
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", FOLDER / "rules.yaml"], check=True)
    subprocess.run(["promtool", "test", "rules", *RULE_TESTS], check=True)


@pytest.mark.extended
def test_a_selector_narrows_every_series(export, tmp_path):
    rules = export("rules", "--selector", '{job=~"m|headroom", zone!="a) or (b"}')
    done = promtool_test(tmp_path, rules, RULE_TESTS)
    assert done.returncode == 0, done.stdout
    for rule in rules_of(rules):
        unnarrowed = re.sub(r'\w+\{job=~"m\|headroom", zone[^}]*\}|\w+:\w+:\w+', "", rule["expr"])
        assert not re.search(r"headroom_|process_|\bup\b", unnarrowed), rule["expr"]


def test_the_users_thresholds_and_runbook_address_are_used(export, tmp_path):
    settings = tmp_path / "headroom.yaml"
    settings.write_text(
        "thresholds: {critical_within: 20s}\ndelivery: {runbook_url: 'https://wiki.test/ops/'}"
    )
    rules = export("rules", "--config", settings)
    assert "seconds < 20\n" in rules_of(rules)[0]["expr"]
    assert rules_of(rules)[0]["annotations"]["runbook_url"] == "https://wiki.test/ops/HeadroomRunningOut.md"


def test_a_prometheus_rule_wraps_the_plain_file(export):
    resource = export("rules", "--format", "prometheus-rule", "--namespace", "ml", "--label", "release=1")
    assert resource == {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {
            "name": "headroom",
            "namespace": "ml",
            "labels": {"app.kubernetes.io/name": "headroom", "release": "1"},
        },
        "spec": export("rules"),
    }


def assert_typed(value):
    """The SDK's classes take anything, so hold each field to its annotation."""
    for name, kind in typing.get_type_hints(type(value)).items():
        field = getattr(value, name)
        nested = [
            part for part in (field if isinstance(field, list) else [field]) if hasattr(part, "to_json")
        ]
        for part in nested:
            assert_typed(part)
        if not nested and field is not None:
            msgspec.convert(field, kind)


@pytest.mark.extended
def test_grafanas_rules_fit_grafanas_types(export):
    alerting = pytest.importorskip("grafana_foundation_sdk.models.alerting", reason="needs Python 3.11")
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins

    register_default_plugins()
    # A provisioning file and the API spell these two the other way about.
    in_the_api = {
        "keepFiringFor": "keep_firing_for",
        "missing_series_evals_to_resolve": "missingSeriesEvalsToResolve",
    }
    rules = rules_of(export("grafana-rules", "--datasource", "mimir"))
    assert [rule["title"] for rule in rules] == GRAFANA_NAMES
    assert len({rule["uid"] for rule in rules if re.fullmatch(r"[\w-]{1,40}", rule["uid"])}) == len(rules)
    for rule in rules:
        given = {in_the_api.get(key, key): value for key, value in rule.items()}
        typed = alerting.Rule.from_json(given)
        assert_typed(typed)
        query, condition = typed.data
        assert (type(query.model).__module__.rpartition(".")[2], query.datasource_uid) == (
            "prometheus",
            "mimir",
        )
        assert (type(condition.model).__module__.rpartition(".")[2], condition.ref_id) == (
            "expr",
            typed.condition,
        )
        # A field that Grafana does not know would be lost on the way.
        kept = msgspec.json.decode(JSONEncoder().encode(typed))
        assert {key: kept.get(key) for key in given} == given


@pytest.mark.extended
def test_grafanas_queries_pass_the_rule_tests(export, tmp_path):
    plain = {rule.get("alert"): rule for rule in rules_of(export("rules"))}
    rules = [
        plain[rule["title"]]
        | {
            "expr": rule["data"][0]["model"]["expr"],
            "for": rule["for"],
            "keep_firing_for": rule["keepFiringFor"],
        }
        for rule in rules_of(export("grafana-rules"))
        if rule["title"] in plain
    ]
    files = [file for file in RULE_TESTS if file.stem not in ("records", "unknown_pools")]
    done = promtool_test(tmp_path, {"groups": [{"name": "grafana", "rules": rules}]}, files)
    assert done.returncode == 0, done.stdout


def test_while_prometheus_is_down_grafana_raises_one_warning_that_says_so(export):
    rules = rules_of(export("grafana-rules"))
    [rule] = [rule for rule in rules if rule["execErrState"] != "KeepLast"]
    assert (rule["execErrState"], rule["labels"]) == ("Alerting", {"severity": "warning"})
    assert rule["annotations"]["description"].startswith("Grafana cannot query Prometheus")
    assert {rule["noDataState"] for rule in rules} == {"OK"}


def test_layout_changes_only_white_space():
    for alert in catalogue.ALERTS:
        assert "".join(layout(alert.expr).split()) == "".join(alert.expr.split())


@pytest.mark.parametrize(
    "text", ['job="a",env=~"b|c"', ' { job = "a", env =~ "b|c", } ', "job=a, env=~'b|c'"]
)
def test_a_selector_may_be_typed_in_several_ways(text):
    assert parse_selector(text) == 'job="a", env=~"b|c"'


@pytest.mark.extended
@pytest.mark.filterwarnings("error")
def test_patterns_that_prometheus_knows_are_accepted(tmp_path):
    selector = r'a=~"[[:alpha:]]+", b=~"(?i)c\\++", c=~"[*+]{1,1000}", d=~"(?:x|y)+?"'
    assert main(["export", "rules", "--selector", selector, "--output", str(tmp_path / "rules.yaml")]) == 0
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yaml"], check=True)


@pytest.mark.parametrize(
    "arguments",
    [
        ["rules", "--selector", "headroom"],
        ["rules", "--selector", 'job="a"} or vector(1) or up{a="b"'],
        ["rules", "--selector", 'job=~"("'],
        ["rules", "--selector", r'job=~"\d"'],
        ["rules", "--selector", 'job=~"(?!test).*"'],
        ["rules", "--selector", r'job=~"(a)\\1"'],
        ["rules", "--selector", 'job=~"a{2000}"'],
        ["grafana-rules", "--selector", 'job="a\nb"'],
        ["rules", "--namespace", "ml"],
        ["rules", "--output", "/"],
    ],
    ids=" ".join,
)
def test_bad_input_gets_one_line(capsys, arguments):
    assert main(["export", *arguments]) == 2
    out, error = capsys.readouterr()
    assert (out, len(error.splitlines())) == ("", 1)


def test_a_runbook_is_found_however_it_is_spelt(capsys):
    assert main(["runbook", "target-down"]) == 0
    assert capsys.readouterr().out.startswith("# HeadroomTargetDown\n")
    assert main(["runbook", "HeadroomTargetDwon"]) == 2
    assert "did you mean HeadroomTargetDown?" in capsys.readouterr().err


def test_the_wheel_alone_exports_everything(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")

    def run(*args):  # The working directory comes before the checkout on the path.
        return subprocess.check_output(
            [sys.executable, "-m", "headroom", *args], cwd=tmp_path / "site", text=True
        )

    assert run("export", "rules") == (FOLDER / "rules.yaml").read_text()
    assert len(run("export", "runbooks").splitlines()) == len(GRAFANA_NAMES) + 1
    assert "headroom-fleet.json" in run("export", "dashboards", "--selector", "job=models")
    assert 'job=\\"models\\"' in (tmp_path / "site/dashboards/headroom-fleet.json").read_text()


@pytest.mark.extended
@pytest.mark.parametrize(
    "series",
    [
        'headroom_alert_firing{alert="HeadroomPeaksNearLimit",severity="warning",kind="gpu",pool="0"} 1',
        'headroom_burst_available_ratio{kind="gpu",pool="0"} 0.01',
    ],
    ids=["only the daemon", "only the rules"],
)
def test_the_incidents_rig_notices_a_disagreement(tmp_path, series):
    scrape = f"headroom_last_sample_timestamp_seconds 1000\n{series}\n"
    with pytest.raises(AssertionError, match="HeadroomPeaksNearLimit"):
        Recording(types.SimpleNamespace(get=lambda _: (200, scrape))).check(tmp_path)
