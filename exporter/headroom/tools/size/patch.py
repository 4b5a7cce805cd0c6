"""Sizes as settings to paste into a pod, a Compose service or a systemd unit."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from headroom.analysis.sizing.advice import PoolSize
from headroom.analysis.sizing.tracker import UNLIMITED_WORKERS
from headroom.core.pools import HOST_MEMORY
from headroom.core.text import printable
from headroom.core.units import GIB, MIB

Platform = Literal["kubernetes", "compose", "systemd"]


def _quantity(size: int, suffix: str = "") -> str:
    """Every platform reads M and G as powers of two, Kubernetes only with an `i`."""
    return f"{size // GIB}G{suffix}" if size % GIB == 0 else f"{-(-size // MIB)}M{suffix}"


def _kubernetes(size: PoolSize, limit: int) -> Iterator[str]:
    if size.use == "memory":
        yield "resources:"
        yield f"  requests: {{memory: {_quantity(size.request_bytes or limit, 'i')}}}"
        yield f"  limits: {{memory: {_quantity(limit, 'i')}}}"
    elif size.use == "shared_memory":
        yield f"emptyDir: {{medium: Memory, sizeLimit: {_quantity(limit, 'i')}}}"
    elif size.pool.endswith(":ephemeral-storage"):
        yield f"resources: {{limits: {{ephemeral-storage: {_quantity(limit, 'i')}}}}}"
    elif size.pool.startswith("budget:") or ":emptyDir/" in size.pool:
        yield f"emptyDir: {{sizeLimit: {_quantity(limit, 'i')}}}"


def _compose(size: PoolSize, limit: int) -> Iterator[str]:
    if size.use == "memory":
        yield f"mem_reservation: {_quantity(size.request_bytes or limit).lower()}"
        yield f"mem_limit: {_quantity(limit).lower()}"
    elif size.use == "shared_memory":
        yield f"shm_size: {_quantity(limit).lower()}"


def _systemd(size: PoolSize, limit: int) -> Iterator[str]:
    if size.use == "memory":
        yield "[Service]"
        yield f"MemoryLow={_quantity(size.request_bytes or limit)}"
        yield f"MemoryMax={_quantity(limit)}"


_SETTINGS: dict[Platform, Callable[[PoolSize, int], Iterator[str]]] = {
    "kubernetes": _kubernetes,
    "compose": _compose,
    "systemd": _systemd,
}
_PLACES = {"memory": "the container", "shared_memory": "the volume at /dev/shm", "disk": "its volume"}


def patch_lines(sizes: Sequence[PoolSize], platform: Platform) -> Iterator[str]:
    """A fragment for each pool that the platform has a setting for, under a comment that says whose it is."""
    for size in sizes:
        is_the_machine = (size.kind, size.pool) == HOST_MEMORY[:2]
        is_unused = size.use == "shared_memory" and not size.peak_bytes
        if size.limit_bytes is None or not size.in_bytes or is_the_machine or is_unused:
            continue
        if settings := list(_SETTINGS[platform](size, size.limit_bytes)):
            whose = "the workers" if size.pool == UNLIMITED_WORKERS else size.pool
            place = _PLACES[size.use] if platform == "kubernetes" else "the service"
            yield printable(f"# For {whose}{f' of {size.workload}' if size.workload else ''}, in {place}:")
            yield from settings
