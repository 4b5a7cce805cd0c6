"""The containers of a Kubernetes pod, with what the other objects in the same file give them."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from headroom.core.errors import InputError
from headroom.core.units import parse_size
from headroom.tools.check.documents import MAX_MANIFEST_BYTES, convert, dig
from headroom.tools.check.start import DEFAULT_SHM_BYTES, ContainerVolume, Start, join_bounded, placeholder

_REFERENCE = re.compile(r"(\$\$|\$\([A-Za-z_][\w.-]*\))")
_DEVICE_RESOURCE = re.compile(r"[\w.-]+/(gpu|mig-.+)")
_INSTANCE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")


class _Variable(msgspec.Struct, rename="camel"):
    name: str
    value: str = ""
    value_from: dict[str, dict[str, str]] | None = None


class _VariableSource(msgspec.Struct, rename="camel"):
    prefix: str = ""
    config_map_ref: dict[str, str] | None = None


class _VolumeMount(msgspec.Struct, rename="camel"):
    name: str
    mount_path: str
    sub_path: str = ""


class _ContainerResources(msgspec.Struct):
    limits: dict[str, str] = {}
    requests: dict[str, str] = {}


class _PodContainer(msgspec.Struct, rename="camel"):
    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    working_dir: str = "/"
    env: list[_Variable] = []
    env_from: list[_VariableSource] = []
    volume_mounts: list[_VolumeMount] = []
    resources: _ContainerResources = msgspec.field(default_factory=_ContainerResources)


class _MappedFiles(msgspec.Struct):
    name: str = ""
    items: list[dict[str, str]] = []


class _ManifestVolume(msgspec.Struct, rename="camel"):
    name: str
    empty_dir: dict[str, str] | None = None
    host_path: dict[str, str] = {}
    persistent_volume_claim: dict[str, str] = {}
    ephemeral: object = None
    config_map: _MappedFiles | None = None


class _ManifestSpec(msgspec.Struct, rename="camel"):
    containers: list[_PodContainer] = []
    volumes: list[_ManifestVolume] = []
    node_selector: dict[str, str] = {}
    resources: _ContainerResources = msgspec.field(default_factory=_ContainerResources)
    resource_claims: object = None
    runtime_class_name: str = ""
    host_ipc: bool = msgspec.field(default=False, name="hostIPC")


@dataclass(slots=True)
class Cluster:
    """The objects of a manifest, by kind, namespace and name."""

    objects: dict[tuple[str, str, str], Mapping[str, Any]]
    characters_left: int = MAX_MANIFEST_BYTES  # Of what references to them may add up to.

    def find(self, kind: str, namespace: str, name: object) -> Mapping[str, Any] | None:
        """An object with no namespace goes to whichever the file is applied in."""
        spaces = (namespace, "") if namespace else ("", "default")
        return next(filter(None, (self.objects.get((kind, space, str(name))) for space in spaces)), None)

    def spend(self, characters: int) -> None:
        self.characters_left -= characters
        if self.characters_left < 0:
            raise InputError(f"its variables and ConfigMaps expand to over {MAX_MANIFEST_BYTES:,} characters")

    def config_map(self, namespace: str, name: object) -> dict[str, str] | None:
        if (found := self.find("ConfigMap", namespace, name)) is None:
            return None
        data = convert(found.get("data"), dict[str, str], f"ConfigMap/{name}")
        self.spend(32 * len(data))
        return data

    def expand(self, text: str, variables: Mapping[str, str]) -> str:
        """Replace `$(NAME)`. In a script, one that names no variable is the shell's to run."""
        parts = _REFERENCE.split(text)
        for position in range(1, len(parts), 2):
            name = parts[position][2:-1]
            parts[position] = variables.get(name, placeholder(name)) if name else "$"
        self.spend(sum(map(len, parts)))
        return join_bounded(parts)


def _quantity(text: object, subject: str) -> int | None:
    """Kubernetes' `m` is a thousandth, where `parse_size` would see a million."""
    if text is None:
        return None
    try:
        return (
            int(float(str(text)[:-1])) // 1000 if str(text).endswith("m") else parse_size(str(text))
        ) or None
    except (ValueError, OverflowError):
        raise InputError(f"{subject} is not a quantity; write it like 16Gi") from None


@dataclass(frozen=True, slots=True)
class _Workload:
    name: str
    namespace: str
    spec: _ManifestSpec
    claim_templates: Mapping[object, object]
    cluster: Cluster

    def _environment(self, container: _PodContainer) -> tuple[dict[str, str], list[str]]:
        """The variables, and the ConfigMaps of variables that are not in the file. Secrets are never read."""
        variables: dict[str, str] = {}
        absent = []
        for source in container.env_from:
            if reference := source.config_map_ref:
                data = self.cluster.config_map(self.namespace, reference.get("name"))
                variables |= {source.prefix + key: value for key, value in (data or {}).items()}
                absent += [f"ConfigMap/{reference.get('name')}"] * (data is None)
        for variable in container.env:
            if variable.value_from is None:
                variables[variable.name] = self.cluster.expand(variable.value, variables)
                continue
            reference = variable.value_from.get("configMapKeyRef", {})
            data = self.cluster.config_map(self.namespace, reference.get("name")) or {}
            variables[variable.name] = data.get(reference.get("key", ""), placeholder(variable.name))
        return variables, absent

    def _volume(self, mount: _VolumeMount, volume: _ManifestVolume, scratch: int | None) -> ContainerVolume:
        subject = f"{self.name}: the size of the volume {mount.name}"
        if (empty := volume.empty_dir) is not None:
            size, in_memory = _quantity(empty.get("sizeLimit"), subject), empty.get("medium") == "Memory"
            size = min(filter(None, (size, None if in_memory else scratch)), default=None)
            return ContainerVolume(mount.mount_path, size=size, in_memory=in_memory)
        if host_path := volume.host_path.get("path"):
            return ContainerVolume(mount.mount_path, Path(host_path, mount.sub_path))
        claim = (
            self.cluster.find(
                "PersistentVolumeClaim", self.namespace, volume.persistent_volume_claim.get("claimName")
            )
            or dig(volume.ephemeral, "volumeClaimTemplate")
            or self.claim_templates.get(mount.name)
        )
        size = _quantity(dig(claim, "spec", "resources", "requests", "storage"), subject)
        return ContainerVolume(mount.mount_path, size=size)

    def _files(self, mount: _VolumeMount, mapped: _MappedFiles) -> dict[str, str]:
        data = self.cluster.config_map(self.namespace, mapped.name) or {}
        paths = {item.get("path", ""): item.get("key", "") for item in mapped.items} or {k: k for k in data}
        return {
            posixpath.normpath(mount.mount_path if mount.sub_path else f"{mount.mount_path}/{path}"): data[
                key
            ]
            for path, key in paths.items()
            if key in data and mount.sub_path in ("", path)
        }

    def _devices(self, resources: Mapping[str, str], variables: Mapping[str, str]) -> int | None:
        counts = [count for name, count in resources.items() if _DEVICE_RESOURCE.fullmatch(name)]
        if not all(re.fullmatch(r"[0-9]{1,4}", count) for count in counts):
            raise InputError(f"{self.name}: a number of GPUs is not a whole number")
        if counts:
            return sum(map(int, counts))
        other_ways = (
            self.spec.resource_claims or self.spec.runtime_class_name or "NVIDIA_VISIBLE_DEVICES" in variables
        )
        return None if other_ways or any("/neuron" in name for name in resources) else 0

    def _selected(self, labels: tuple[str, ...]) -> str | None:
        return next(filter(None, map(self.spec.node_selector.get, labels)), None)

    def starts(self) -> Iterator[Start]:
        by_name = {volume.name: volume for volume in self.spec.volumes}
        for container in self.spec.containers:
            variables, absent = self._environment(container)
            limits, resources = container.resources.limits, container.resources
            scratch = _quantity(limits.get("ephemeral-storage"), f"{self.name}: ephemeral-storage")
            memory = limits.get("memory") or self.spec.resources.limits.get("memory")
            volumes = []
            files: dict[str, str] = {}
            for mount in container.volume_mounts:
                volume = by_name.get(mount.name) or _ManifestVolume(mount.name)
                if volume.config_map:
                    files |= self._files(mount, volume.config_map)
                else:
                    volumes.append(self._volume(mount, volume, scratch))
            shm = [volume.size for volume in volumes if volume.path.rstrip("/") == "/dev/shm"]
            is_slice = any("/mig-" in name for name in limits)
            yield Start(
                name=f"{self.name}/{container.name}" if container.name else self.name,
                image=container.image,
                entrypoint=[self.cluster.expand(word, variables) for word in container.command] or None,
                args=[self.cluster.expand(word, variables) for word in container.args],
                environment=variables,
                directory=container.working_dir,
                files=files,
                volumes=volumes,
                runs_here=False,
                memory_bytes=_quantity(memory, f"{self.name}: the memory limit"),
                shm_bytes=shm[0] if shm else None if self.spec.host_ipc else DEFAULT_SHM_BYTES,
                scratch_bytes=scratch,
                devices=self._devices(resources.requests | limits, variables),
                gpu=None if is_slice else self._selected(_GPU_LABELS),
                instance=None if is_slice else self._selected(_INSTANCE_LABELS),
                unresolved=tuple(absent),
            )


def object_name(owner: Mapping[str, Any]) -> str:
    return f"{owner.get('kind')}/{dig(owner, 'metadata', 'name') or ''}"


def namespace_of(owner: Mapping[str, Any]) -> str:
    return str(dig(owner, "metadata", "namespace") or "")


def pod_starts(owner: Mapping[str, Any], spec: object, cluster: Cluster) -> Iterator[Start]:
    """The containers of the pod that `owner` makes from `spec`."""
    name = object_name(owner)
    templates = convert(dig(owner, "spec", "volumeClaimTemplates") or [{}], list[dict[str, object]], name)
    claims: dict[object, object] = {str(dig(each, "metadata", "name")): each for each in templates}
    return _Workload(name, namespace_of(owner), convert(spec, _ManifestSpec, name), claims, cluster).starts()
