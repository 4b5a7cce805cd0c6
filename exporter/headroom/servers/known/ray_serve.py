"""Ray Serve: a raylet on each node, which starts a process for each replica of each deployment."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headroom.core.launch import Launch, Plan
from headroom.core.log_phrases import PID
from headroom.core.signature import Signature
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.metrics_page import MetricsPage, parse_port
from headroom.servers.own_limits import KeptFree, KillThreshold, MemoryStore
from headroom.servers.settings import Settings, parse_byte_count

NAME = "ray-serve"
DEFAULT_THRESHOLD = 0.95

_RAYLET = Role(NAME, "ray-raylet", launcher=True)
_REPLICA = "ray"
# While it runs a method, that follows a dot. Releases without applications leave theirs out.
_REPLICA_TITLE = re.compile(r"ray::ServeReplica:(?:([^:]*):)?([^:.(]*)")
_STORE_METRICS = ("ray_object_store_used_memory", "ray_object_store_available_memory")
_LESS_MEMORY = (
    "Lower num_replicas or max_ongoing_requests in @serve.deployment, or give the node more memory."
)


def _driver(command: CommandLine, parent: Role | None) -> Role | None:
    return Role(NAME, "ray-driver", launcher=True) if "run" in command.args[:1] else None


def _replica(command: CommandLine, parent: Role | None) -> Role:
    title = _REPLICA_TITLE.match(command.program)
    words = (word for word in title.groups() if word and word != "default") if title else ()
    return Role(NAME, _REPLICA, deployment="-".join(words))


def _metrics_port(settings: Settings) -> int | None:
    """With 0, the agent picks a port and writes it into the session's folder."""
    written = f"{settings.get('--session_dir')}/metrics_export_port_{settings.get('--node_id')}"
    return parse_port(settings.get("--metrics_export_port")) or parse_port(
        settings.read_file(written).strip()
    )


def _kept_free(settings: Settings) -> KeptFree | None:
    """As the raylet's memory monitor decides: of a share and a size, the one that leaves less."""
    if settings.get("RAY_memory_monitor_refresh_ms") == "0":
        return None
    threshold = settings.number("RAY_memory_usage_threshold", most=1) or DEFAULT_THRESHOLD
    size = parse_byte_count(settings.get("RAY_min_memory_free_bytes"))
    return lambda capacity: min(capacity - int(capacity * threshold), capacity if size is None else size)


def _read_store(values: Mapping[str, Sequence[float]]) -> tuple[int, int] | None:
    used, available = (values[name] for name in _STORE_METRICS)
    return (int(used[0]), int(available[0])) if used and available else None


_LOG_SIGNATURES = (
    Signature(
        name="ray-memory-monitor",
        program="Ray",
        cause="host_oom",
        cues="running low on memory, killed due to memory pressure",
        pattern=r"killed due to the node running low on memory"
        r"|\b[1-9]\d{0,5} Workers \(tasks / actors\) killed due to memory pressure",
        figures=PID,
        remedy=f"Ray killed it, at RAY_memory_usage_threshold of the node's memory. {_LESS_MEMORY}",
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="Ray Serve",
    processes={
        "serve": _driver,
        "raylet": _RAYLET,
        "gcs_server": Role(NAME, "ray-gcs", launcher=True),
        r"ray::ServeController\b.*": Role(NAME, "ray-controller", launcher=True),
        r"ray::(HTTP)?ProxyActor\b.*": Role(NAME, "ray-proxy", launcher=True),
        r"ray::ServeReplica\b.*": _replica,
    },
    read_launch=lambda settings: Launch(Plan(server=NAME), one_model=False),
    loader=replace(HANDLER_LOADER, workers_remedy="num_replicas={} in @serve.deployment"),
    metrics_page=MetricsPage(_RAYLET.name, _metrics_port),
    kill_threshold=KillThreshold(
        role=_RAYLET.name,
        read=_kept_free,
        explanation="Ray kills workers there, by its RAY_memory_usage_threshold.",
        remedy=_LESS_MEMORY,
    ),
    # Batch jobs fill the store and spill on purpose. Under a server, what stays in it is held by mistake.
    memory_store=MemoryStore(
        pool="ray-object-store",
        metrics=_STORE_METRICS,
        read=_read_store,
        while_role=_REPLICA,
        remedies=(
            "Drop the ObjectRefs that are no longer needed: `ray memory` lists who holds them. What does not "
            "fit is spilled to disk.",
            "Or start Ray with a larger --object-store-memory, and a /dev/shm that holds it.",
        ),
    ),
    log_signatures=_LOG_SIGNATURES,
    general_purpose=True,
)
