"""The pools of a snapshot that one server can draw on."""

from itertools import takewhile

from headroom.analysis.fit.plan import Machine
from headroom.core.facts.accelerators import NeuronCore, UnifiedMemory
from headroom.core.facts.models import Room
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.vendors import VENDOR_NAMES

_SYSTEM_MOUNTS = ("/dev/", "/run/", "/boot/", "/etc/", "/sys/", "/proc/")
ALIKE_RATIO = 0.02


def _gpus_named(gpus: list[Pool], word: str) -> list[Pool]:
    """What one entry of CUDA_VISIBLE_DEVICES stands for. Of a GPU split by MIG, that is its first part."""
    if len(word) > len("GPU-") and (named := [g for g in gpus if g.info.get("uuid", "").startswith(word)]):
        return named
    return [gpu for gpu in gpus if gpu.device_numbers and str(gpu.device_numbers[0]) == word][:1]


def _of_one_make(gpus: list[Pool]) -> list[Pool]:
    """A server uses one vendor's GPUs. Take NVIDIA's, or else the discrete ones."""
    discrete = [gpu for gpu in gpus if "integrated" not in gpu.info]
    return [gpu for gpu in gpus if "vendor" not in gpu.info] or discrete or gpus


def _choice_is_unknown(gpus: list[Pool]) -> bool:
    """Only NVIDIA's are matched to a server's own numbering. With others, any of them must do as well."""
    rooms = [gpu.available for gpu in gpus if "vendor" in gpu.info]
    return bool(rooms) and max(rooms) - min(rooms) > ALIKE_RATIO * gpus[0].capacity


def _spare_volumes(snapshot: Snapshot) -> tuple[Room, ...]:
    host = snapshot.pools.get(HOST_MEMORY)
    pod_room = [
        pool.available for pool in snapshot.pools.values() if pool.is_pod_limit and not pool.container
    ]
    rooms = []
    for pool in snapshot.pools.values():
        if pool.id.kind != "volume" or pool.id.unit != "bytes" or pool.read_only:
            continue
        if pool.is_budget or f"{pool.mount_point}/".startswith(_SYSTEM_MOUNTS):
            continue
        available = min(pool.available, host.available) if host and pool.is_in_memory else pool.available
        if pool.eviction:  # What a pod writes to the node's disk counts against its own limits too.
            available = min([available, *pod_room])
        rooms.append(Room(pool.id, pool.capacity, available))
    return tuple(rooms)


def machine_of(
    snapshot: Snapshot,
    cgroup: PoolId | None,
    visible_gpus: str | None,
    *,
    neuron: bool,
    skip_lost: bool = False,
) -> Machine:
    """`neuron` says that the model is compiled for Neuron, and can run on nothing else.

    While a device that the server might use cannot be read, its devices are unknown. With `skip_lost`, they
    are those that can still be read.
    """
    gpus, banks = (
        sorted(
            (pool for pool in snapshot.pools.values() if pool.id.kind == kind),
            key=lambda pool: pool.device_numbers,
        )
        for kind in ("gpu", "neuron")
    )
    gpus = _of_one_make(gpus)
    devices = banks if neuron or not gpus else gpus
    down = not skip_lost and any(
        health.error for name, health in snapshot.sources.items() if name.startswith(VENDOR_NAMES)
    )
    if devices is gpus and visible_gpus is not None:
        named = [_gpus_named(gpus, word.strip()) for word in visible_gpus.split(",")]
        # CUDA stops at the first entry that names no GPU.
        devices = list({gpu.id: gpu for found in takewhile(bool, named) for gpu in found}.values())
        down = down and not all(named)
    down = down or (devices is gpus and _choice_is_unknown(gpus))
    if snapshot.facts_of(UnifiedMemory):
        cgroup = None  # It is not charged for what the GPU takes.
    return Machine(
        memory=tuple(
            Room.of(snapshot.pools[pool]) for pool in (HOST_MEMORY, cgroup) if pool and pool in snapshot.pools
        ),
        devices=() if down else tuple(map(Room.of, devices)),
        devices_unknown=down,
        volumes=_spare_volumes(snapshot),
        neuron_cores=len(snapshot.facts_of(NeuronCore)) if devices is banks else 0,
    )
