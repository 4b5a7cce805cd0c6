"""Warns when PyTorch retries GPU allocations, which it does only once the device has refused one."""

from collections.abc import Iterator

from headroom.alerts.catalogue.worker_memory import GPU_ALLOCATIONS_RETRIED
from headroom.core.facts.worker_memory import RETRY_SECONDS, TorchDevice, WorkerMemory
from headroom.core.findings import Finding
from headroom.core.pods import container_labels
from headroom.core.snapshot import Snapshot
from headroom.core.units import format_duration, format_size

FRAGMENTED_RATIO = 0.1  # Of what is reserved, the share in split segments that makes fragmentation a cause.


def retried_allocations(snapshot: Snapshot) -> Iterator[Finding]:
    """One finding for each worker, about its worst device."""
    by_worker: dict[str, list[TorchDevice]] = {}
    for fact in snapshot.facts_of(WorkerMemory):
        for device in fact.devices:
            if device.recent_retries:
                by_worker.setdefault(fact.worker, []).append(device)
    for name, devices in by_worker.items():
        worst = max(devices, key=lambda device: device.recent_retries)
        container = next((worker.container for worker in snapshot.workers if worker.name == name), None)
        yield Finding(
            GPU_ALLOCATIONS_RETRIED,
            _describe(name, worst, snapshot),
            tuple(_remedies(name, worst, snapshot)),
            source="request_datagrams",
            labels=(("worker", name), *container_labels(container).items()),
        )


def _describe(worker: str, device: TorchDevice, snapshot: Snapshot) -> str:
    pool = snapshot.pools.get(device.pool) if device.pool else None
    times = "once" if device.recent_retries == 1 else f"{device.recent_retries:,} times"
    text = (
        f"In the last {format_duration(RETRY_SECONDS)}, {device.pool or f'cuda:{device.index}'} refused an "
        f"allocation by {worker} {times}, and PyTorch emptied its cache to try again. Tensors hold "
        f"{format_size(device.allocated)} of the {format_size(device.reserved)} that it has reserved, and "
        f"peaked at {format_size(device.recent_peak_allocated)} in the last minute."
    )
    if pool:
        text += f" The device has {format_size(pool.available)} of {format_size(pool.capacity)} available."
    if device.ooms:
        text += f" Out-of-memory errors since the worker started: {device.ooms:,}."
    return text


def _remedies(worker: str, device: TorchDevice, snapshot: Snapshot) -> Iterator[str]:
    if device.inactive_split > FRAGMENTED_RATIO * device.reserved:
        yield (
            f"Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True: {format_size(device.inactive_split)} is "
            "free only as fragments."
        )
    yield "Lower the batch size, the longest input or the number of requests served at once."
    shares = snapshot.shares.get(device.pool, {}) if device.pool else {}
    if others := {name: size for name, size in shares.items() if name != worker}:
        largest = max(others, key=lambda name: others[name])
        yield f"Move {largest}, which holds {format_size(others[largest])}, to another device."
