"""Workers: the processes that consume pools."""

import re
from dataclasses import dataclass, field

from headroom.core.pods import PodContainer, container_named
from headroom.core.pools import PoolId, set_missing_fields

CHILDREN_SUFFIX = "-children"


@dataclass(frozen=True, slots=True)
class Worker:
    """A consumer of pools: one process or, as `NAME-children`, the helpers that a worker has started."""

    name: str  # Role and slot, so that it survives a restart.
    server: str | None  # A key of `servers.registry.SERVERS`; None if the user named the process.
    pid: int
    rss: int
    pss: int | None = None
    pids: tuple[int, ...] = ()  # Every process counted, `pid` first.
    launcher: bool = False  # Starts or fronts the workers, and holds no model itself.
    cgroup: PoolId | None = None  # The nearest cgroup that limits its memory.
    argv: tuple[str, ...] = field(default=(), repr=False)  # May hold secrets: never shown.
    # These are taken from the name, if no role is given.
    role: str = ""  # What it does for its server, or what the user calls it. Many workers may share one.
    slot: str | None = None  # Its port, rank, instance or number within the role.
    container: PodContainer | None = None  # Known only on a node.
    helpers_of: str | None = None  # If it is a worker's helpers, the name of that worker.
    unrecognised: bool = False  # No server and no setting names it: it is listed for what it holds.

    def __post_init__(self) -> None:
        if not self.role:
            set_missing_fields(self, _worker_fields(self.name))


def _worker_fields(name: str) -> dict[str, object]:
    """What a name says of its worker, for code that builds one from a name alone. A slot must be a number."""
    owner = name.removesuffix(CHILDREN_SUFFIX)
    own_name = re.sub(r"\.[0-9]+$", "", owner.rpartition("/")[2])
    role, _, slot = own_name.rpartition("-")
    numbered = bool(role) and slot.isdigit()
    return {
        "role": role if numbered else own_name,
        "slot": slot if numbered else None,
        "container": container_named(name),
        "helpers_of": owner if owner != name else None,
    }


@dataclass(frozen=True, slots=True)
class Holding:
    """What one process holds of a device's pool. The sampler credits it to that process's worker."""

    pool: PoolId
    pid: int
    size: int
