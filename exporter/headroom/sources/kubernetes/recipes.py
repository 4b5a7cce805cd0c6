"""The sources that a pod or a node calls for."""

from collections.abc import Iterator
from functools import partial

from headroom.config.schema import Config
from headroom.core.facts.kubernetes import PodLimits
from headroom.core.units import GIB, MIB
from headroom.sources.base import Recipe
from headroom.sources.kubernetes.pod_memory import PodMemorySource
from headroom.sources.kubernetes.storage import PodLimitsSource
from headroom.sources.kubernetes.thresholds import KubeletSource, PodThresholdsSource
from headroom.sources.kubernetes.working_set import WorkingSetSource


def recipes(config: Config) -> Iterator[Recipe]:
    proc, pod, reserve = config.paths.proc, config.pod, config.volumes.reserve
    if "host" not in config.disable:
        yield partial(WorkingSetSource, proc)
    if config.node.containers_dir:
        yield partial(KubeletSource, proc, config.node, reserve)
        yield partial(PodLimitsSource, proc, None)
        if config.node.api.enabled:
            from headroom.sources.kubernetes.api.source import KubernetesApiSource  # TLS takes megabytes.

            yield partial(KubernetesApiSource, config.node, config.identity.node)
        return
    yield partial(PodThresholdsSource, config.node, reserve, pod.daemonset_url, config.identity.node)
    size_limits = {name: int(size) for name, size in pod.size_limits.items()}
    yield partial(
        PodLimitsSource, proc, PodLimits(None, _stated_limit(int(pod.ephemeral_storage or 0)), size_limits)
    )
    if "cgroup" not in config.disable:
        yield partial(PodMemorySource, proc, None if pod.memory is None else int(pod.memory))


def _stated_limit(size: int) -> int | None:
    """For a container with no limit, the downward API gives the node's allocatable storage.

    That is a disk less a percentage of it, so unlike a limit it is no round number.
    """
    is_decimal_gib = abs(size - round(size / GIB, 2) * GIB) <= 1  # Such as 1.2Gi.
    is_allocatable = size > GIB and size % MIB and size % 10**6 and not is_decimal_gib
    return size if size and not is_allocatable else None
