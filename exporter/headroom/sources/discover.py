"""The sources that a configuration calls for."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from headroom.config.schema import Config
from headroom.core.errors import InputError
from headroom.core.text import printable
from headroom.sources.base import Recipe, Source
from headroom.sources.counts.descriptors import DescriptorsSource
from headroom.sources.counts.tasks import TasksSource
from headroom.sources.memory.cgroups import CgroupsSource
from headroom.sources.memory.host import HostSource
from headroom.sources.memory.node import NodeSource
from headroom.sources.server_limits import ServerLimitsSource
from headroom.sources.vendor_registry import VENDORS
from headroom.sources.volumes.budgets import PATIENCE_SECONDS, BudgetSource
from headroom.sources.volumes.source import VolumesSource
from headroom.sources.workers.source import WorkersSource

if TYPE_CHECKING:
    from headroom.sources.logs.errors import ErrorCounter


def pool_sources(config: Config) -> list[Source]:
    """Pools and workers: all that a single look needs."""
    sources = (recipe() for recipe in _pool_recipes(config))
    return [source for source in sources if source.name not in config.disable]


class DaemonSources:
    """Builds all of the daemon's sources. A reload keeps those whose settings have not changed."""

    def __init__(self) -> None:
        self._built: list[tuple[Recipe, Source]] = []
        # Counts of error lines must never fall, even for a log that one reload removes and another restores.
        self._error_tallies: dict[Path, ErrorCounter] = {}

    def for_config(self, config: Config) -> list[Source]:
        built = []
        error_logs = (partial(self._error_log, path) for path in dict.fromkeys(config.failures.logs))
        for recipe in (*_pool_recipes(config, PATIENCE_SECONDS), *_lasting_recipes(config), *error_logs):
            same = (s for r, s in self._built if (r.func, r.args) == (recipe.func, recipe.args))
            source = next(same, None) or recipe()
            if source.name not in config.disable:
                built.append((recipe, source))
        self._built = built
        return [source for _, source in built]

    def _error_log(self, path: Path) -> Source:
        from headroom.sources.logs.errors import ErrorCounter, ErrorLogSource  # The signatures take memory.

        return ErrorLogSource(path, self._error_tallies.setdefault(path, ErrorCounter(printable(str(path)))))


def _pool_recipes(config: Config, budget_patience_seconds: float = math.inf) -> Iterator[Recipe]:
    paths, containers = config.paths, config.node.containers_dir
    place: Literal["pod", "node"] | None = "node" if containers else "pod" if config.pod.enabled else None
    yield partial(HostSource, paths.proc, paths.sys)
    yield partial(WorkersSource, paths.proc, config.workers, containers)
    if containers:
        yield partial(NodeSource, config.node, containers, paths.proc)
    else:
        yield partial(CgroupsSource, paths.proc, config.pod.enabled)
    yield partial(VolumesSource, paths.proc, config.volumes, place)
    if place:
        from headroom.sources.kubernetes.recipes import recipes

        yield from recipes(config)
    yield partial(DescriptorsSource, paths.proc)
    yield partial(TasksSource, paths.proc)
    workers_proc = paths.proc if config.devices == "workers" else None
    for vendor in VENDORS.values():
        yield vendor.recipe(config, workers_proc)
    for budget in config.volumes.budgets:
        yield partial(BudgetSource, budget, budget_patience_seconds, paths.proc if place == "pod" else None)


def _lasting_recipes(config: Config) -> Iterator[Recipe]:
    # Imported here, so that a command which takes a single look starts sooner.
    from headroom.sources.models.kv_cache import FoundKvCacheSource, KvCacheSource
    from headroom.sources.models.source import ModelsSource
    from headroom.sources.requests.source import RequestsSource
    from headroom.sources.writes import WritesSource

    yield partial(ModelsSource, config.paths.proc, config.model)
    yield partial(WritesSource, config.paths.proc)
    yield partial(RequestsSource, config.requests, config.paths.proc)
    if config.model.metrics_url:
        yield partial(KvCacheSource, config.model.metrics_url)
    else:
        yield partial(FoundKvCacheSource, config.paths.proc)
    yield partial(ServerLimitsSource, config.paths.proc)


def check_targets(config: Config) -> None:
    """Refuse a PID that does not exist, which would otherwise be watched in vain."""
    for pid in config.workers.pids:
        if not (config.paths.proc / str(pid)).exists():
            raise InputError(f"--pid {pid}: no such process")
