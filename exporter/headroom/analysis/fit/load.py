"""The fact that says what one server is loading, or is about to."""

from dataclasses import dataclass

from headroom.analysis.fit.plan import Write
from headroom.core.launch import Launch
from headroom.weights.summary import Model


@dataclass(frozen=True, slots=True)
class LoadProcess:
    """What a fit estimate needs to know of a process, beyond its `Worker`."""

    mapped: int  # The part of its RSS that is files or shared memory, which a second worker gets for free.
    young: bool  # Started so lately that it may not have begun to load.


Process = LoadProcess  # For `sources.models`, which still imports this name.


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
