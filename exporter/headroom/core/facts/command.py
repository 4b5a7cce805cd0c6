"""The fact that `headroom run` adds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class WrappedCommand:
    """A fact: the command that `headroom run` wraps."""

    pid: int
    host_kills_at_start: int | None
    returncode: int | None = None  # Negative for a signal; None while it runs.
