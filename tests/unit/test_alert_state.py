from dataclasses import replace

import pytest

from headroom.alerts.state import AlertState, Episode
from headroom.core.findings import Alert, Finding
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot, SourceHealth

ALERT = Alert("HeadroomTest", "critical", "summary", "remedy", "vector(1)", hold_seconds=2, linger_seconds=5)
FINDING = Finding(ALERT, "description", pool=HOST_MEMORY, source="host")


def changes(true_at, until, snapshot=Snapshot):
    state = AlertState()
    return [
        (episode.start, episode.end)
        for time in range(until)
        for episode in state.update(snapshot(time), [FINDING] if time in true_at else [])
    ]


def test_fires_after_its_hold_and_resolves_after_its_linger():
    assert changes(range(10), 30) == [(2, None), (2, 14)]


def test_a_condition_shorter_than_the_hold_never_fires():
    assert changes({0, 1, 3, 4, 6, 7}, 30) == []


def test_a_short_lull_is_one_episode():
    assert changes({*range(5), *range(8, 12)}, 30) == [(2, None), (2, 16)]


def test_does_not_resolve_while_its_pool_is_unknown():
    def snapshot(time):
        return Snapshot(time, unknown_pools=frozenset([HOST_MEMORY] if 5 <= time < 100 else []))

    assert changes(range(5), 200, snapshot) == [(2, None), (2, 104)]


def test_does_not_resolve_while_its_source_is_down():
    def snapshot(time):
        return Snapshot(time, sources={"host": SourceHealth("denied" if 5 <= time < 100 else None, 0)})

    assert changes(range(5), 200, snapshot) == [(2, None), (2, 104)]


@pytest.mark.parametrize(
    ("eased", "available", "words"),
    [(None, 90, "the room is back"), ("stopped", 3, "has stopped"), ("stopped", 90, "the room is back")],
)
def test_an_alert_that_lingers_says_what_is_true_now(eased, available, words):
    state, finding = AlertState(), replace(FINDING, description="It runs out in 5 s.", available=3)
    for time, each in enumerate([finding] * 3 + [replace(finding, eased=eased)]):
        state.update(Snapshot(time), [each])
    pools = {HOST_MEMORY: Pool(HOST_MEMORY, 100, 100 - available, available)}
    state.update(Snapshot(4, pools), [])
    [lingering], [resolved] = state.firing(), state.update(Snapshot(60, pools), [])
    assert lingering.description == resolved.description
    assert f"{words}: {available} B of 100 B available" in resolved.description


def test_a_restored_alert_waits_for_a_source_that_has_never_answered():
    state = AlertState()
    state.restore([Episode(replace(FINDING, source=None), 10)], 100)
    assert state.update(Snapshot(500, sources={"host": SourceHealth("denied", 0)}), []) == []
    assert [(each.start, each.end) for each in state.update(Snapshot(505), [])] == [(10, 505)]
