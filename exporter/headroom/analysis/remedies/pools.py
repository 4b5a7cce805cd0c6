"""What to change when a pool is running out, or a volume has."""

import shlex
from collections.abc import Iterator

from headroom.analysis.consumers import Consumer
from headroom.analysis.remedies.caches import memory_cache_remedy, storage_remedy
from headroom.analysis.remedies.compilers import compiler_remedy
from headroom.analysis.remedies.counts import count_remedies
from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.pools import COUNTED_KINDS, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import format_amount, format_size

_MEMORY_REMEDIES = {
    "gpu": (
        "Lower the batch size, the context length or the server's share of the device.",
        "Quantize the model, or spread it over more GPUs; `headroom check MODEL` says what fits.",
    ),
    "neuron": (
        "Load fewer models on this device, or compile for a smaller batch or sequence length.",
        "Spread the model over more NeuronCores.",
    ),
    "host": (
        "Run fewer workers, or lower the batch size.",
        "Move to a machine with more memory; `headroom check MODEL --workers N` says what fits.",
    ),
    "cgroup": (
        "Raise the memory limit: resources.limits.memory, docker --memory or systemd's MemoryMax.",
        "Run fewer workers, or lower the batch size. Files in /dev/shm count towards the limit too.",
    ),
}


def remedies(pool: Pool, consumer: Consumer | None, snapshot: Snapshot) -> tuple[str, ...]:
    if pool.id.kind == "volume":
        return _volume_remedies(pool, consumer.directory if consumer else None, snapshot)
    if pool.id.kind in COUNTED_KINDS:
        return count_remedies(pool, snapshot)
    general = _MEMORY_REMEDIES[pool.id.kind]
    if consumer and consumer.worker:
        return _for_growth(pool, consumer.worker, snapshot), *general
    return general


def _for_growth(pool: Pool, name: str, snapshot: Snapshot) -> str:
    server = next((worker.server for worker in snapshot.workers if worker.name == name), None)
    if pool.id.kind in ("host", "cgroup"):
        if advice := memory_cache_remedy(server):
            return advice
        if advice := compiler_remedy(name):
            return advice
    advice = f"If {printable(name)} is not loading a model, restart it: it may be leaking."
    if not any(fact.worker == name for fact in snapshot.facts_of(WorkerMemory)):
        advice += (
            " If it is Python, headroom's middleware tells a leak from a cache, fragmentation or traffic."
        )
    return advice


def _volume_remedies(pool: Pool, directory: str | None, snapshot: Snapshot) -> tuple[str, ...]:
    path = printable(shlex.quote(directory or pool.info.get("path", pool.id.name)))
    if pool.id.unit == "inodes":
        return (f"Delete or archive small files. Find them: `du --inodes -x -d 2 {path} | sort -n | tail`.",)
    advice = [
        f"Stop the writer or delete what is not needed. Find it: `du -xh -d 2 {path} | sort -h | tail`."
    ]
    if directory and (moved := storage_remedy(directory)):
        advice.append(moved)
    if disk := _roomier_disk(pool, snapshot):
        advice.append(f"Write to {printable(disk.id.name)}, which has {format_size(disk.available)}.")
    if pool.is_shared_memory:
        advice.append(
            "Enlarge it: `docker --shm-size`, or the sizeLimit of an emptyDir with `medium: Memory`."
        )
    else:
        advice.append("Enlarge the volume.")
    return tuple(advice)


def after_full_volume(full: Pool, snapshot: Snapshot) -> Iterator[str]:
    if full.is_shared_memory:
        yield "Enlarge it: `docker run --shm-size`, or in Kubernetes an emptyDir with `medium: Memory`."
        return
    yield "Enlarge it, or delete " + ("what is not needed." if full.id.unit == "bytes" else "small files.")
    writes = snapshot.writes_to(full.id)
    if writes and (moved := storage_remedy(writes.directory)):
        yield moved
    if disk := _roomier_disk(full, snapshot):
        room = format_amount(disk.available, full.id.unit)
        yield f"Or write to {printable(disk.id.name)}, which has {room} available."


def _roomier_disk(volume: Pool, snapshot: Snapshot) -> Pool | None:
    """The writable filesystem with the most room, if that is more than all of `volume`.

    Never a node's disk, on which the files would get the pod evicted.
    """
    disks = [
        pool
        for pool in snapshot.pools.values()
        if (pool.id.kind, pool.id.unit) == ("volume", volume.id.unit) and pool.available > volume.capacity
        if not (pool.read_only or pool.is_budget or pool.is_in_memory or pool.eviction)
    ]
    return max(disks, key=lambda disk: disk.available, default=None)
