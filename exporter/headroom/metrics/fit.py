"""What models still demand of each pool, and the KV cache."""

from collections.abc import Iterator

from headroom.analysis.fit.tracker import FitView
from headroom.metrics.families import Family, counter, gauge, pool_labels


def families(view: FitView) -> Iterator[Family]:
    demands = [(pool_labels(pool), demand) for pool, demand in view.worst_demands().items()]
    yield gauge(
        "demand_bytes",
        "The least that a model has still to take of the pool.",
        ((labels, d.required_bytes) for labels, d in demands),
    )
    yield gauge(
        "demand_high_bytes",
        "The most that a model is expected still to take of the pool; absent if unknown.",
        ((labels, d.high_bytes) for labels, d in demands if d.high_bytes is not None),
    )
    yield gauge(
        "demand_available_bytes",
        "What that model may still take: what is available, within its server's share of a GPU.",
        ((labels, d.available_bytes) for labels, d in demands if d.available_bytes is not None),
    )
    yield gauge(
        "weights_on_cpu_bytes",
        "The least of a model's weights that runs on the CPU; absent unless all were meant for the GPU.",
        (
            ({"worker": load.name}, load.weights_on_cpu_bytes)
            for load in view.loads
            if load.weights_on_cpu_bytes is not None
        ),
    )
    if cache := view.kv_cache:
        yield gauge("kv_cache_used_ratio", "The share of the KV cache in use.", [({}, cache.used_ratio)])
        if cache.preemptions is not None:
            description = "Requests that the server has evicted from its KV cache."
            yield counter("kv_cache_preemptions", description, [({}, cache.preemptions)])
