"""What headroom said and what the kubelet did. Every time is on the guest's clock."""

import time
from dataclasses import dataclass, field

from rigs.kubelet.workloads import Workload

REPORT = "HeadroomRanOut"


@dataclass(frozen=True)
class Said:
    """An alert that began, changed or resolved."""

    daemon: str  # A sidecar's pod, or "daemonset".
    time: float  # When it began or, if it has, resolved.
    is_firing: bool
    labels: dict[str, str]
    description: str
    remedies: tuple[str, ...]

    @property
    def alert(self):
        return self.labels["alertname"]

    def is_about(self, pod):
        """An eviction for the node's sake has the node's labels, and names the pod in its text."""
        return self.labels.get("pod") == pod or f"/{pod} was evicted" in self.description

    def __str__(self):
        state = self.labels["severity"] if self.is_firing else "resolved"
        head = f"{clock(self.time)} {self.daemon}: {state} {self.alert} {self.labels.get('pool', '')}"
        return "\n    ".join([head, self.description, *self.remedies] if self.is_firing else [head])


@dataclass(frozen=True)
class Ending:
    """A kill or an eviction, as Kubernetes tells it."""

    pod: str
    time: float
    reason: str
    message: str

    def __str__(self):
        return f"{clock(self.time)} KUBELET {self.pod}: {self.reason} {self.message}"


@dataclass(frozen=True)
class Outcome:
    endings: list[Ending] = field(default_factory=list)
    # They took all that they need, and were left alone.
    survivors: list[Workload] = field(default_factory=list)
    # headroom's own: the object's name, and the reason.
    events: set[tuple[str, str]] = field(default_factory=set)


def clock(seconds):
    return time.strftime("%H:%M:%S", time.gmtime(seconds))
