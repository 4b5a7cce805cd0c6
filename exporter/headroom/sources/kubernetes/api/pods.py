"""Reduces a Pod object to its limits and its ends. Commands and others' variables are never decoded."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import msgspec

from headroom.config.load import load_config
from headroom.config.pod import MAX_SIZE_LIMITS
from headroom.core.errors import InputError
from headroom.core.facts.kubernetes import PodLimits
from headroom.core.pods import PodName
from headroom.core.pools import EvictionSignal
from headroom.core.text import printable

MAX_MESSAGE_LENGTH = 300
MAX_CONTAINERS = 64
MAX_SETTING_BYTES = 8192
CRITICAL_PRIORITY = 2_000_000_000  # The kubelet evicts no such pod, and no static one.

_QUANTITY = re.compile(
    r"\+?(\d{1,30}(?:\.\d{0,30})?)(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?\d{1,2}))?", re.ASCII
)
# How each of the kubelet's messages begins, from pkg/kubelet/eviction/helpers.go.
_SIGNALS: dict[str, EvictionSignal] = {
    r"Usage of EmptyDir volume": "sizeLimit",
    r"Pod ephemeral local storage usage": "ephemeral-storage",
    r"Container \S+ exceeded its local ephemeral storage": "ephemeral-storage",
    r"The node was low on resource: memory": "memory.available",
    r"The node was low on resource: ephemeral-storage": "nodefs.available",
    r"The node was low on resource: inodes": "nodefs.inodesFree",
}
# A node under pressure refuses new pods with the reason Evicted too. They never ran.
_REFUSED = ("Pod was rejected", "The node had condition", "Pod The node had condition")
_EPHEMERAL_STORAGE, _SIZE_LIMITS = "HEADROOM_POD_EPHEMERAL_STORAGE", "HEADROOM_POD_SIZE_LIMITS"

_Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9.-]{1,253}\Z")]
_Short = Annotated[str, msgspec.Meta(max_length=128)]
_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _Object(msgspec.Struct, rename="camel"):
    """Only the fields that are named below are decoded."""


class _Annotations(_Object):
    mirror_of: _Short | None = msgspec.field(name="kubernetes.io/config.mirror", default=None)


class _PodMetadata(_Object):
    namespace: _Name
    name: _Name
    uid: _Short
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Quantities(_Object):
    memory: str | None = None
    storage: str | None = msgspec.field(name="ephemeral-storage", default=None)


class _Resources(_Object):
    limits: _Quantities = msgspec.field(default_factory=_Quantities)


class _SidecarVariable(_Object):
    name: str
    value: msgspec.Raw = msgspec.Raw(b'""')


class _ContainerSpec(_Object):
    name: _Name
    resources: _Resources = msgspec.field(default_factory=_Resources)
    restart_policy: str | None = None
    env: msgspec.Raw = msgspec.Raw(b"[]")  # Left as it came, but for the names of the sidecar's own.


class _EmptyDir(_Object):
    medium: str = ""
    size_limit: str | None = None


class _ApiVolume(_Object):
    name: _Name
    empty_dir: _EmptyDir | None = None


class _ApiPodSpec(_Object):
    containers: list[_ContainerSpec] = []
    init_containers: list[_ContainerSpec] = []
    volumes: list[_ApiVolume] = []
    overhead: _Quantities = msgspec.field(default_factory=_Quantities)
    priority: int = 0


class _Terminated(_Object):
    reason: str = ""
    finished_at: _Time | None = None


class _ContainerState(_Object):
    terminated: _Terminated | None = None


class _ContainerStatus(_Object):
    name: _Name
    state: _ContainerState = msgspec.field(default_factory=_ContainerState)
    last_state: _ContainerState = msgspec.field(default_factory=_ContainerState)


class _PodStatus(_Object):
    phase: str = ""
    reason: str = ""
    message: str = ""
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []


class _PodObject(_Object):
    metadata: _PodMetadata
    spec: _ApiPodSpec = msgspec.field(default_factory=_ApiPodSpec)
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


@dataclass(frozen=True, slots=True)
class PodRecord:
    """All that is kept of a pod. Times are the node's wall clock's."""

    name: PodName
    uid: str
    event_uid: str  # What `kubectl describe` finds its Events by. A static pod's is not its mirror's.
    limits: PodLimits | None
    memory_limits: Mapping[str, int]  # By container.
    oom_killed_at: Mapping[str, float]  # Each container's last time.
    has_ended: bool
    finished_at: float | None  # Of its last container, if the kubelet still knew.
    eviction: str | None  # The kubelet's message, if it evicted the pod.

    @property
    def eviction_signal(self) -> EvictionSignal | None:
        return next(
            (signal for start, signal in _SIGNALS.items() if re.match(start, self.eviction or "")), None
        )


def read_pod(data: bytes | msgspec.Raw, sidecar: str | None = None) -> PodRecord:
    """`sidecar` is the name of headroom's container in a pod. Raise ValueError on what is not a Pod."""
    try:
        return _record(msgspec.json.decode(data, type=_PodObject), sidecar)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("not a Pod") from None


def parse_quantity(text: str | None) -> int:
    """Bytes, rounded up, of a quantity as the API writes it. Zero for none, or a negative one."""
    if not text or text.startswith("-"):
        return 0
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError("not a quantity")
    number, binary, decimal, exponent = match.groups()
    if binary:
        scale = Decimal(1024) ** ("KMGTPE".index(binary) + 1)
    else:
        scale = Decimal(10) ** (3 * ("num kMGTPE".index(decimal) - 3) if decimal else int(exponent or 0))
    return min(math.ceil(Decimal(number) * scale), 2**63 - 1)


def _record(pod: _PodObject, sidecar: str | None) -> PodRecord:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    name = PodName(metadata.namespace, metadata.name)
    statuses = (*status.container_statuses, *status.init_container_statuses)[:MAX_CONTAINERS]
    containers = (*spec.containers, *spec.init_containers)[:MAX_CONTAINERS]
    ends = [each.state.terminated for each in statuses]
    finishes = [end.finished_at.timestamp() for end in ends if end and end.finished_at]
    is_evicted = status.reason == "Evicted" and not status.message.startswith(_REFUSED)
    is_spared = metadata.annotations.mirror_of or spec.priority >= CRITICAL_PRIORITY
    return PodRecord(
        name,
        metadata.uid,
        event_uid=metadata.annotations.mirror_of or metadata.uid,
        limits=None if is_spared else _limits(name, spec, sidecar),
        memory_limits={
            c.name: size for c in containers if (size := parse_quantity(c.resources.limits.memory))
        },
        oom_killed_at={
            each.name: end.finished_at.timestamp()
            for each in statuses
            for end in (each.last_state.terminated, each.state.terminated)
            if end and end.reason == "OOMKilled" and end.finished_at
        },
        has_ended=status.phase in ("Failed", "Succeeded"),
        finished_at=max(finishes) if ends and len(finishes) == len(ends) else None,
        eviction=printable(status.message[:MAX_MESSAGE_LENGTH].strip()) if is_evicted else None,
    )


def _limits(name: PodName, spec: _ApiPodSpec, sidecar: str | None) -> PodLimits | None:
    sizes = [
        (volume.name, size)
        for volume in spec.volumes
        if volume.empty_dir
        and not volume.empty_dir.medium
        and (size := parse_quantity(volume.empty_dir.size_limit))
    ]
    total = _ephemeral_storage_limit(spec)
    if not (total or sizes):
        return None
    size_limits = dict(sizes[:MAX_SIZE_LIMITS])
    variables = {
        variable.name: variable.value
        for container in (*spec.init_containers, *spec.containers)
        if container.name == sidecar
        for variable in msgspec.json.decode(container.env, type=list[_SidecarVariable])
    }
    told: set[EvictionSignal] = {"ephemeral-storage"} if _EPHEMERAL_STORAGE in variables else set()
    if _SIZE_LIMITS in variables and _covers(variables[_SIZE_LIMITS], size_limits):
        told.add("sizeLimit")
    return PodLimits(name, total or None, size_limits, frozenset(told))


def _covers(setting: msgspec.Raw, size_limits: Mapping[str, int]) -> bool:
    """Whether a sidecar with this setting warns in time of each limit. It is copied by hand, and may not."""
    if len(setting) > MAX_SETTING_BYTES:
        return False
    try:
        given = load_config(
            environment={_SIZE_LIMITS: msgspec.json.decode(setting, type=str)}
        ).pod.size_limits
    except (InputError, msgspec.DecodeError):
        return False
    return all(given.get(volume, math.inf) <= size for volume, size in size_limits.items())


def _ephemeral_storage_limit(spec: _ApiPodSpec) -> int:
    """The most that run together: each init container with the sidecars before it, or all the others."""
    sidecars = during_init = 0
    for container in spec.init_containers:
        size = parse_quantity(container.resources.limits.storage)
        during_init = max(during_init, sidecars + size)
        sidecars += size if container.restart_policy == "Always" else 0
    running = sidecars + sum(parse_quantity(each.resources.limits.storage) for each in spec.containers)
    total = max(running, during_init)
    return total and total + parse_quantity(spec.overhead.storage)
