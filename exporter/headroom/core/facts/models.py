"""Facts about the models that servers load, and about their KV caches."""

from dataclasses import dataclass
from typing import Literal

from headroom.core.launch import Launch
from headroom.core.pools import EvictionSignal, Pool, PoolId
from headroom.core.units import format_size
from headroom.core.weights import Model

# The `source` label of the sources that report these.
MODELS_SOURCE = "models"
KV_CACHE_SOURCE = "kv_cache"


@dataclass(frozen=True, slots=True)
class LoadProcess:
    """What a fit estimate needs to know of a process, beyond its `Worker`."""

    mapped: int  # The part of its RSS that is files or shared memory, which a second worker gets for free.
    young: bool  # Started so lately that it may not have begun to load.
    busy: bool = False  # At work so soon after its memory changed that it may still be loading.


@dataclass(frozen=True, slots=True)
class Room:
    """How much of a pool a model could take."""

    pool: PoolId
    capacity: int
    available: int
    eviction: EvictionSignal | None = None  # As in `Pool`.
    into_reserve: int = 0  # What must be freed before any is available.

    @classmethod
    def of(cls, pool: Pool) -> "Room":
        into_reserve = max(0, (pool.reserve or 0) - (pool.free or 0))
        return cls(
            pool.id, pool.capacity, 0 if pool.read_only else pool.available, pool.eviction, into_reserve
        )


@dataclass(frozen=True, slots=True)
class Write:
    """Bytes still to be written under a directory."""

    verb: Literal["download", "unpack", "copy"]
    directory: str
    size: int
    volume: Room | None  # None if it is on no volume that can be measured.

    def __str__(self) -> str:
        return f"{format_size(self.size)} to {self.verb} into {self.directory}"


@dataclass(frozen=True, slots=True)
class KvCache:
    """A fact: how full the KV cache is, from the server's own metrics."""

    used_ratio: float  # Of its fullest engine.
    preemptions: int | None  # Since the server started. None if it never preempts.


@dataclass(frozen=True, slots=True)
class Load:
    """A fact: one server, its settings, and the model that it is loading or has loaded."""

    name: str  # Of the server's first process, or `model` while there is none.
    launch: Launch
    processes: dict[int, LoadProcess]  # By PID.
    path: str | None = None
    model: Model | None = None
    problem: str | None = None  # Why the model cannot be read, or not all of it.
    visible_gpus: str | None = None
    writes: tuple[Write, ...] = ()  # Finished ones too. Each volume was read before its files were.
    draft: Model | None = None  # The one that it speculates with, if that has been read.
