from headroom.alerts.state import AlertState
from headroom.core.findings import Alert, Finding
from headroom.core.pools import HOST_MEMORY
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
