"""Facts that are read from a server's own settings and metrics."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class KvCache:
    """A fact: how full the KV cache is, from the server's own metrics."""

    used_ratio: float  # Of its fullest engine.
    preemptions: int | None  # Since the server started. None if it never preempts.


@dataclass(frozen=True, slots=True)
class LimitPitfall:
    """A known way for a server to end up with another request size limit than the one it was given."""

    size: int  # The limit that it then has.
    remedy: str


@dataclass(frozen=True, slots=True)
class ConfiguredLimit:
    """A fact: the request size limit that somebody has asked for, or left at its default."""

    size: int
    origin: str  # Where the figure comes from.
    how_to_raise: str  # An instruction in which `{size}` stands for the new limit, in bytes.
    in_force: int | None = None  # What applies instead, if the server is known to ignore the setting.
    trap: LimitPitfall | None = None
    is_platform: bool = False  # Applied before the request reaches this machine, so no local probe sees it.
    # A 413 for less than this is no evidence of a limit in bytes.
    smallest_size_rejection: int = 0
