"""What is taken from the API's pods, how it joins what the node shows, and who is told."""

import json
import random

import pytest

from headroom.alerts.catalogue.failures import RAN_OUT
from headroom.alerts.state import Episode
from headroom.analysis.assessment import Analysis
from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.report import Report
from headroom.config.failures import Readiness
from headroom.config.node import NodeApi
from headroom.config.schema import Config
from headroom.core.facts.kubernetes import (
    ContainerKilled,
    EvictionThresholds,
    KnownPods,
    PodEnded,
    PodLimits,
    WatchedBySidecar,
)
from headroom.core.facts.memory import ContainerMemory, OomKills
from headroom.core.findings import Finding
from headroom.core.pods import PodContainer
from headroom.core.pools import ALL_PODS, HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.core.workers import Worker
from headroom.notify.events.notices import MAX_NOTE_BYTES, REFRESH_SECONDS, Notices
from headroom.sources.kubernetes.api.pods import parse_quantity, read_pod
from headroom.sources.kubernetes.pools import apply_kubelet_limits
from rigs.pods_api import SECRET, evicted, oom_killed, pod

CHAT = PodContainer("ml", "chat-0", "server")
SERVER = PoolId("cgroup", str(CHAT))
KNOWN = KnownPods({CHAT.pod_name: "uid"}, is_current=True)
SHORT = Pool(
    HOST_MEMORY, 16 * GIB, 16 * GIB - MIB, 0, reserve=100 * MIB, free=MIB, eviction="memory.available"
)


def read(item, sidecar=None):
    return read_pod(json.dumps(item).encode(), sidecar)


def container(name, storage, **fields):
    return {"name": name, "resources": {"limits": {"ephemeral-storage": storage}}} | fields


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("100Mi", 100 * MIB),
        ("1G", 10**9),
        ("2e9", 2 * 10**9),
        ("1E", 10**18),
        ("1500m", 2),
        ("1k", 1000),
        ("0", 0),
    ],
)
def test_quantities(text, size):
    assert parse_quantity(text) == size


def test_keeps_no_variable_command_annotation_or_last_words():
    record = read(pod(limits={"memory": "1Gi", "ephemeral-storage": "1Gi"}, status=oom_killed()), "server")

    assert (record.memory_limits, list(record.oom_killed_at)) == ({"server": GIB}, ["server"])
    assert SECRET not in repr(record)


@pytest.mark.parametrize(
    ("init", "total"),
    [
        ([], 105),
        ([container("fetch", "500")], 505),
        ([container("side", "10", restartPolicy="Always"), container("fetch", "20")], 115),
        ([container("side", "10", restartPolicy="Always"), container("fetch", "500")], 515),
    ],
)
def test_ephemeral_storage_is_summed_as_the_kubelet_does(init, total):
    item = pod(limits={"ephemeral-storage": "100"}, initContainers=init, overhead={"ephemeral-storage": "5"})
    assert read(item).limits.ephemeral_storage == total


def test_a_pod_that_is_never_evicted_has_no_limits():
    static = pod(limits={"ephemeral-storage": "1Gi"})
    static["metadata"]["annotations"]["kubernetes.io/config.mirror"] = "hash"

    assert (read(static).limits, read(static).event_uid) == (None, "hash")
    assert read(pod(limits={"ephemeral-storage": "1Gi"}, priority=2_000_000_000)).limits is None


@pytest.mark.parametrize(
    ("message", "signal"),
    [
        (
            "Pod ephemeral local storage usage exceeds the total limit of containers 100Mi. ",
            "ephemeral-storage",
        ),
        ('Container server exceeded its local ephemeral storage limit "1Gi". ', "ephemeral-storage"),
        ("The node was low on resource: ephemeral-storage. Threshold quantity: 1", "nodefs.available"),
        ("The node was low on resource: memory. ", "memory.available"),
        ("The node was low on resource: pids. ", None),
    ],
)
def test_names_what_a_pod_was_evicted_for(message, signal):
    record = read(pod(status=evicted(message)))
    assert (record.eviction, record.eviction_signal) == (message.strip(), signal)


def test_a_pod_that_was_refused_was_not_evicted():
    assert (
        read(pod(status=evicted("Pod was rejected: The node had condition: [DiskPressure]. "))).eviction
        is None
    )


def test_any_damage_to_a_pod_is_a_value_error_or_nothing():
    data = json.dumps(pod(limits={"ephemeral-storage": "1.5Gi"}, status=oom_killed() | evicted())).encode()
    generator, refused = random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] = generator.choice(b'09eE-."{[\xff')
        try:
            assert read_pod(bytes(damaged), "server").name.namespace
        except ValueError:
            refused += 1
    assert 0 < refused < 2000


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1", "https://", "https://a:b@127.0.0.1", "https://127.0.0.1:x"]
)
def test_the_url_is_a_bare_https_one(url):
    with pytest.raises(ValueError, match="https://HOST"):
        NodeApi(url=url)


def test_only_the_limits_that_a_running_sidecar_is_given_are_left_to_it():
    sidecar = container("headroom", "1", env=[{"name": "HEADROOM_POD_SIZE_LIMITS", "value": "{cache: 1Gi}"}])
    limits = read(pod(initContainers=[sidecar]), "headroom").limits
    assert limits == PodLimits(CHAT.pod_name, 1, {}, frozenset({"sizeLimit"}))

    for watched, expected in ((frozenset({CHAT}), ["sidecar", None]), (frozenset(), [None, None])):
        both = {PoolId("volume", f"ml/chat-0:{each}"): each for each in ("sizeLimit", "ephemeral-storage")}
        pools = {
            key: Pool(key, 1, 0, 1, eviction=signal, container=CHAT._replace(container=""))
            for key, signal in both.items()
        }
        apply_kubelet_limits(pools, [EvictionThresholds({}), limits, WatchedBySidecar(watched)])
        assert [pool.alerted_by for pool in pools.values()] == expected


@pytest.mark.parametrize(
    ("variable", "is_left_to_it"),
    [
        ({"value": "{cache: 40Gi, scratch: 1Gi}"}, True),
        ({"value": "{cache: 30 GiB, scratch: 1024Mi, gone: 1Gi}"}, True),
        ({"value": "{cache: 40Gi}"}, False),
        ({"value": "{cache: 40Gi, scratch: 2Gi}"}, False),
        ({"value": "{cache: big"}, False),
        ({"value": "{cache: 40Gi, scratch: 1Gi}" + " " * 10_000}, False),
        ({"valueFrom": {"configMapKeyRef": {"name": "limits", "key": "sizes"}}}, False),
    ],
)
def test_size_limits_are_left_to_a_sidecar_only_if_it_knows_them_all(variable, is_left_to_it):
    sidecar = container("headroom", "1", env=[{"name": "HEADROOM_POD_SIZE_LIMITS"} | variable])
    sizes = {"cache": "40Gi", "scratch": "1Gi"}
    volumes = [{"name": name, "emptyDir": {"sizeLimit": size}} for name, size in sizes.items()]

    limits = read(pod(initContainers=[sidecar], volumes=volumes), "headroom").limits

    assert ("sizeLimit" in limits.told_to_sidecar) == is_left_to_it


class OnNode:
    def __init__(self, *pools):
        self.pools, self.time, self.notices = {pool.id: pool for pool in pools}, 1000.0, []
        self._failures, self._notices = FailureAnalysis(Readiness()), Notices("node-1")
        self._assessment = Analysis(Config()).assess(Snapshot(self.time))

    def run(self, seconds, *facts, workers=(), firing=()):
        for _ in range(seconds):
            self.time += 1
            snapshot = Snapshot(self.time, self.pools, workers=workers, facts=facts)
            self.view, self.findings = self._failures.update(snapshot)
            self.notices += self._notices.of(Report(snapshot, self._assessment, firing, self.view))
        return self


@pytest.mark.parametrize("counter", [SERVER, ALL_PODS, None], ids=["its own", "all pods'", "none"])
def test_a_kill_counts_once_whichever_counter_showed_it(counter):
    node = OnNode(Pool(SERVER, GIB, GIB - MIB, MIB), Pool(ALL_PODS, 16 * GIB, 4 * GIB, 12 * GIB))
    node.run(5, *[OomKills(counter, 0)] * bool(counter))

    node.run(20, KNOWN, ContainerKilled(CHAT, node.time, GIB), *[OomKills(counter, 1)] * bool(counter))

    [report] = node.view.reports
    assert (node.view.totals["host_oom"], report.certainty, report.pool) == (1, "certain", SERVER)
    assert [(each.regarding.name, each.reason) for each in node.notices] == [
        ("chat-0", "HeadroomOutOfMemory")
    ]


def test_a_container_that_is_killed_before_it_is_ever_sampled_is_reported_and_loops():
    node = OnNode()
    for _ in range(2):
        node.run(30, EvictionThresholds({}), ContainerKilled(CHAT, node.time, GIB))

    assert node.view.totals["host_oom"] == 2
    assert "ml/chat-0/server, whose limit is 1.00 GiB" in node.findings[0].description
    assert "crash loop" in node.findings[0].description


@pytest.mark.parametrize(
    ("is_current", "reason", "certainties"),
    [(True, "evicted", ["certain"]), (True, "other", []), (False, "evicted", ["likely"])],
)
def test_a_pods_end_counts_once_and_the_api_decides_it(is_current, reason, certainties):
    node, known = OnNode(SHORT).run(5), KnownPods(KNOWN.uids, is_current)
    ended = node.time

    node.run(3, known, PodEnded(CHAT.pod_name, ended)).run(
        10, KNOWN, PodEnded(CHAT.pod_name, ended + 1, reason)
    )

    assert [report.certainty for report in node.view.reports] == certainties


def test_a_pods_events_name_no_other_pod():
    others = ContainerMemory({"bank/ledger-0/db": 9 * GIB}, {})
    alert = Episode(Finding(RAN_OUT, "bank/ledger-0/db grows.", pool=HOST_MEMORY), 1000)
    server = Worker(f"{CHAT}/vllm", "vllm", 1, 1, container=CHAT)
    node = OnNode(SHORT).run(5, KNOWN, workers=(server,), firing=(alert,))

    node.run(5, KNOWN, others, PodEnded(CHAT.pod_name, node.time, "evicted", "memory.available"))

    told = [(each.regarding.kind, "bank" in each.note) for each in node.notices]
    assert told == [("Node", True), ("Pod", False), ("Pod", False), ("Node", True)]
    assert "memory request" in node.notices[2].note


def test_a_lasting_alert_is_said_again_before_its_event_expires_and_its_note_fits():
    alert = Episode(Finding(RAN_OUT, "é" * 2000, ("Do this.",), pool=SERVER), 1000)
    node = OnNode().run(3, firing=(alert,)).run(3, KNOWN, firing=(alert,))

    node.time += REFRESH_SECONDS
    first, second = node.run(3, KNOWN, firing=(alert,)).notices

    assert first.subject == second.subject
    assert len(first.note.encode()) <= MAX_NOTE_BYTES
