"""Failures and readiness, as Prometheus metrics."""

from collections.abc import Iterator

from headroom.analysis.report import Report
from headroom.core.findings import Labels
from headroom.core.pools import Cause, PoolId
from headroom.metrics.families import Family, counter, gauge, pool_labels


def _labels(cause: Cause, pool: PoolId | None) -> Labels:
    return tuple(((pool_labels(pool) if pool else {}) | {"cause": cause}).items())


def families(report: Report) -> Iterator[Family]:
    view = report.failures
    yield counter(
        "failures", "Times that something ran out.", [({"cause": c}, n) for c, n in view.totals.items()]
    )
    # A volume's bytes and inodes share their labels, and the later one stands.
    times = {
        _labels(cause, pool): time
        for (cause, pool), time in sorted(view.last_times.items(), key=lambda item: item[1])
    }
    yield gauge(
        "last_failure_timestamp_seconds",
        "When a failure was last counted; absent after an hour.",
        [(dict(labels), time + report.wall_offset) for labels, time in times.items()],
    )
    recovered = {_labels(cause, pool) for cause, pool in view.recovered}
    recovered -= {_labels(cause, pool) for cause, pool in view.last_times.keys() - view.recovered}
    yield gauge(
        "failure_recovered",
        "1 once a volume that ran out, for the first time in an hour, has had room again for a minute.",
        [(dict(labels), 1) for labels in sorted(recovered)],
    )
    yield gauge(
        "failure_looping",
        "1 for 15 minutes after a pod's worker was killed for memory for a second time in as long.",
        [(dict(labels), 1) for labels in sorted({_labels(cause, pool) for cause, pool in view.looping})],
    )
    ready = view.readiness.is_ready(report.snapshot.time)
    yield gauge("server_ready", "1 while /readyz passes.", [({}, int(ready))])
