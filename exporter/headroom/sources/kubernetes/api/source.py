"""Turns the watch of a node's pods into facts: their limits, their kills and why they ended."""

import time
from collections.abc import Iterator
from http import HTTPStatus

from headroom.config.node import Node
from headroom.core.facts import Fact
from headroom.core.facts.kubernetes import ContainerKilled, KnownPods, PodEnded
from headroom.core.kubernetes_api import ApiClient, ApiSetupError
from headroom.core.pods import PodContainer
from headroom.core.snapshot import Snapshot
from headroom.core.units import HOUR, MINUTE
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.kubernetes.api.pods import PodRecord
from headroom.sources.kubernetes.api.watch import MAX_PODS, PodWatch

REPEAT_SECONDS = 10.0  # How long a kill or an end stays among the facts.
KEEP_UID_SECONDS = 5 * MINUTE  # Of a pod that has ended, so that its report finds it.
STALE_SECONDS = HOUR  # What is learnt later than this is not news.
PATIENCE_SECONDS = 5 * MINUTE  # A control plane's upgrade should not raise an alert on every node.
_ADVICE: dict[int | None, str] = {
    HTTPStatus.UNAUTHORIZED: "it does not accept the service account's token",
    HTTPStatus.FORBIDDEN: "let the service account list and watch pods, as the chart's api.enabled does",
}


class KubernetesApiSource(Source):
    """It never waits, and never fails: limits do not change, so they still hold while the API is away."""

    name = "kubernetes-api"

    def __init__(self, settings: Node, node: str | None) -> None:
        self._takes_limits = settings.api.limits
        client = ApiClient(settings.api.url, settings.api.credentials_dir)
        self._watch = PodWatch(client, node, settings.sidecar) if node else None
        self._health: _WatchHealthSource | None = None
        self._news: list[tuple[float, Fact]] = []
        self._ended: list[tuple[float, PodRecord]] = []
        self._servers: set[str] = set()  # The UIDs of pods that have had a worker.

    def read(self, latest: Snapshot) -> Reading:
        if not (watch := self._watch):
            raise SourceError("set identity.node to this node's name, from the pod's spec.nodeName")
        if not self._health:
            self._health = _WatchHealthSource(watch)
            watch.start()
        now, pods = latest.time, watch.pods
        self._news = [each for each in self._news if now - each[0] < REPEAT_SECONDS][-MAX_PODS:]
        self._ended = [each for each in self._ended if now - each[0] < KEEP_UID_SECONDS][-MAX_PODS:]
        while watch.changes:
            before, after = watch.changes.popleft()
            self._news += [(now, fact) for fact in _news(before, after, now)]
            if after.has_ended:
                self._ended.append((now, after))
        uids = {pod.name: pod.event_uid for pod in (*(pod for _, pod in self._ended), *pods.values())}
        facts: list[Fact] = [KnownPods(uids, watch.is_current), *(fact for _, fact in self._news)]
        if self._takes_limits:
            # A pod's files are counted through its workers. Without one, they would count as none.
            serving = {worker.container.pod_name for worker in latest.workers if worker.container}
            self._servers = {uid for uid, pod in pods.items() if uid in self._servers or pod.name in serving}
            facts += filter(None, (pods[uid].limits for uid in sorted(self._servers)))
        return Reading(facts=facts, children=[self._health])

    def close(self) -> None:
        if self._watch:
            self._watch.stop()


def _news(before: PodRecord | None, after: PodRecord, now: float) -> Iterator[ContainerKilled | PodEnded]:
    wall = time.time()
    for container, killed_at in after.oom_killed_at.items():
        is_new = not before or killed_at > before.oom_killed_at.get(container, 0.0)
        if is_new and (age := max(0.0, wall - killed_at)) < STALE_SECONDS:
            yield ContainerKilled(
                PodContainer(*after.name, container), now - age, after.memory_limits.get(container)
            )
    if after.has_ended and (age := max(0.0, wall - (after.finished_at or wall))) < STALE_SECONDS:
        if after.eviction is None:
            yield PodEnded(after.name, now - age, "other")
        else:
            yield PodEnded(after.name, now - age, "evicted", after.eviction_signal, after.eviction)


class _WatchHealthSource(Source):
    """Down at once for what only an administrator can mend, and after a while for the rest."""

    name = "kubernetes-api:watch"

    def __init__(self, watch: PodWatch) -> None:
        self._watch = watch

    def read(self, latest: Snapshot) -> Reading:
        notes = ["some pods are left out: too large, too many or not understood"] * self._watch.has_skipped
        if failure := self._watch.failure:
            error, since = failure
            problem = "; ".join(filter(None, (str(error), _ADVICE.get(error.status))))
            is_lasting = isinstance(error, ApiSetupError) or error.status == HTTPStatus.FORBIDDEN
            if is_lasting or time.monotonic() - since > PATIENCE_SECONDS:
                raise SourceError(problem)
            if error.status != HTTPStatus.GONE:
                notes.append(f"trying again: {problem}")
        return Reading(notes=notes)
