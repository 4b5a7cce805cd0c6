"""Seldon's MLServer: a frontend, and a pool of workers that each load every model. HTTP has no size limit."""

import json
import posixpath
from collections.abc import Mapping
from dataclasses import replace

from headroom.core.launch import Launch, Plan
from headroom.servers.command_line import SPAWNED, CommandLine, parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.settings import Settings, parse_count

NAME = "mlserver"

_FRONTEND = Role(NAME, "mlserver-frontend", launcher=True)


def _frontend(command: CommandLine, parent: Role | None) -> Role | None:
    return _FRONTEND if "start" in command.args[:1] else None


def _spawned(command: CommandLine, parent: Role | None) -> Role | None:
    return Role(NAME, "mlserver-worker") if parent == _FRONTEND else None


def _as_object(value: object) -> Mapping[str, object]:
    return value if isinstance(value, dict) else {}


def _read_json(settings: Settings, path: str) -> Mapping[str, object]:
    try:
        return _as_object(json.loads(settings.read_file(path)))
    except (ValueError, RecursionError):
        return {}


def _read_launch(settings: Settings) -> Launch:
    folder = [*parse_command(settings.argv).args[1:2], "."][0]
    # The files override the variables.
    stated = _read_json(settings, posixpath.join(folder, "settings.json")).get("parallel_workers")
    workers = parse_count(settings.get("MLSERVER_PARALLEL_WORKERS") if stated is None else str(stated))
    model_settings = _read_json(settings, posixpath.join(folder, "model-settings.json"))
    uri = _as_object(model_settings.get("parameters")).get("uri")
    model = settings.get("MLSERVER_MODEL_URI")
    if isinstance(uri, str) and uri and "://" not in uri:
        model = posixpath.join(folder, uri)
    return Launch(Plan(server=NAME, workers=workers or 1), model, workers_stated=workers is not None)


SERVER = ModelServer(
    name=NAME,
    title="MLServer",
    processes={NAME: _frontend, SPAWNED: _spawned},
    read_launch=_read_launch,
    loader=replace(
        HANDLER_LOADER,
        launcher_may_load=True,  # With parallel_workers 0.
        workers_remedy="parallel_workers: {} in settings.json",
    ),
)
