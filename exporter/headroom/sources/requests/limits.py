"""The limit that the running server was given, from its command line, environment and files."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from headroom.config.requests import RequestsConfig
from headroom.core.facts.requests import ConfiguredLimit
from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.middleware import LIMIT_VARIABLE
from headroom.servers.declaration import RequestLimit
from headroom.servers.limits import stated_limit
from headroom.servers.platforms import PLATFORM_LIMITS, detect_platform
from headroom.servers.registry import SERVERS
from headroom.sources import procfs
from headroom.sources.base import Reading, Source
from headroom.sources.server_files import read_server_file


def _limit_given_to(worker: Worker) -> RequestLimit | None:
    """How to read the limit from this worker, if it is the process of its server that is given one."""
    server = SERVERS.get(worker.server or "")
    # A node's servers belong to unrelated pods, and a limit's alerts could not say whose it is.
    if server is None or server.request_limit is None or worker.container:
        return None
    return server.request_limit if server.request_limit.role in (None, worker.role) else None


class ConfiguredLimits(Source):
    """Reads the request size limits that the server, the platform and `requests.limit` state."""

    name = "request_limits"

    def __init__(self, config: RequestsConfig, proc: Path, on_change: Callable[[], None]) -> None:
        self._config = config
        self._proc = proc
        self._on_change = on_change
        self._platform = PLATFORM_LIMITS[config.platform] if config.platform else detect_platform(os.environ)
        self._last_known: ConfiguredLimit | None = None
        # A server reads its settings once, so a later edit of its file must not count.
        self._by_pid: dict[int, ConfiguredLimit | str | None] = {}
        self._middleware_sizes: set[int | None] = set()

    def read(self, latest: Snapshot) -> Reading:
        fronts = [(worker, limit) for worker in latest.workers if (limit := _limit_given_to(worker))]
        if fronts:  # Otherwise the last limit stands, so that a restart does not resolve an alert.
            self._by_pid = {
                w.pid: self._by_pid[w.pid] if w.pid in self._by_pid else self._read_server(w, limit)
                for w, limit in fronts
            }
        found = [limit for limit in self._by_pid.values() if isinstance(limit, ConfiguredLimit)]
        notes = [note for note in self._by_pid.values() if isinstance(note, str)]
        if len({limit.size for limit in found}) > 1:
            found, notes = [], ["the servers here have different limits; set requests.limit"]
        limits = found = [self._delay_change(found[0])] if found else []
        if own := self._middleware_limit(latest):
            limits = found = [min([own, *found], key=lambda limit: limit.size)]
        if self._config.limit is not None:
            limits, notes = [stated_limit(int(self._config.limit), found[0] if found else None)], []
        elif isinstance(self._platform, str):
            notes.append(self._platform)
        if isinstance(self._platform, ConfiguredLimit):
            limits.append(self._platform)
        return Reading(facts=limits, notes=notes)

    def _middleware_limit(self, latest: Snapshot) -> ConfiguredLimit | None:
        """The limit that every reporting server enforces. It too stands through a restart, and is late."""
        before = self._middleware_sizes
        if sizes := {process.request_limit for process in latest.facts_of(WorkerMemory) if process.endpoints}:
            self._middleware_sizes = sizes
        if before and before != self._middleware_sizes:
            self._on_change()
        if not before or None in before:
            return None
        return ConfiguredLimit(
            max(filter(None, before)),
            "the middleware's max_request_bytes",
            f"Give headroom's middleware max_request_bytes={{size}}, or set {LIMIT_VARIABLE}={{size}}.",
        )

    def _delay_change(self, limit: ConfiguredLimit) -> ConfiguredLimit:
        """Report a changed limit one sample late, after the old limit's measurements are cleared."""
        last, self._last_known = self._last_known or limit, limit
        if (last.size, last.in_force) != (limit.size, limit.in_force):
            self._on_change()
        return last

    def _read_server(self, worker: Worker, limit: RequestLimit) -> ConfiguredLimit | str | None:
        """The limit, or a note on why it is unknown: the default would be a guess."""
        try:
            environment = procfs.environment(self._proc, worker.pid)
            return limit.read(worker.argv, environment, partial(self._read_file, worker.pid))
        except OSError as error:
            return (
                f"cannot read the settings of {worker.name} ({error.strerror}); "
                "run as its user or with SYS_PTRACE, or set requests.limit"
            )

    def _read_file(self, pid: int, path: str) -> str:
        seen_from_here = (
            self._proc / str(pid) / ("root" if path.startswith("/") else "cwd") / path.lstrip("/")
        )
        return read_server_file(seen_from_here)
