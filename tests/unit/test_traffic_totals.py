from hypothesis import given
from hypothesis import strategies as st

from headroom.core.facts.requests import BUCKETS
from headroom.core.units import GIB, HOUR, KIB, MIB
from headroom.traffic.totals import TrafficTotals


def post(path="/embed", status=200, size=1000, whole=True):
    return "POST", path, status, size, whole


def by_endpoint(tally, now=0):
    return {traffic.endpoint: traffic for traffic in tally.summary(now)}


def bracket(tally, now):
    traffic = by_endpoint(tally, now)["/embed"]
    return traffic.largest_accepted, traffic.smallest_rejected


def test_a_size_on_an_edge_belongs_to_that_bucket_and_queries_are_dropped():
    tally = TrafficTotals(5, 300)
    tally.add([post("/embed?key=secret", size=MIB), post(size=MIB + 1), post(size=GIB + 1)], "log", 0)
    [traffic] = tally.summary(0)
    filled = [index for index, count in enumerate(traffic.bucket_counts) if count]
    assert (BUCKETS[0], BUCKETS[-1], list(BUCKETS)) == (KIB, GIB, sorted(set(BUCKETS)))
    assert (traffic.endpoint, filled) == (
        "/embed",
        [BUCKETS.index(MIB), BUCKETS.index(MIB) + 1, len(BUCKETS)],
    )


def test_a_request_stays_recent_for_the_window():
    tally = TrafficTotals(5, 300)
    tally.add([post(size=9000)], "log", 29)
    tally.add([post(size=2000)], "log", 200)
    assert [tally.summary(now)[0].recent_largest for now in (329, 331, 600)] == [9000, 2000, None]


def test_the_observed_limit_narrows_and_follows_changes():
    tally = TrafficTotals(5, 300)
    tally.add([post(size=900), post(status=413, size=5000), post(status=413, size=2000)], "log", 0)
    tally.add([post(status=413, size=950, whole=False), post(status=413, size=800)], "log", 1)
    assert bracket(tally, 1) == (900, 2000)
    assert bracket(tally, 2 * HOUR) == (900, None)
    tally.add([post(size=3000)], "log", 2)
    assert bracket(tally, 2) == (3000, None)
    tally.add([post(size=400), post(status=413, size=700)], "log", 1000)
    assert bracket(tally, 1000) == (400, 700)


def test_junk_paths_do_not_crowd_out_real_endpoints():
    for status in (404, 413, 400, 200):
        tally = TrafficTotals(5, 300)
        tally.add([post()] * 3, "log", 0)
        for batch in range(10):
            junk = [post(f"/junk-{batch}-{n}.php", status) for n in range(300)]
            tally.add([*junk, post("/rerank")], "log", 0)
        assert {"/embed", "/rerank", "other"} <= by_endpoint(tally).keys()


@given(
    st.lists(st.tuples(st.integers(0, 12), st.sampled_from([200, 200, 404, 413]), st.integers(0, 2 * GIB)))
)
def test_nothing_is_lost_when_labels_change_hands(requests):
    tally = TrafficTotals(3, 300)
    tally.add([post(f"/path-{n}", status, size) for n, status, size in requests], "log", 0)
    summary = tally.summary(0)
    assert len(summary) <= 4
    assert sum(sum(traffic.bucket_counts) for traffic in summary) == len(requests)
    assert sum(traffic.total_bytes for traffic in summary) == sum(size for _, _, size in requests)
    assert sum(traffic.rejections for traffic in summary) == sum(status == 413 for _, status, _ in requests)
