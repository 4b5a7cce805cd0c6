"""Real servers grow for four reasons, side by side. benchmarks/why_it_grew.py does this over many seeds."""

import pytest

from rigs import growing

pytestmark = pytest.mark.extended

SEEDS = {"leak": 4, "fragmentation": 9, "cache": 29, "traffic": 24}


def is_done(outcome):
    if outcome.scene.kind == "leak":
        return outcome.blamed and pages_of_a_leak(outcome)
    return outcome.named_at is not None


def pages_of_a_leak(outcome):
    return [
        a for a in outcome.alerts if a["severity"] == "critical" and "cause is a leak" in a["description"]
    ]


def test_each_cause_is_named_before_its_server_runs_out(tmp_path):
    outcomes = growing.run([growing.Scene(*each, seconds=120) for each in SEEDS.items()], tmp_path, is_done)
    assert {each.scene.kind: each.mistakes for each in outcomes if each.mistakes} == {}
    assert [each.scene.kind for each in outcomes if each.named_at is None] == []

    leak = outcomes[0]
    [page] = pages_of_a_leak(leak)
    assert leak.blamed
    assert "replace each worker after" in page["remedies"][1]
