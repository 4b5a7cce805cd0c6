"""Followed logs, as Prometheus metrics."""

from collections.abc import Iterator

from headroom.core.facts.logs import SkippedLog
from headroom.core.snapshot import Snapshot
from headroom.metrics.families import Family, counter


def families(snapshot: Snapshot) -> Iterator[Family]:
    yield counter(
        "log_skipped_bytes",
        "Bytes of a followed log that came too fast to be read line by line.",
        [
            ({"source": log.source, "kind": log.kind}, log.skipped_bytes)
            for log in snapshot.facts_of(SkippedLog)
        ],
    )
