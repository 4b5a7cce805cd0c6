"""Where the kubelet evicts: read from the kubelet on a node, asked of the DaemonSet in a pod, or assumed."""

import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from headroom.config.node import DEFAULT_EVICTION_HARD, Node, parse_threshold
from headroom.core.errors import InputError
from headroom.core.facts.kubernetes import EvictionThresholds
from headroom.core.reserve import Reserve
from headroom.core.snapshot import Snapshot
from headroom.sources import procfs
from headroom.sources.base import Reading, Source
from headroom.sources.kubernetes.kubelet_config import find_kubelet, read_statements

NODE_PATH = "/api/v1/node"
TAKE_OVER_SECONDS = 20.0  # Without an answer, after which a sidecar alerts on the node. A restart takes less.
TIMEOUT_SECONDS = 3.0
ASSUMED = "so the thresholds of `reserve` and `node.eviction_hard` are assumed"

BySignal = Mapping[str, tuple[Reserve, ...]]


def assumed_thresholds(settings: Node, reserve: str | None) -> BySignal:
    disks = dict.fromkeys(("nodefs.available", "imagefs.available"), reserve) if reserve else {}
    stated = DEFAULT_EVICTION_HARD | disks | settings.eviction_hard
    return {signal: (parse_threshold(text),) for signal, text in stated.items()}


class KubeletSource(Source):
    """On a node. A kubelet reads its files only as it starts, so they are read once for each kubelet."""

    name = "kubelet"
    period = 30.0

    def __init__(self, proc: Path, settings: Node, reserve: str | None) -> None:
        self._proc = proc
        self._thresholds = assumed_thresholds(settings, reserve)
        self._pid: int | None = None  # Of the kubelet that they were read from.

    def read(self, latest: Snapshot) -> Reading:
        problem = None
        if not (self._pid and (self._proc / str(self._pid)).exists()):
            problem = self._read_kubelet()
        notes = [f"{problem}, {ASSUMED}"] if problem and not self._pid else []
        return Reading(facts=[EvictionThresholds(self._thresholds)], notes=notes)

    def _read_kubelet(self) -> str | None:
        """Return what kept the thresholds from being read, if anything did."""
        if (pid := find_kubelet(self._proc)) is None:
            return "no process is named kubelet"
        process = f"{self._proc}/{pid}"
        try:
            statements = read_statements(procfs.argv(self._proc, pid), f"{process}/root", f"{process}/cwd")
            self._thresholds = {
                signal: tuple(parse_threshold(each[signal]) for each in statements.values() if signal in each)
                for signal in DEFAULT_EVICTION_HARD
            }
        except OSError as error:
            return f"the kubelet's settings cannot be read ({error.strerror})"
        except (InputError, ValueError):  # The message may quote a file that only root can read.
            return "the kubelet's settings are not understood"
        self._pid = pid
        return None


class PodThresholdsSource(Source):
    """In a pod. It never waits: its child asks the DaemonSet."""

    name = "kubelet"

    def __init__(
        self, settings: Node, reserve: str | None, daemonset_url: str | None, node: str | None
    ) -> None:
        self._assumed = assumed_thresholds(settings, reserve)
        self._daemonset = _DaemonSetSource(daemonset_url, node) if daemonset_url else None

    def read(self, latest: Snapshot) -> Reading:
        if not (daemonset := self._daemonset):
            return Reading(facts=[EvictionThresholds(self._assumed)])
        fact = EvictionThresholds(daemonset.thresholds or self._assumed, daemonset.is_alerting())
        return Reading(facts=[fact], children=[daemonset])


class _NodeAnswer(msgspec.Struct):
    """What `web.node` serves."""

    node: str | None
    alerting: bool
    thresholds: dict[str, tuple[Reserve, ...]]


class _DaemonSetSource(Source):
    name = "kubelet:daemonset"
    period = 5.0
    deadline = 120.0  # Looking up a name has no timeout of its own, and a DaemonSet is optional.

    def __init__(self, url: str, node: str | None) -> None:
        self.thresholds: BySignal | None = None
        self._url, self._node = url.rstrip("/") + NODE_PATH, node
        self._has_answered = False
        # A sidecar that starts on a full node waits for its first answer before it pages.
        self._alerting_until = time.monotonic() + TIMEOUT_SECONDS

    def is_alerting(self) -> bool:
        return time.monotonic() < self._alerting_until

    def read(self, latest: Snapshot) -> Reading:
        if problem := self._ask():
            if not self._has_answered:
                self._alerting_until, self.period = 0.0, 30.0
            return Reading(notes=[f"this sidecar alerts on the node's disk and memory itself: {problem}"])
        self._has_answered, self.period = True, type(self).period
        self._alerting_until = time.monotonic() + TAKE_OVER_SECONDS
        return Reading(notes=["alerts on the node's disk and memory are left to the DaemonSet"])

    def _ask(self) -> str | None:
        """Return why the DaemonSet cannot be relied on, or None if it can."""
        from headroom.core.fetch import FetchError, fetch

        try:
            answer = msgspec.json.decode(fetch(self._url, timeout=TIMEOUT_SECONDS), type=_NodeAnswer)
        except FetchError as error:
            return f"no DaemonSet answers ({error})"
        except msgspec.DecodeError:
            return "what answers at pod.daemonset_url is not headroom's DaemonSet"
        if self._node and answer.node and answer.node != self._node:
            return "the DaemonSet that answers is another node's"
        self.thresholds = answer.thresholds
        return (
            None
            if answer.alerting
            else "the DaemonSet has no receiver and is not scraped, or cannot see them"
        )
