"""headroom's own use, under the names that every Prometheus client gives it."""

from collections.abc import Iterator

from prometheus_client import PROCESS_COLLECTOR

from headroom.metrics.families import Family, plain_family


def families() -> Iterator[Family]:
    for metric in PROCESS_COLLECTOR.collect():
        for sample in metric.samples:
            yield plain_family(sample.name, metric.type, metric.documentation, [({}, sample.value)])
