"""Real servers grow for four reasons, side by side. benchmarks/why_it_grew.py does this over many seeds."""

import pytest

from rigs import growing

pytestmark = pytest.mark.extended

SECONDS = 110


def test_each_cause_is_named_before_its_server_runs_out(tmp_path):
    outcomes = growing.run(
        [growing.Scene(kind, 0, seconds=SECONDS) for kind in growing.PLAIN_KINDS], tmp_path
    )
    assert {each.scene.kind: each.mistakes for each in outcomes if each.mistakes} == {}
    assert [each.scene.kind for each in outcomes if each.named_at is None] == []

    leak = outcomes[0]
    [page] = [alert for alert in leak.alerts if alert["alert"] == "HeadroomRunningOut"]
    assert "The cause is a leak" in page["description"]
    assert any("replace each worker after" in remedy for remedy in page["remedies"])
