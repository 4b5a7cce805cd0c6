"""The services of a Compose file."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from headroom.core.errors import InputError
from headroom.tools.check import docker
from headroom.tools.check.documents import MAX_MANIFEST_BYTES, convert, dig
from headroom.tools.check.start import (
    PLACEHOLDER,
    ContainerVolume,
    Start,
    docker_size,
    join_bounded,
    placeholder,
)

_REFERENCE = re.compile(r"(\$\$|\$[A-Za-z_]\w*|\$\{(?:[^{}]|\{[^{}]*\})*\})")
_PARTS = re.compile(r"(\w*)(:?)([-+?]?)(.*)", re.DOTALL)


class _GpuRequest(msgspec.Struct):
    count: str = "all"
    device_ids: list[str] = []


class _ServiceVolume(msgspec.Struct):
    target: str
    type: str = "volume"
    source: str | None = None
    tmpfs: dict[str, str] = {}


class _NamedFile(msgspec.Struct):
    path: str = ""
    source: str = ""
    target: str = ""


class _Reservations(msgspec.Struct):
    devices: list[_GpuRequest] = []


class _ServiceResources(msgspec.Struct):
    limits: dict[str, str] = {}
    reservations: _Reservations = msgspec.field(default_factory=_Reservations)


class _Deploy(msgspec.Struct):
    resources: _ServiceResources = msgspec.field(default_factory=_ServiceResources)


class _ComposeService(msgspec.Struct):
    image: str = ""
    entrypoint: str | list[str] | None = None
    command: str | list[str] = []
    environment: list[str] = []
    env_file: str | list[str | _NamedFile] = []
    working_dir: str = "/"
    volumes: list[str | _ServiceVolume] = []
    tmpfs: str | list[str] = []
    configs: list[str | _NamedFile] = []
    mem_limit: str | None = None
    shm_size: str | None = None
    ipc: str | None = None
    runtime: str | None = None
    gpus: str | list[_GpuRequest] = []
    devices: list[str | _NamedFile] = []
    deploy: _Deploy = msgspec.field(default_factory=_Deploy)
    extends: object = None


class _Interpolation:
    """Replaces `$NAME` and `${NAME:-default}` in every value, as Compose does."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._characters_left = MAX_MANIFEST_BYTES

    def apply(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.apply(item) for item in value]
        if value is None:
            return None
        parts = _REFERENCE.split(value)
        parts[1::2] = map(self._resolve, parts[1::2])
        return join_bounded(parts)

    def _resolve(self, reference: str) -> str:
        match = _PARTS.fullmatch(reference[2:-1] if reference[1] == "{" else reference[1:])
        if reference == "$$" or match is None:
            return "$"
        name, colon, operator, other = match.groups()
        value = self.variables.get(name)
        self._characters_left -= len(value or "")
        if self._characters_left < 0:
            raise InputError(f"its variables expand to over {MAX_MANIFEST_BYTES:,} characters")
        is_set = bool(value) if colon else value is not None
        if operator == "+" or (operator == "-" and not is_set):
            return self.apply(other) if is_set or operator == "-" else ""
        return placeholder(name) if value is None else value


def _words(command: str | list[str], name: str) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        raise InputError(f"{name}: its command has a quote that is not closed") from None


def _volume(volume: str | _ServiceVolume, folder: Path) -> ContainerVolume:
    if isinstance(volume, str):
        return docker.short_volume(volume, folder)
    if volume.type == "tmpfs":
        return ContainerVolume(
            volume.target, size=docker_size(volume.tmpfs.get("size"), "tmpfs"), in_memory=True
        )
    if volume.type == "bind" and volume.source and not volume.source.startswith(("/", "~")):
        return docker.bind_or_volume(f"./{volume.source}", volume.target, folder)
    return docker.bind_or_volume(volume.source, volume.target, folder)


def _with_configs(start: Start, service: _ComposeService, configs: object, folder: Path) -> Start:
    files, volumes = {}, list(start.volumes)
    for config in service.configs:
        source, target = (config, "") if isinstance(config, str) else (config.source, config.target)
        path = os.path.join("/", target or source)
        if isinstance(content := dig(configs, source, "content"), str):
            files[path] = content
        elif isinstance(file := dig(configs, source, "file"), str):
            volumes.append(ContainerVolume(path, folder / file))
    return replace(start, files=files, volumes=volumes)


def _with_gpus(start: Start, service: _ComposeService) -> Start:
    requests = service.gpus or service.deploy.resources.reservations.devices
    if isinstance(requests, str):
        return docker.with_gpus(start, requests)
    if requests:
        ids = ",".join(requests[0].device_ids)
        return docker.with_gpus(start, f"device={ids}" if ids else requests[0].count)
    devices = [device if isinstance(device, str) else device.source for device in service.devices]
    return docker.with_runtime_gpus(start, service.runtime, devices)


def _start(name: str, service: _ComposeService, variables: Mapping[str, str], folder: Path) -> Start:
    environment: dict[str, str] = {}
    unresolved = ["extends"] if service.extends else []
    for entry in [service.env_file] if isinstance(service.env_file, str) else service.env_file:
        path = entry if isinstance(entry, str) else entry.path
        found = docker.read_variables(folder / path)
        environment |= found or {}
        unresolved += [PLACEHOLDER.sub(r"$\1", path)] * (found is None)
    volumes = [_volume(volume, folder) for volume in service.volumes]
    volumes += map(docker.short_tmpfs, [service.tmpfs] if isinstance(service.tmpfs, str) else service.tmpfs)
    limit = service.deploy.resources.limits.get("memory") or service.mem_limit
    unresolved += [f"${variable}" for variable in PLACEHOLDER.findall(limit or "")]
    return Start(
        name=name,
        image=service.image,
        entrypoint=None if service.entrypoint is None else _words(service.entrypoint, name),
        args=_words(service.command, name),
        environment=environment | docker.variables_of(service.environment, variables),
        directory=service.working_dir,
        volumes=volumes,
        memory_bytes=docker_size(limit, f"{name}: the memory limit"),
        shm_bytes=docker.shm_bytes(docker_size(service.shm_size, f"{name}: shm_size"), service.ipc, volumes),
        unresolved=tuple(unresolved),
    )


def compose_starts(document: Mapping[str, Any], folder: Path) -> Iterator[Start]:
    """`folder` holds the file, and its `.env`."""
    interpolation = _Interpolation({**(docker.read_variables(folder / ".env") or {}), **os.environ})
    configs = interpolation.apply(document.get("configs"))
    for name, settings in interpolation.apply(document["services"]).items():
        if isinstance(variables := dig(settings, "environment"), dict):
            settings["environment"] = [k if v is None else f"{k}={v}" for k, v in variables.items()]
        service = convert(settings, _ComposeService, str(name))
        start = _start(str(name), service, interpolation.variables, folder)
        yield _with_gpus(_with_configs(start, service, configs, folder), service)
