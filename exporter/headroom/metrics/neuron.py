"""Neuron memory in more detail than its pools give: each core's, and the runtime's on the host."""

from collections.abc import Iterator

from headroom.core.facts.accelerators import NeuronCore, NeuronHostMemory
from headroom.core.snapshot import Snapshot
from headroom.metrics.families import Family, gauge


def _labels(core: NeuronCore, **more: str) -> dict[str, str]:
    pool = core.pool.name if core.pool else ""
    return {"device": str(core.device), "core": str(core.core), "pool": pool, **more}


def families(snapshot: Snapshot) -> Iterator[Family]:
    cores = snapshot.facts_of(NeuronCore)
    yield gauge(
        "neuron_core_used_bytes",
        "Device memory that a NeuronCore uses.",
        ((_labels(core), core.used) for core in cores),
    )
    yield gauge(
        "neuron_core_part_bytes",
        "Device memory that a NeuronCore uses, by category.",
        ((_labels(core, part=part), size) for core in cores for part, size in core.parts.items()),
    )
    hosts = snapshot.facts_of(NeuronHostMemory)
    yield gauge(
        "neuron_host_bytes",
        "Host memory that Neuron runtimes use, by category.",
        (({"part": part}, size) for host in hosts for part, size in host.parts.items()),
    )
