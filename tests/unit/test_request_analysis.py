"""Each case is judged twice: by the daemon's analysis, and by Prometheus from the exported metrics."""

import re
import subprocess

import msgspec
import pytest
import yaml

from headroom.alerts.catalogue.requests import ALERTS
from headroom.analysis.requests import RequestAnalysis
from headroom.config.requests import RequestsConfig
from headroom.core.facts.requests import IntakeCounts, ProbedLimit
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.metrics.families import exposition
from headroom.metrics.requests import families
from headroom.servers.platforms import PLATFORM_LIMITS
from headroom.servers.registry import SERVERS
from headroom.traffic.totals import TrafficTotals
from rigs.prometheus import promtool_check_metrics

MISMATCH, NEAR = "HeadroomRequestLimitMismatch", "HeadroomRequestsNearLimit"
REJECTED, MANY = "HeadroomRequestsRejected", "HeadroomManyRequestsRejected"


def server(name="tei", **environment):
    return SERVERS[name].request_limit.read([], environment, lambda path: "")


def probed(size, endpoint="/embed", is_limit=True):
    return ProbedLimit(endpoint, "probe", size, is_limit)


def posts(size, status=200, count=1, path="/embed"):
    return [("POST", path, status, size, True)] * count


def assess(facts, records=()):
    tally = TrafficTotals(50, 300)
    tally.add(records, "log", 0)
    snapshot = Snapshot(0, facts=(*facts, *tally.summary(0), IntakeCounts("log", len(records), 0, 0)))
    return RequestAnalysis(RequestsConfig()).update(snapshot)


GENEROUS = server(PAYLOAD_LIMIT="200000000")
CASES = {
    "nothing known": ([], [], set()),
    "probed below configured": ([GENEROUS, probed(2 * MIB)], [], {MISMATCH}),
    "probed as configured": ([GENEROUS, probed(200_000_000)], posts(3 * MIB), set()),
    "MB meant as MiB": ([server(PAYLOAD_LIMIT="2097152"), probed(2_000_000)], [], set()),
    "an ignored variable": ([server("torchserve", TS_MAX_REQUEST_SIZE="90000000")], [], {MISMATCH}),
    "observed below configured": ([GENEROUS], posts(MIB) + posts(3 * MIB, 413), {MISMATCH, REJECTED}),
    "TEI's 413 for too many tokens": ([server()], posts(2000) + posts(9000, 413), {REJECTED}),
    "near the default": ([server()], posts(1_600_000), {NEAR}),
    "not yet near": ([server()], posts(1_599_999), set()),
    "near a limit probed elsewhere": ([probed(MIB, "/ping")], posts(MIB), {NEAR}),
    "near the platform's cap": (
        [GENEROUS, PLATFORM_LIMITS["sagemaker-realtime"], probed(200_000_000)],
        posts(5 * MIB),
        {NEAR},
    ),
    "a request disproves the setting": ([server()], posts(5 * MIB), set()),
    "a probe disproves the setting": ([server(), probed(64 * MIB, is_limit=False)], posts(1_900_000), set()),
    "a scanner's junk path": ([GENEROUS], posts(1000) + posts(50 * MIB, 413, path="/cgi-bin"), set()),
    "a scanner on a real path": ([server()], posts(1000) + posts(GIB, 413), {REJECTED}),
    "a persistent scanner": ([server()], posts(1000) + posts(GIB, 413, 99, "/cgi-bin"), {REJECTED}),
    "a scanner's large 404": ([server()], posts(1_900_000, 404), set()),
    "the first request is rejected": ([probed(MIB)], posts(2 * MIB, 413), {REJECTED}),
    "a few among many": ([server()], posts(1000, count=1000) + posts(3 * MIB, 413, 9), {REJECTED}),
    "many": ([server()], posts(1000, count=50) + posts(3 * MIB, 413, 5), {REJECTED, MANY}),
}


@pytest.mark.parametrize(("facts", "records", "expected"), CASES.values(), ids=CASES)
def test_raises_the_right_alerts(facts, records, expected):
    view, findings = assess(facts, records)
    assert {finding.alert.name for finding in findings} == expected
    assert all(finding.remedies for finding in findings)
    assert msgspec.json.decode(msgspec.json.encode(view), type=type(view)) == view


def scrape(view):
    return exposition(families(view)).decode()


@pytest.mark.extended
def test_prometheus_agrees(tmp_path):
    def expression(alert):
        return re.sub(r"\$\{requests\.(\w+)\}", lambda m: str(getattr(RequestsConfig(), m[1])), alert.expr)

    tests = []
    for name, (facts, records, expected) in CASES.items():
        lines = [line for line in scrape(assess(facts, records)[0]).splitlines() if line[0] != "#"]
        series = [dict(zip(("series", "values"), line.rsplit(" ", 1), strict=True)) for line in lines]
        checks = [
            {
                "expr": f"group({expression(alert)})",
                "exp_samples": [{"labels": "{}", "value": 1}] if alert.name in expected else [],
            }
            for alert in ALERTS
        ]
        tests.append({"name": name, "interval": "1m", "input_series": series, "promql_expr_test": checks})
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"tests": tests}))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "tests.yaml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.extended
def test_exports_each_basis():
    text = scrape(assess([GENEROUS, probed(2 * MIB)], posts(MIB) + posts(2_400_000, 413))[0])
    promtool_check_metrics(text)
    limits = re.findall(r'headroom_request_limit_bytes\{basis="(\w+)",endpoint="/embed"\} (\S+)', text)
    assert {basis: float(size) for basis, size in limits} == {
        "configured": 200_000_000,
        "observed": 2_399_999,
        "probed": 2 * MIB,
    }


@pytest.mark.parametrize(("enforced", "remedy"), [(2 * MIB, "Upgrade TEI"), (MIB, "client_max_body_size")])
def test_a_mismatch_names_its_likely_cause_first(enforced, remedy):
    [finding] = assess([GENEROUS, probed(enforced)])[1]
    assert remedy in finding.remedies[0]


def test_gives_the_figures_and_the_setting_to_change():
    [finding] = assess([server("torchserve")], posts(6_000_000, path="/predictions/a"))[1]
    assert "92% of the limit" in finding.description
    assert "6,553,500 bytes" in finding.description
    assert finding.remedies[0] == "Set max_request_size=13631488 in TorchServe's config.properties."


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"listen": "9514"}, "listen must look like"),
        ({"log_format": "$request $status $body_bytes_sent"}, "no request size"),
        ({"probe_urls": ("tei:80",)}, "must look like http"),
        ({"probe_urls": ("http://a.invalid/b?c", "http://a.invalid/b?d")}, "differ only"),
        ({"limit": 0}, "above 0"),
    ],
)
def test_refuses_bad_settings(settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        RequestsConfig(**settings)
