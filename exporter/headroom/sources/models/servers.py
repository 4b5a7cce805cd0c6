"""Groups workers into servers, and reads what each server was told to load."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from headroom.core.launch import Launch, Plan
from headroom.core.units import MINUTE
from headroom.core.workers import Worker
from headroom.servers.registry import SERVERS, read_launch
from headroom.servers.settings import Settings
from headroom.sources import procfs
from headroom.sources.models.open_models import OpenModel
from headroom.sources.server_files import read_server_file
from headroom.weights.local import HUB_ID, cache_folder, hub_cache

YOUNG_SECONDS = 2 * MINUTE
_MAX_ANCESTORS = 16


@dataclass(frozen=True, slots=True)
class Place:
    """A path as a server sees it, and the way there from here."""

    path: str
    root: str = ""
    pid: int | None = None

    @property
    def here(self) -> Path:
        return Path(self.root + self.path)


@dataclass(frozen=True, slots=True)
class RunningServer:
    """A server's processes, named after the first of them, and what they were told to load."""

    name: str
    launch: Launch
    started: dict[int, float]  # By PID, in seconds since boot.
    home: Place = Place("/")  # Its working directory.
    model: Place | None = None
    visible_gpus: str | None = None
    note: str | None = None
    unrecognised: bool = False  # It is taken for a server only because it has a model open.
    merely_open: str | None = None  # A model that it reads with nothing to run it: shown, but not judged.
    draft: Place | None = None

    def at(self, path: str | Path) -> Place:
        return Place(os.path.normpath(os.path.join(self.home.path, path)), self.home.root, self.home.pid)

    def is_young(self, pid: int) -> bool:
        return time.clock_gettime(time.CLOCK_BOOTTIME) - self.started[pid] < YOUNG_SECONDS


def _home(proc: Path, pid: int) -> Place:
    try:
        apart = os.readlink(f"{proc}/{pid}/ns/mnt") != os.readlink(f"{proc}/self/ns/mnt")
        return Place(os.readlink(f"{proc}/{pid}/cwd"), f"{proc}/{pid}/root" if apart else "", pid)
    except OSError:
        return Place("/")  # Another user's. A volume that both mount is usually at the same path.


def _model_place(server: RunningServer, named: str | None, environment: dict[str, str]) -> Place | None:
    if not named or "://" in named:
        return None
    if not HUB_ID.fullmatch(named) or os.path.lexists(server.at(named).here):
        return server.at(named)
    cache = Path(server.launch.cache) if server.launch.cache else hub_cache(environment)
    return server.at(cache_folder(cache, named))


def _visible_gpus(environment: dict[str, str]) -> str | None:
    """In a container, CUDA's indexes count only the GPUs that the device plugin named for it."""
    chosen, allotted = environment.get("CUDA_VISIBLE_DEVICES"), environment.get("NVIDIA_VISIBLE_DEVICES", "")
    if not allotted.startswith("GPU-"):
        return chosen
    uuids = {str(index): uuid for index, uuid in enumerate(allotted.split(","))}
    return allotted if chosen is None else ",".join(uuids.get(word, word) for word in chosen.split(","))


def _read(proc: Path, name: str, worker: Worker, started: dict[int, float]) -> RunningServer:
    bare = RunningServer(name, Launch(Plan()), started, _home(proc, worker.pid))
    if worker.server is None:
        return bare

    unread_files = set()

    def read_file(path: str) -> str:
        with suppress(OSError):
            if text := read_server_file(bare.at(path).here):
                return text
        unread_files.add(path)
        return ""

    try:
        environment, note = procfs.environment(proc, worker.pid), None
    except OSError:
        environment, note = {}, f"the variables of {name} are hidden; run as its user, or with CAP_SYS_PTRACE"
    launch = read_launch(worker.server, Settings(worker.argv, environment, read_file))
    if launch.plan.loader.needs_device and unread_files & {word.rpartition("=")[2] for word in worker.argv}:
        # The file that its command names may hold the very setting that makes the model fit.
        launch = replace(launch, plan=replace(launch.plan, has_unread_settings=True))
    server = RunningServer(name, launch, started, bare.home)
    model, draft = (_model_place(server, named, environment) for named in (launch.model, launch.draft_model))
    return replace(server, model=model, draft=draft, visible_gpus=_visible_gpus(environment), note=note)


def _workers_above(proc: Path, pid: int, by_pid: dict[int, Worker]) -> Iterator[Worker]:
    with suppress(OSError, ValueError):
        for _ in range(_MAX_ANCESTORS):
            pid = procfs.stat(proc, pid).parent
            if pid in by_pid:
                yield by_pid[pid]


def _top(proc: Path, worker: Worker, by_pid: dict[int, Worker]) -> Worker:
    """The first process of the same server."""
    return [worker, *(w for w in _workers_above(proc, worker.pid, by_pid) if w.server == worker.server)][-1]


def _configured_by(proc: Path, first: Worker, by_pid: dict[int, Worker]) -> Worker | None:
    """The process of another server, if this one is the engine that it started."""
    outer = next(_workers_above(proc, first.pid, by_pid), None)
    if not (first.server and outer and outer.server and outer.server != first.server):
        return None
    return outer if SERVERS[outer.server].configures_engine else None


def _as_engine_of(proc: Path, outer: Worker, engine: Worker, started: dict[int, float]) -> RunningServer:
    """The outer server's model, loaded as the engine does with the outer server's flags."""
    front = _read(proc, engine.name, outer, started)
    plan = _read(proc, engine.name, replace(outer, server=engine.server), started).launch.plan
    return replace(front, launch=replace(front.launch, plan=plan, workers_stated=False))


def _is_only_scaffolding(server: RunningServer, members: list[Worker]) -> bool:
    """Such as a cluster's own services, which stand apart from the processes that start its workers."""
    known = SERVERS.get(members[0].server or "")
    if not (known and known.general_purpose) or server.launch.workers_stated:
        return False
    return all(worker.launcher or worker.helpers_of for worker in members)


def _with_open_model(
    server: RunningServer, members: list[Worker], by_pid: Mapping[int, OpenModel]
) -> RunningServer:
    models = [by_pid[w.pid] for w in sorted(members, key=lambda w: -w.rss) if w.pid in by_pid]
    if server.model or not models:
        return server
    server = replace(server, unrecognised=members[0].unrecognised)
    if not (found := [model.path for model in models if model.has_runtime]):
        return replace(server, merely_open=models[0].path)
    launch = replace(server.launch, one_model=server.launch.one_model and len(set(found)) == 1)
    return replace(server, model=server.at(found[0]), launch=launch)


def _may_name_model(worker: Worker) -> bool:
    server = SERVERS.get(worker.server or "")
    return server is not None and server.children_name_model


def find_servers(
    proc: Path, workers: Sequence[Worker], open_models: Mapping[int, OpenModel] | None = None
) -> list[RunningServer]:
    """`open_models` are the models that processes have open, by PID."""
    open_models = open_models or {}
    by_pid, by_name = {w.pid: w for w in workers}, {w.name: w for w in workers}
    first_named = next((w for w in workers if not (w.server or w.helpers_of or w.unrecognised)), None)
    groups: dict[str, list[Worker]] = defaultdict(list)
    for worker in workers:
        owner = by_name.get(worker.helpers_of or worker.name, worker)
        if owner.unrecognised:  # It belongs to the server that started it, if any did.
            above = (w for w in _workers_above(proc, owner.pid, by_pid) if not w.unrecognised)
            owner = next((by_name.get(w.helpers_of or w.name, w) for w in above), owner)
        if not owner.unrecognised:
            groups[(_top(proc, owner, by_pid) if owner.server else first_named or owner).name].append(worker)
        elif owner.pid in open_models:
            groups[owner.name].append(worker)

    servers, fronts = [], set()
    for name, members in groups.items():
        started = {}
        for worker in members:
            with suppress(OSError, ValueError):
                started[worker.pid] = procfs.stat(proc, worker.pid).start_ticks / procfs.TICKS_PER_SECOND
        server = _read(proc, name, by_name[name], started)
        if outer := _configured_by(proc, by_name[name], by_pid):
            server = _as_engine_of(proc, outer, by_name[name], started)
            fronts.add(outer.pid)
        below = (_read(proc, name, w, started) for w in members if _may_name_model(w))
        server = server if server.model else next((s for s in below if s.model), server)
        if not _is_only_scaffolding(server, members):
            servers.append(_with_open_model(server, members, open_models))
    return [server for server in servers if fronts.isdisjoint(server.started)]
