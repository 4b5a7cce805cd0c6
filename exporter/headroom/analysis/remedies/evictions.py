"""What to change before or after an eviction, without running into the next of the kubelet's limits."""

import math
import shlex
from collections.abc import Iterator

from headroom.core.facts.kubernetes import PodStorage
from headroom.core.facts.memory import ContainerMemory
from headroom.core.pools import WORKING_SET, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import GIB, MIB, format_amount, format_size

WRITER_SHARE = 0.01  # Of the node's disk, or of what it has left: a pod that grew by less is a bystander.
_CLAIM = "a PersistentVolumeClaim, which counts against none of the kubelet's limits"
_FIND_THE_POD = "`kubectl get --raw /api/v1/nodes/NODE/proxy/stats/summary` lists what each pod holds"


def describe_limit(pool: Pool) -> str:
    """The limit at which the kubelet acts, to follow "at" or "over"."""
    if pool.is_pod_limit:
        owner = "its" if pool.eviction == "sizeLimit" else "the pod's"
        kind = "sizeLimit" if pool.eviction == "sizeLimit" else "ephemeral-storage limit"
        return f"{owner} {kind} of {format_size(pool.capacity)}"
    return f"the kubelet's threshold, {pool.eviction} < {format_amount(pool.reserve or 0, pool.id.unit)}"


def explain_limit(pool: Pool) -> str:
    """A sentence to follow an alert's figures, or nothing if the pool's end is simply its capacity."""
    if pool.is_pod_limit:
        return f" The pod is evicted over {describe_limit(pool)}."
    if pool.eviction:
        cache = pool.parts.get("active_cache") if pool.id == WORKING_SET else None
        counted = f" It counts {format_size(cache)} of active page cache as taken." if cache else ""
        return f" That is the room until pods are evicted, at {describe_limit(pool)}.{counted}"
    if pool.reserve:
        return f" That leaves out a reserve of {format_amount(pool.reserve, pool.id.unit)}."
    if left := pool.left_behind:
        return (
            f" The pod's own limit comes first: earlier containers left {format_size(left)} in its volumes."
        )
    return ""


def left_behind_remedy(size: int) -> str:
    return (
        f"Delete the {format_size(size)} of files in the pod's memory-backed volumes as the server starts, "
        "or delete the pod: they outlive a container, and count against the pod's memory limit."
    )


def eviction_remedies(pool: Pool, directory: str | None, snapshot: Snapshot) -> tuple[str, ...]:
    """`directory` is where the pool is being written, if that is known."""
    if pool.is_pod_limit:
        return tuple(_for_pod_limit(pool, directory, snapshot))
    if pool.id.kind == "volume":
        return tuple(_for_node_disk(pool, directory, snapshot))
    return tuple(_for_node_memory(pool, snapshot))


def general_remedy(signal: str | None) -> str:
    """What a pod's owner can do, knowing only what it was evicted for."""
    if signal == "sizeLimit":
        return f"Write less to the emptyDir, raise its sizeLimit, or move the files to {_CLAIM}."
    if signal == "ephemeral-storage":
        return f"Write or log less, raise the ephemeral-storage limit, or move the files to {_CLAIM}."
    if signal == "memory.available":
        return "Set the pod's memory request to what it uses, since those over theirs are evicted first."
    if signal:
        return f"If this pod filled the node's disk, move its files to {_CLAIM}. If not, enlarge the disk."
    return "`kubectl describe node` shows what the node was short of."


def room_for_a_model(pool: str, signal: str, short: str) -> str:
    """For a download that no write would fail, but that the kubelet would evict the pod for."""
    if signal == "sizeLimit":
        change = f"Raise the sizeLimit of {pool} by {short}, and any ephemeral-storage limit with it"
    elif signal == "ephemeral-storage":
        change = (
            f"Raise the ephemeral-storage limit by {short}, and any sizeLimit that the files count against"
        )
    else:
        return (
            f"Free {short} on {pool}, whose room ends at the kubelet's {signal} threshold. "
            f"Or put the files on {_CLAIM}."
        )
    return f"{change}, if the node's disk has that room. Or put the files on {_CLAIM}."


def _quantity(size: float) -> str:
    return f"{math.ceil(size / GIB)}Gi" if size > 2 * GIB else f"{math.ceil(size / (64 * MIB)) * 64}Mi"


def _find_files(directory: str, unit: str) -> str:
    path = printable(shlex.quote(directory))
    command = f"du -xh -d 2 {path} | sort -h" if unit == "bytes" else f"du --inodes -x -d 2 {path} | sort -n"
    return f"`{command} | tail`"


def _for_pod_limit(pool: Pool, directory: str | None, snapshot: Snapshot) -> Iterator[str]:
    directory = directory or pool.budget_directory or "/"
    where = f" In the server's container: {_find_files(directory, 'bytes')}." if directory != "/" else ""
    yield f"Stop the writer or delete what is not needed.{where}"
    wanted = 2 * max(pool.capacity, pool.used)
    more = wanted - pool.used
    pools = snapshot.pools.values()
    disks = [p.available for p in pools if p.eviction in ("nodefs.available", "imagefs.available")]
    if disks and min(disks) < more:
        yield (
            f"Or move the files to {_CLAIM}. A higher limit would not do: the node's disk has only "
            f"{format_size(min(disks))} before the kubelet evicts for that."
        )
        return
    total = next(
        (p for p in pools if p.eviction == "ephemeral-storage" and p.container == pool.container), None
    )
    if pool.eviction == "sizeLimit":
        advice = f"Or raise the emptyDir's sizeLimit to {_quantity(wanted)} (a guess)"
        if total and total.available < more:
            advice += (
                f", and the ephemeral-storage limit, which covers it, to {_quantity(total.capacity + more)}"
            )
    else:
        advice = f"Or raise the ephemeral-storage limit and request to {_quantity(wanted)} (a guess)"
        tight = [p for p in pools if p.eviction == "sizeLimit" and p.container == pool.container]
        for volume in (p for p in tight if p.available < more and p.budget_directory == directory):
            advice += f", and the sizeLimit of {volume.budget_directory} to {_quantity(volume.used + more)}"
    yield f"{advice}."
    yield f"Or move the files to {_CLAIM}."


def _for_node_disk(pool: Pool, directory: str | None, snapshot: Snapshot) -> Iterator[str]:
    own = next((fact for fact in snapshot.facts_of(PodStorage) if fact.pod is None), None)
    if own and pool.id.unit == "bytes":
        is_writer = own.grown >= WRITER_SHARE * min(pool.capacity, 10 * pool.available or pool.capacity)
        directory = own.directory if is_writer else None
    if directory and directory != "/":
        who = f"This pod holds {format_size(own.used)} of the node's disk. " if own else ""
        where = "" if own else _where_it_is_written(pool, snapshot)
        command = _find_files(directory, pool.id.unit)
        yield f"{who}Stop the writer or delete what is not needed{where}: {command}."
        yield f"Or move the files to {_CLAIM}."
    elif own:
        yield f"This is the node's disk, of which this pod holds {format_size(own.used)}: {_FIND_THE_POD}."
    else:
        yield f"Find what fills the node's disk: {_FIND_THE_POD}."
    if not own and pool.eviction in ("imagefs.available", "imagefs.inodesFree"):
        yield "The kubelet deletes unused images before it evicts; `crictl rmi --prune` does so now."
    yield "Enlarge the disk, or give pods ephemeral-storage requests: those over theirs are evicted first."


def _where_it_is_written(pool: Pool, snapshot: Snapshot) -> str:
    """A directory is named as its writer sees it, which on a node is inside a container."""
    writes = snapshot.writes_to(pool.id)
    if writes and writes.writer and writes.writer.worker:
        return f". Where worker {printable(writes.writer.worker)} runs"
    return ""


def _for_node_memory(pool: Pool, snapshot: Snapshot) -> Iterator[str]:
    for fact in snapshot.facts_of(ContainerMemory):
        if fact.used:
            name = max(fact.used, key=fact.used.__getitem__)
            yield f"The largest container is {name}, with {format_size(fact.used[name])}. Is it leaking?"
    if pool.id == WORKING_SET:
        yield "Give pods that read large files a memory limit, so that the kernel reclaims their page cache."
    yield "Set each pod's memory request to what it uses, since those over theirs are evicted first."
    yield "Run fewer pods on this node, or use nodes with more memory."
