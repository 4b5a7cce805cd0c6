"""Finds the model that a start names, and reads it from this machine or from the Hub."""

import glob
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from headroom.config.model import ModelConfig
from headroom.core.errors import InputError
from headroom.core.launch import Plan, Variant
from headroom.core.weights import Companion, Model
from headroom.servers.registry import SERVERS
from headroom.servers.settings import Settings
from headroom.tools.check.launch import ReadLaunch, whole_environment
from headroom.tools.check.options import CheckOptions
from headroom.tools.check.start import PLACEHOLDER, Start
from headroom.weights.files import format_of
from headroom.weights.hub import read_hub_model
from headroom.weights.local import (
    ARCHIVE_SUFFIXES,
    HUB_ID,
    ArchiveOpener,
    cache_folder,
    hub_cache,
    read_model,
)

_PLATFORM_FOLDER = "/mnt/models"  # Where KServe puts what it fetches.
_GIVE_MODEL = "give a copy of it or its Hub id as MODEL"


@dataclass(frozen=True, slots=True)
class FoundModel:
    name: str
    model: Model
    folder: Path  # Where the server finds it or downloads it to, as the server sees that.
    download_bytes: int


def _is_hub_id(name: str) -> bool:
    """A mistyped path should be reported as missing, not looked up."""
    like_a_path = format_of(name) or name.endswith(ARCHIVE_SUFFIXES) or os.path.isdir(os.path.dirname(name))
    return bool(HUB_ID.fullmatch(name)) and not like_a_path and not os.path.lexists(name)


def _configured_model(config: ModelConfig) -> str:
    """The path that the daemon would take if no server named a model. Absolute, so never a Hub id."""
    found = (folder for folder in config.search if any(glob.iglob("*", root_dir=folder)))
    if path := config.path or next(found, None):
        return os.path.abspath(path)
    raise InputError("no model to check; give MODEL, or set model.path in the file given to --config")


def named_model(start: Start, read: ReadLaunch) -> str | None:
    """The model that the command names, or that its platform fetches for it."""
    named = read.launch.model
    return start.model if start.model and (not named or named.startswith(_PLATFORM_FOLDER)) else named


def _reachable(start: Start, named: str | None, config: ModelConfig) -> str:
    """A path on this machine, or a Hub id. No message repeats a URL, which may hold a secret."""
    if not named:
        if start.image is None or config.path:
            return _configured_model(config)
        raise InputError("its command names no model; give MODEL")
    if variables := PLACEHOLDER.findall(named):
        raise InputError(f"its model depends on ${variables[0]}, which is not set here; {_GIVE_MODEL}")
    if "://" in named:
        raise InputError(f"its model is fetched from {named.partition('://')[0][:16]}://; {_GIVE_MODEL}")
    local = start.local_path(named)
    if start.image is None or (local and os.path.lexists(local)):
        return named if start.image is None else str(local)
    if HUB_ID.fullmatch(named) or (not named.startswith(("/", ".")) and not format_of(named)):
        return named
    raise InputError(f"its model, {named}, is not on this machine; {_GIVE_MODEL}")


def _in_own_store(start: Start, read: ReadLaunch, plan: Plan, name: str | None) -> str | None:
    """The weights that a server keeps under this name, in the store that it will see or in this one."""
    locate = SERVERS[plan.server].locate_model if plan.server else None
    if not name or not locate or os.path.lexists(name):
        return None
    for place, environment in ((start, whole_environment(start, read.environment)), (Start(), os.environ)):
        if path := locate(name, Settings((), environment, place.read_file)):
            return str(place.local_path(path) or path)
    return None


def _from_hub(hub_id: str, cached: Path, revision: str, plan: Plan, variant: Variant | None = None) -> Model:
    prefer = plan.loader.prefers
    if (cached / "refs" / revision).exists() or (cached / "snapshots" / revision).exists():
        with suppress(InputError):
            model = read_model(cached, prefer=prefer, revision=revision, variant=variant)
            if not model.unknown and not model.missing_bytes:
                return model
    return read_hub_model(hub_id, cached, revision=revision, prefer=prefer, variant=variant)


def _with_companions(model: Model, start: Start, read: ReadLaunch) -> Model:
    """One that cannot be read is no error: it could only add to the need."""

    def companion(name: str) -> Companion:
        with suppress(InputError):
            if not PLACEHOLDER.search(name) and (path := start.local_path(name)):
                return read_model(path, prefer="gguf").as_companion()
        return Companion(None)

    return replace(model, companions=tuple(map(companion, read.launch.companions)))


def find_draft(start: Start, read: ReadLaunch, plan: Plan) -> Model | None:
    """The model that the server speculates with. None if there is none, or if it cannot be read."""
    if not (named := read.launch.draft_model):
        return None
    with suppress(InputError):
        name = _reachable(start, named, ModelConfig())
        if _is_hub_id(name):
            model = _from_hub(name, cache_folder(hub_cache(os.environ), name), "main", plan)
        else:
            model = read_model(Path(name), prefer=plan.loader.prefers)
        return None if model.unknown else model
    return None


def find_model(
    start: Start,
    read: ReadLaunch,
    plan: Plan,
    options: CheckOptions,
    config: ModelConfig,
    opener: ArchiveOpener,
) -> FoundModel:
    named, revision = named_model(start, read), read.launch.revision
    is_fetched = bool(
        named and named == start.model and "://" in named and not named.startswith(("pvc:", "oci:"))
    )
    if named and named.startswith("hf://"):
        named, _, pinned = named.removeprefix("hf://").partition(":")
        revision = pinned or revision
    revision = options.revision or ("main" if PLACEHOLDER.search(revision) else revision)
    stored = _in_own_store(start, read, plan, options.model or named)
    name = stored or options.model or _reachable(start, named, config)

    environment = whole_environment(start, read.environment)
    cache = Path(PLACEHOLDER.sub(r"$\1", str(read.launch.cache or hub_cache(environment))))
    own_cache = start.local_path(cache)
    if _is_hub_id(name):
        model = _from_hub(
            name, cache_folder(own_cache or hub_cache(os.environ), name), revision, plan, read.launch.variant
        )
        folder = cache_folder(cache, name)
    else:
        path = Path(name)
        model = read_model(
            path,
            prefer=plan.loader.prefers,
            revision=revision,
            open_archive=opener,
            variant=read.launch.variant,
        )
        folder = path if path.is_dir() else path.parent
    model = _with_companions(model, start, read)
    if stored:
        return FoundModel(options.model or named or name, model, folder, 0)
    if start.image is None or (own_cache and not options.model and _is_hub_id(name)):
        return FoundModel(name, model, folder, 0 if model.archived else model.missing_bytes)
    # A container downloads all of it, whatever this machine holds, unless it mounts a cache that has it.
    if is_fetched:
        return FoundModel(name, model, Path(_PLATFORM_FOLDER), model.stored_bytes)
    if named and _is_hub_id(named) and not (own_cache and cache_folder(own_cache, named).exists()):
        return FoundModel(name, model, cache_folder(cache, named), model.stored_bytes)
    return FoundModel(name, model, folder, 0)
