"""Finds the model that each server is loading, or that is waiting for one."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from headroom.config.model import ModelConfig
from headroom.core.facts.models import MODELS_SOURCE, Load, LoadProcess, Room, Write
from headroom.core.launch import Launch, Plan
from headroom.core.snapshot import Snapshot
from headroom.core.weights import Model
from headroom.core.workers import Worker
from headroom.servers.registry import SERVERS
from headroom.sources import procfs
from headroom.sources.base import Reading, Source
from headroom.sources.models.activity import LoadActivity
from headroom.sources.models.open_models import OpenModels
from headroom.sources.models.reads import OVERDUE_SECONDS, FolderState, ModelKey, ModelReads
from headroom.sources.models.servers import Place, RunningServer, find_servers
from headroom.sources.volumes.mounts import volume_of
from headroom.weights.cache import SizedCache
from headroom.weights.copies import still_to_copy

MAX_SERVERS = 16
READ_PATIENCE_SECONDS = 0.2  # Under the sampler's, so that what is ready gets into this sample.
FIRST_READ_POLL_SECONDS = 0.05
_BYSTANDER_SHARE = 1 / 16  # Half of what 32 bits come to when quantized to 4.
_NO_SERVER = RunningServer("model", Launch(Plan()), {})
_MAY_SERVE_NO_MODEL = {None, *(name for name, server in SERVERS.items() if server.general_purpose)}


def _configured(launch: Launch, config: ModelConfig) -> Launch:
    return replace(
        launch,
        plan=config.applied_to(launch.plan),
        workers_stated=launch.workers_stated or bool(config.workers),
        shards_over_all_gpus=launch.shards_over_all_gpus and not config.tensor_parallel,
    )


def _with_unknowns(launch: Launch, config: ModelConfig) -> Launch:
    """Code that cannot be seen may halve the weights, or spread them over every GPU."""
    plan = launch.plan
    if plan.server and not plan.loader.dtype_in_code:
        return launch
    return replace(
        launch, plan=replace(plan, dtype_hidden=True), shards_over_all_gpus=not config.tensor_parallel
    )


def _is_bystander(server: RunningServer, model: Model | None, latest: Snapshot) -> bool:
    """Whether this is a web server that has run for long, and holds too little to have loaded the model."""
    known = SERVERS.get(server.launch.plan.server or "")
    if not (model and known and known.general_purpose) or any(map(server.is_young, server.started)):
        return False
    held = sum(worker.rss for worker in latest.workers if worker.pid in server.started)
    held += sum(pool.used for pool in latest.pools.values() if pool.id.kind in ("gpu", "neuron"))
    return held < model.stored_bytes * _BYSTANDER_SHARE


def _volume(place: Place, latest: Snapshot) -> Room | None:
    pool = volume_of(place.path if place.root else os.path.realpath(place.path), latest, place.pid)
    return Room.of(pool) if pool else None


def _key(place: Place, launch: Launch) -> ModelKey:
    return ModelKey(place.here, launch.plan.loader.prefers, launch.revision, launch.variant)


def _companion_keys(server: RunningServer) -> list[ModelKey]:
    return [ModelKey(server.at(path).here, "gguf", "main") for path in server.launch.companions]


def _draft_key(server: RunningServer) -> ModelKey | None:
    return ModelKey(server.draft.here, server.launch.plan.loader.prefers, "main") if server.draft else None


class ModelsSource(Source):
    name = MODELS_SOURCE
    follows_workers = True
    deadline = OVERDUE_SECONDS + 5.0

    def __init__(self, proc: Path, config: ModelConfig) -> None:
        self.has_read_all = False  # Whether the last read gave every server's load.
        self._proc, self._config = proc, config
        self._processes: list[tuple[int, tuple[str, ...]]] = []
        self._servers: list[RunningServer] = []
        self._main: tuple[RunningServer, RunningServer] | None = None  # As found, and as configured.
        self._open_models = OpenModels(proc)
        self._reads = ModelReads()
        self._activity = LoadActivity(proc)
        self._closed = threading.Event()
        # The size of the model that each target has received in full.
        self._copied: SizedCache[int] = SizedCache(4 * MAX_SERVERS)

    def read(self, latest: Snapshot) -> Reading:
        if not latest.sources:
            return Reading()  # Until the workers are known, a loaded model would look like a waiting one.
        self._find_servers(latest.workers)
        candidates = self._candidates(latest)
        self._follow(candidates, latest)
        # A server is left out until its model is read: a model that seemed to arrive later would look like
        # a new load. With nothing at all to report, wait for the first.
        while not (loads := self._loads(candidates, latest)) and candidates:
            if self._closed.wait(FIRST_READ_POLL_SECONDS):
                break
            self._follow(candidates, latest)
        notes = [server.note for server in self._servers] + [load.problem for load in loads]
        if unread := len(candidates) - len(loads):
            notes.insert(0, f"still reading the models of {unread} of {len(candidates)} servers")
        self.has_read_all = not unread
        return Reading(facts=loads, notes=list(filter(None, notes))[:4])

    def close(self) -> None:
        self._closed.set()
        self._reads.close()

    def _find_servers(self, workers: Sequence[Worker]) -> None:
        if (processes := [(worker.pid, worker.argv) for worker in workers]) != self._processes:
            self._processes = processes
            self._activity.keep_only({pid for pid, _ in processes})
            self._servers = find_servers(self._proc, workers, self._open_models.by_pid)[:MAX_SERVERS]
        # Each process of a server that names no model is looked at, since they may hold different ones.
        named = {pid for s in self._servers if s.launch.model for pid in s.started}
        if self._open_models.update(workers, [worker for worker in workers if worker.pid not in named]):
            self._servers = find_servers(self._proc, workers, self._open_models.by_pid)[:MAX_SERVERS]

    def _candidates(self, latest: Snapshot) -> list[tuple[RunningServer, list[Place]]]:
        """Each server, with the places where its model may be. The likeliest gets the configured settings."""
        config, rss = self._config, {worker.pid: worker.rss for worker in latest.workers}
        own = Place(os.path.abspath(config.path)) if config.path else None

        def likelihood(server: RunningServer) -> tuple[bool, bool, bool, int]:
            named = bool(own and server.model and server.model.path == own.path)
            size = sum(rss.get(pid, 0) for pid in server.started)
            return named, server.launch.plan.server not in _MAY_SERVE_NO_MODEL, server.model is not None, size

        def may_be_main(server: RunningServer) -> bool:
            return not server.unrecognised or bool(
                server.model and (not own or server.model.path == own.path)
            )

        ranked = sorted(self._servers, key=likelihood, reverse=True)
        main = next(filter(may_be_main, ranked), _NO_SERVER)
        others = [server for server in ranked if server is not main]
        if self._main is None or self._main[0] is not main:
            self._main = main, replace(main, model=own or main.model, launch=_configured(main.launch, config))
        main = self._main[1]
        candidates = [(server, [server.model] if server.model else []) for server in (main, *others)]
        if not any(places for _, places in candidates):
            usual = [place for path in config.search if os.path.isdir((place := main.at(path)).here)]
            candidates[0] = main, usual
        return [
            (s, places)
            for s, places in candidates
            if places or s.merely_open or s.launch.plan.server or s.launch.workers_stated
        ]

    def _keys_to_follow(self, server: RunningServer, places: list[Place]) -> Iterator[ModelKey]:
        """The places up to the first that is known to hold a model."""
        for place in places:
            yield (key := _key(place, server.launch))
            if (state := self._reads.state(key)) and state.model:
                return

    def _follow(self, candidates: list[tuple[RunningServer, list[Place]]], latest: Snapshot) -> None:
        keys = [key for server, places in candidates for key in self._keys_to_follow(server, places)]
        keys += [key for server, _ in candidates for key in _companion_keys(server)]
        keys += [draft for server, _ in candidates if (draft := _draft_key(server))]
        self._reads.refresh(dict.fromkeys(keys), latest, READ_PATIENCE_SECONDS)

    def _loads(self, candidates: list[tuple[RunningServer, list[Place]]], latest: Snapshot) -> list[Load]:
        """The loads of the servers whose models have been read."""
        loads = []
        for found, places in candidates:
            server = found
            states = [self._reads.state(key) for key in self._keys_to_follow(server, places)]
            if not places:
                loads.append(self._load(server, None, latest))
            elif states[-1] and all(states):
                chosen = len(states) - 1 if states[-1].model else 0
                if self._is_configured(server.model) and _is_bystander(server, states[-1].model, latest):
                    server = replace(_NO_SERVER, launch=_configured(_NO_SERVER.launch, self._config))
                loads.append(self._load(replace(server, model=places[chosen]), states[chosen], latest))
        return loads

    def _load(self, server: RunningServer, folder: FolderState | None, latest: Snapshot) -> Load:
        processes, rss = {}, {worker.pid: worker.rss for worker in latest.workers}
        for pid in server.started:
            try:
                shared = procfs.shared_rss(self._proc, pid)
                busy = self._activity.is_busy(pid, rss.get(pid, 0), latest.time)
            except (OSError, ValueError, IndexError):
                continue  # It has exited.
            processes[pid] = LoadProcess(shared, server.is_young(pid), busy)
        launch = _with_unknowns(server.launch, self._config)
        load = Load(server.name, launch, processes, visible_gpus=server.visible_gpus)
        if server.model is None and (path := server.merely_open):
            reason = f"{path}: {server.name} has it open, but has no library that runs models"
            return replace(load, path=path, problem=f"{reason}; to have it judged, name it with --model")
        if server.model is None or folder is None:
            return load
        writes = tuple(self._writes(server, server.model, folder, latest))
        problem = folder.problem
        if not folder.model and not problem and self._is_configured(server.model):
            problem = f"{server.model.path}: is missing, or holds no weights yet"
        model = folder.model
        if model and launch.companions:
            states = map(self._reads.state, _companion_keys(server))
            model = replace(model, companions=tuple(s.model.as_companion() for s in states if s and s.model))
        draft = self._draft(server)
        return replace(load, path=server.model.path, model=model, problem=problem, writes=writes, draft=draft)

    def _draft(self, server: RunningServer) -> Model | None:
        key = _draft_key(server)
        state = self._reads.state(key) if key else None
        return state.model if state and state.model and not state.model.unknown else None

    def _is_configured(self, place: Place | None) -> bool:
        return bool(place and self._config.path and place.path == os.path.abspath(self._config.path))

    def _copy_target(
        self, server: RunningServer, place: Place, model: Model, latest: Snapshot
    ) -> Place | None:
        if self._config.copy_to:
            return Place(os.path.abspath(self._config.copy_to))
        if any(w.pid in server.started and w.server and not w.launcher for w in latest.workers):
            return None  # Servers start their workers only once the files are in place.
        if model.archived:
            return server.at(server.launch.unpacks_to) if server.launch.unpacks_to else None
        # Only the releases of a server that copy the model make this folder, just before they do.
        plan = server.launch.plan
        for loader in [plan.loader] if plan.server else [known.loader for known in SERVERS.values()]:
            store = loader.copies_to
            if store and not place.path.startswith(store) and os.path.isdir(server.at(store).here):
                return server.at(store)
        return None

    def _writes(
        self, server: RunningServer, place: Place, folder: FolderState, latest: Snapshot
    ) -> Iterator[Write]:
        if (model := folder.model) is None:
            return
        if not model.archived:
            volume = _volume(place, folder.snapshot if model.missing_bytes else latest)
            yield Write("download", place.path, model.missing_bytes, volume or _volume(place, latest))
        if target := self._copy_target(server, place, model, latest):
            done = self._copied.get(target.here) == model.disk_bytes
            size = 0 if done else still_to_copy(model, target.here, source=place.here)
            if not size:
                self._copied.put(target.here, model.disk_bytes)
            yield Write("unpack" if model.archived else "copy", target.path, size, _volume(target, latest))
