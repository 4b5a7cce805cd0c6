"""A container on a Kubernetes node. The names of its pools and workers begin with it."""

import re
from typing import NamedTuple

# No other pool or worker has three parts without a leading slash, and Kubernetes' names hold no slash.
# A pool of a whole pod is `NAMESPACE/POD:WHAT`.
_PREFIX = re.compile(r"([a-z0-9-]+)/([a-z0-9.-]+)(?:/([a-z0-9-]+)(?:[/:]|$)|:)")


class PodName(NamedTuple):
    namespace: str
    pod: str

    def __str__(self) -> str:
        return "/".join(self)


class PodContainer(NamedTuple):
    """Its fields are the labels of its metrics. As text, it is `NAMESPACE/POD/CONTAINER`."""

    namespace: str
    pod: str
    container: str  # Empty for what belongs to the whole pod.

    @property
    def pod_name(self) -> PodName:
        return PodName(self.namespace, self.pod)

    def __str__(self) -> str:
        return "/".join(self)


def container_named(name: str) -> PodContainer | None:
    """The container that a name begins with. Where there is a `Pool` or a `Worker`, use its `container`."""
    match = _PREFIX.match(name) if "/" in name else None
    return PodContainer(*match.groups("")) if match else None


def container_labels(container: PodContainer | None) -> dict[str, str]:
    return container._asdict() if container else {}


def pod_labels(name: str) -> dict[str, str]:
    """The labels of a pool's container, from its ID: all that is kept of one that is down, gone or stored."""
    return container_labels(container_named(name))
