"""Facts: what a source reports besides pools and workers. Analysis picks them out by type."""

from headroom.core.facts.accelerators import GpuFault, NeuronCore, NeuronHostMemory, UnifiedMemory
from headroom.core.facts.command import WrappedCommand
from headroom.core.facts.counts import DescriptorUse, TaskUse
from headroom.core.facts.kubernetes import (
    ContainerKilled,
    EvictionThresholds,
    KnownPods,
    MountLimits,
    NodeDisks,
    PodEnded,
    PodLimits,
    PodMemory,
    PodStorage,
    WatchedBySidecar,
)
from headroom.core.facts.logs import LoggedErrors, SkippedLog
from headroom.core.facts.memory import ContainerMemory, Membership, OomKills, Pressure
from headroom.core.facts.models import KvCache, Load
from headroom.core.facts.request_peaks import RequestPeaks
from headroom.core.facts.requests import ConfiguredLimit, EndpointTraffic, IntakeCounts, ProbedLimit
from headroom.core.facts.volumes import DirectoryWrites, MountTable
from headroom.core.facts.worker_memory import WorkerMemory

Fact = (
    ConfiguredLimit
    | ContainerKilled
    | ContainerMemory
    | DescriptorUse
    | DirectoryWrites
    | EndpointTraffic
    | EvictionThresholds
    | GpuFault
    | IntakeCounts
    | KnownPods
    | KvCache
    | Load
    | LoggedErrors
    | Membership
    | MountLimits
    | MountTable
    | NeuronCore
    | NeuronHostMemory
    | NodeDisks
    | OomKills
    | PodEnded
    | PodLimits
    | PodMemory
    | PodStorage
    | Pressure
    | ProbedLimit
    | RequestPeaks
    | SkippedLog
    | TaskUse
    | WatchedBySidecar
    | WorkerMemory
    | UnifiedMemory
    | WrappedCommand
)
