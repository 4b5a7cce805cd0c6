"""Builds metric families as plain values, and hands them to prometheus_client."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from headroom.core.pods import pod_labels
from headroom.core.pools import PoolId

Labels = Mapping[str, str]
Samples = Iterable[tuple[Labels, float]]


class MetricSample(NamedTuple):
    name: str
    labels: Labels
    value: float


class Family(NamedTuple):
    name: str
    type: str
    description: str
    samples: list[MetricSample]


def gauge(name: str, description: str, samples: Samples) -> Family:
    return plain_family(f"headroom_{name}", "gauge", description, samples)


def counter(name: str, description: str, samples: Samples) -> Family:
    return plain_family(f"headroom_{name}_total", "counter", description, samples)


def plain_family(name: str, type: str, description: str, samples: Samples) -> Family:
    return Family(name, type, description, [MetricSample(name, labels, value) for labels, value in samples])


def histogram(
    name: str, description: str, edges: Sequence[int], samples: Iterable[tuple[Labels, Sequence[int], int]]
) -> Family:
    """Each sample has labels, the count in each bucket and one more for those above, and the sum."""
    name, series = f"headroom_{name}", []
    for labels, counts, total in samples:
        for edge, count in zip((*map(str, edges), "+Inf"), accumulate(counts), strict=True):
            series.append(MetricSample(f"{name}_bucket", {**labels, "le": edge}, count))
        series += [
            MetricSample(f"{name}_count", labels, sum(counts)),
            MetricSample(f"{name}_sum", labels, total),
        ]
    return Family(name, "histogram", description, series)


def pool_labels(pool: PoolId, **more: str) -> dict[str, str]:
    return {"kind": pool.kind, "pool": pool.name, **pod_labels(pool.name), **more}


class FamilyCollector(Collector):
    """The families of one scrape. Those without samples are left out."""

    def __init__(self, families: Iterable[Family]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        for name, type, description, samples in self._families:
            if samples:
                metric = Metric(name.removesuffix("_total") if type == "counter" else name, description, type)
                for sample in samples:
                    metric.add_sample(sample.name, _encodable(sample.labels), sample.value)
                yield metric


def exposition(
    families: Iterable[Family],
    encode: Callable[[CollectorRegistry], bytes] = generate_latest,
    names: Collection[str] = (),
) -> bytes:
    """Encode the families with one of prometheus_client's encoders; with `names`, only those series."""
    registry = CollectorRegistry(auto_describe=bool(names))
    # Selecting by name takes two passes. Otherwise only one family need be in memory at a time.
    registry.register(FamilyCollector(list(families) if names else families))
    return encode(registry.restricted_registry(names) if names else registry)  # type: ignore[arg-type]


def _encodable(labels: Labels) -> dict[str, str]:
    """A file name that is not UTF-8 would otherwise fail the whole scrape."""
    return {name: value.encode(errors="replace").decode() for name, value in labels.items()}
