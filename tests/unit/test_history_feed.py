import json

from headroom.analysis.report import Report
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot
from headroom.web.page.charts import WATCHED_SECONDS, ChartFeed


def feed_with_reads(interval):
    reads = []
    return ChartFeed(lambda pool: reads.append(pool) or [(1.0, 7)], interval), reads


def report(time):
    snapshot = Snapshot(time, {HOST_MEMORY: Pool(HOST_MEMORY, 10, 7, 3)})
    return Report(snapshot, assessment=None, firing=(), wall_offset=100.0)


def test_only_the_loop_reads_the_history_and_only_while_somebody_asks():
    feed, reads = feed_with_reads(interval=1)
    feed.update(report(0))
    assert (feed.respond().status, reads) == (202, [])

    feed.update(report(1))
    [pool] = json.loads(feed.respond().body)["pools"]
    assert pool == {"kind": "host", "pool": "memory", "unit": "bytes", "used": [[101.0, 7]]}

    for quarter in range(8, 400):
        feed.update(report(quarter / 4))
    assert 2 < len(reads) <= WATCHED_SECONDS + 2
    assert feed.respond().status == 202


def test_with_rare_samples_nobody_waits_for_the_next():
    feed, _ = feed_with_reads(interval=60)
    feed.update(report(0))

    assert feed.respond().status == 200
