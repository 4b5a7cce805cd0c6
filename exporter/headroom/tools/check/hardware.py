"""Cards and instance types by name, from `gpus.csv` and `instances.csv`."""

import csv
import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import resources

from headroom.core.facts.models import Room
from headroom.core.pools import Kind, PoolId
from headroom.core.units import GIB, MIB

SAGEMAKER_PREFIX = "ml."
_BRAND_WORDS = re.compile(r"nvidia|tesla|geforce|sxm[0-9]?|[^a-z0-9]")


@dataclass(frozen=True, slots=True)
class Card:
    """A GPU, or a Neuron device with its banks of memory."""

    kind: Kind
    pool_bytes: int
    pools: int = 1
    neuron_cores: int = 0

    def rooms(self, count: int, free_bytes: int | None = None) -> tuple[Room, ...]:
        """The first `count` pools of a machine with such cards."""
        free = self.pool_bytes if free_bytes is None else min(free_bytes, self.pool_bytes)
        return tuple(Room(PoolId(self.kind, str(number)), self.pool_bytes, free) for number in range(count))


_NEURON_CARDS = {
    "Inferentia": Card("neuron", 8 * GIB, 1, 4),
    "Inferentia2": Card("neuron", 16 * GIB, 2, 2),
    "Trainium": Card("neuron", 16 * GIB, 2, 2),
    "Trainium2": Card("neuron", 24 * GIB, 4, 4),
}


@dataclass(frozen=True, slots=True)
class InstanceType:
    name: str
    memory_bytes: int
    card: Card | None
    cards: int

    @property
    def family(self) -> str:
        return self.name.removeprefix(SAGEMAKER_PREFIX).partition(".")[0]

    @property
    def device_pools(self) -> int:
        return self.cards * self.card.pools if self.card else 0


def _rows(file: str) -> Iterator[Mapping[str, str]]:
    lines = resources.files(__package__).joinpath(file).read_text(encoding="utf-8").splitlines()
    return csv.DictReader(line for line in lines if not line.startswith("#"))


def _spelling(name: str) -> str:
    return _BRAND_WORDS.sub("", name.lower())


@cache
def _gpus() -> Mapping[str, Card]:
    return {
        _spelling(name): Card("gpu", int(row["memory_mib"]) * MIB)
        for row in _rows("gpus.csv")
        for name in (row["name"], *row["other_names"].split())
    }


def gpu_sizes() -> Mapping[str, int]:
    """Each card's memory in bytes, by its usual name."""
    return {row["name"]: int(row["memory_mib"]) * MIB for row in _rows("gpus.csv")}


@cache
def instance_types() -> Mapping[str, InstanceType]:
    types = {}
    for row in _rows("instances.csv"):
        card = _NEURON_CARDS.get(row["accelerator"]) or _gpus().get(_spelling(row["accelerator"]))
        name = row["name"]
        types[name] = InstanceType(name, int(row["memory_mib"]) * MIB, card, int(row["devices"]))
        if row["sagemaker"]:
            types[SAGEMAKER_PREFIX + name] = replace(types[name], name=SAGEMAKER_PREFIX + name)
    return types


def parse_gpu(name: str) -> Card:
    """Takes a short name, or the one that `nvidia-smi` or a node's label gives."""
    if card := _gpus().get(_spelling(name)):
        return card
    known = ", ".join(row["name"] for row in _rows("gpus.csv"))
    raise ValueError(f"{name[:64]!r} is not in the table, so give --gpu-memory. The table has {known}")


def parse_instance(name: str) -> InstanceType:
    if found := instance_types().get(name.strip().lower()):
        return found
    close = difflib.get_close_matches(name[:64].lower(), instance_types(), n=3, cutoff=0.8)
    hint = f". The nearest names are {', '.join(close)}" if close else ""
    raise ValueError(f"{name[:64]!r} is not in the table, so give --gpu-memory and --host-memory{hint}")
