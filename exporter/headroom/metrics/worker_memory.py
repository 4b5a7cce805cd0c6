"""What processes report of their own memory, as Prometheus metrics."""

from collections.abc import Callable, Iterable, Iterator

from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.pods import container_labels
from headroom.core.snapshot import Snapshot
from headroom.metrics.families import Family, Labels, Samples, counter, gauge

_PROCESS_GAUGES = {
    "anonymous": "A worker's resident memory without mapped files and shared memory, as it reports it.",
    "recent_peak_resident": "A worker's highest resident memory in the last minute, between samples too.",
    "peak_resident": "A worker's highest resident memory since it started.",
    "address_space": "A worker's virtual memory, which RLIMIT_AS limits.",
    "address_space_limit": "A worker's RLIMIT_AS, if it has one.",
}
_HEAP_GAUGES = {
    "used": "Memory that a worker has allocated from glibc's malloc.",
    "free": "Memory that a worker has freed and glibc's malloc still holds.",
}
_TORCH_GAUGES = {
    "allocated": "Device memory in a worker's PyTorch tensors.",
    "reserved": "Device memory that PyTorch holds: its tensors and its cache.",
    "inactive_split": "The part of PyTorch's cache that is too fragmented to be given back.",
    "recent_peak_allocated": "The most device memory in tensors in the last minute.",
}


def families(snapshot: Snapshot) -> Iterator[Family]:
    containers = {worker.name: worker.container for worker in snapshot.workers}
    processes = [
        ({"worker": fact.worker, **container_labels(containers.get(fact.worker))}, fact)
        for fact in snapshot.facts_of(WorkerMemory)
    ]
    for field, description in _PROCESS_GAUGES.items():
        yield gauge(f"worker_{field}_bytes", description, _merged(processes, field))
    heaps = [(labels, fact.heap) for labels, fact in processes if fact.heap]
    for field, description in _HEAP_GAUGES.items():
        yield gauge(f"worker_heap_{field}_bytes", description, _merged(heaps, field))
    yield from _torch(processes)
    yield from _endpoints(processes)


def _torch(processes: list[tuple[dict[str, str], WorkerMemory]]) -> Iterator[Family]:
    devices = [
        (labels | {"device": f"cuda:{device.index}", "gpu": device.pool.name if device.pool else ""}, device)
        for labels, fact in processes
        for device in fact.devices
    ]
    for field, description in _TORCH_GAUGES.items():
        yield gauge(f"torch_{field}_bytes", description, _merged(devices, field))
    yield counter(
        "torch_allocation_retries",
        "Device allocations that failed, after which PyTorch emptied its cache and tried again.",
        _merged(devices, "retries"),
    )
    yield gauge(
        "torch_recent_allocation_retries",
        "Such retries in the last 5 minutes.",
        _merged(devices, "recent_retries"),
    )
    yield counter("torch_ooms", "Out-of-memory errors that PyTorch has raised.", _merged(devices, "ooms"))


def _endpoints(processes: list[tuple[dict[str, str], WorkerMemory]]) -> Iterator[Family]:
    by_worker = [(labels, each) for labels, fact in processes for each in fact.endpoints]
    yield counter("worker_requests", "Requests that a worker has served.", _merged(by_worker, "requests"))
    endpoints = [({"endpoint": each.endpoint}, each) for _, each in by_worker]
    yield gauge(
        "request_recent_concurrency",
        "The most requests in flight in one worker as a request to the endpoint began, in the last minute.",
        _merged(endpoints, "recent_concurrency", max),
    )
    yield gauge(
        "request_recent_memory_taken_bytes",
        "The most that a worker's anonymous memory rose during a request, in the last minute.",
        _merged(endpoints, "recent_taken", max),
    )
    yield gauge(
        "request_memory_kept_bytes",
        "Anonymous memory that the running workers gained during the endpoint's requests, and did not free.",
        _merged(endpoints, "kept"),
    )


def _merged(
    items: Iterable[tuple[Labels, object]], field: str, combine: Callable[[list[int]], int] = sum
) -> Samples:
    """One sample for each set of labels, which several processes may share."""
    values: dict[tuple[tuple[str, str], ...], list[int]] = {}
    for labels, item in items:
        if (value := getattr(item, field)) is not None:
            values.setdefault(tuple(labels.items()), []).append(value)
    return [(dict(labels), combine(each)) for labels, each in values.items()]
