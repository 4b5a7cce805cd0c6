"""The DaemonSet's daemon, with the chart's own role and variables, against a real API server.

There is no kubelet: the tests write the cgroup files and the statuses that it would.
"""

import json
import os
import shutil

import pytest
import yaml

from headroom.config.node import Node, NodeApi
from headroom.core.facts.kubernetes import PodLimits
from headroom.core.kubernetes_api import ApiClient
from headroom.core.pods import PodContainer, PodName
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.core.workers import Worker
from headroom.notify.events.notices import MAX_NOTE_BYTES, Notice, Regarding
from headroom.notify.events.writer import EventWriter
from headroom.sources.kubernetes.api.source import KubernetesApiSource
from headroom.sources.kubernetes.api.watch import PodWatch
from rigs.kubernetes import Cluster, chart, only
from rigs.pods_api import SECRET, evicted, oom_killed, pod
from rigs.waiting import wait_for

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("kube-apiserver"), pytest.mark.timeout(400)]

OBJECTS = {"api": {"enabled": True}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.kubectl("create", "namespace", "watch")
        started.create(None, *chart(**OBJECTS))
        started.kubectl("create", "serviceaccount", "unbound", "-n", "watch")
        yield started


class Place:
    """A node of its own, with a namespace for its pods and the files of the DaemonSet's pod."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.namespace = cluster.namespace("privileged")
        self.node = f"node-{self.namespace}"
        cluster.create(None, {"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}})
        url = yaml.safe_load((cluster.folder / "kubeconfig").read_text())["clusters"][0]["cluster"]["server"]
        self.api = NodeApi(enabled=True, url=url, credentials_dir=folder)
        shutil.copy(cluster.folder / "certs/apiserver.crt", folder / "ca.crt")
        self.act_as("headroom")
        (folder / "links").mkdir()
        self._cgroup("kubepods", 10_000, 500)
        (folder / "cg/cgroup.controllers").write_text("memory\n")

    def kubectl(self, *args):
        done = self.cluster.kubectl(*args)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def act_as(self, account):
        (self.folder / "token").write_text(self.kubectl("create", "token", account, "-n", "watch"))

    def create(self, name="chat-0", **fields):
        made = pod(name, **{"node": self.node} | fields)
        made["metadata"] = {"name": name, "annotations": made["metadata"]["annotations"]}
        self.cluster.create(self.namespace, made)

    def set_status(self, status, name="chat-0"):
        patch = json.dumps({"status": status})
        self.kubectl(
            "patch", "pod", name, "-n", self.namespace, "--subresource=status", "--type=merge", "-p", patch
        )

    def use_memory(self, used_mib):
        (self.folder / f"links/chat-0_{self.namespace}_server-{'a' * 64}.log").touch()
        self._cgroup("kubepods/pod1", 1024, used_mib)
        self._cgroup(f"kubepods/pod1/{'a' * 64}", 1024, used_mib)

    def _cgroup(self, path, limit_mib, used_mib):
        folder = self.folder / "cg" / path
        folder.mkdir(parents=True, exist_ok=True)
        stat = "".join(
            f"{key} 0\n" for key in ("active_anon", "unevictable", "inactive_file", "active_file", "shmem")
        )
        files = {
            "max": limit_mib * MIB,
            "stat": f"{stat}inactive_anon {used_mib * MIB}",
            "events": "oom_kill 0",
        }
        for name, text in files.items():
            (folder / "new").write_text(f"{text}\n")
            (folder / "new").replace(folder / f"memory.{name}")

    def start(self, serve):
        [container] = only(chart(**OBJECTS), "DaemonSet")["spec"]["template"]["spec"]["containers"]
        host, port = self.api.url.removeprefix("https://").split(":")
        env = {each["name"]: each["value"] for each in container["env"] if "_NODE_API_" in each["name"]}
        env |= {
            "KUBERNETES_SERVICE_HOST": host,
            "KUBERNETES_SERVICE_PORT": port,
            "HEADROOM_IDENTITY_NODE": self.node,
        }
        node = {"containers_dir": self.folder / "links", "cgroup_dir": self.folder / "cg"}
        return serve(config={"node": node | {"api": {"credentials_dir": self.folder}}}, env=env)

    def describe(self, name="chat-0"):
        return self.kubectl("describe", "pod", name, "-n", self.namespace).partition("\nEvents:")[2]

    def wait_for_event(self, daemon, text, name="chat-0"):
        return daemon.wait_for(lambda: text in (events := self.describe(name)) and events, text, timeout=120)


@pytest.fixture
def place(cluster, tmp_path):
    return Place(cluster, tmp_path)


def test_describe_pod_shows_the_warning_the_kill_and_the_eviction(place, serve):
    for name in ("chat-0", "healthy", "old"):
        place.create(name, limits={"memory": "1Gi"})
    place.create("elsewhere", node="another-node")
    place.set_status(oom_killed(seconds_ago=60), "healthy")  # Before headroom started.
    place.set_status(evicted(), "old")
    place.use_memory(100)
    daemon = place.start(serve)

    place.use_memory(1020)
    place.wait_for_event(daemon, f"{place.namespace}/chat-0/server")
    place.set_status(oom_killed())
    place.set_status(evicted(), "elsewhere")
    place.wait_for_event(daemon, "HeadroomOutOfMemory")
    place.set_status(evicted())
    events = place.wait_for_event(daemon, "HeadroomEviction")

    assert "at its memory limit of 1.00 GiB" in events
    assert 'Usage of EmptyDir volume "cache" exceeds' in events
    assert "raise its sizeLimit" in events
    assert [daemon.metric("headroom_failures_total", cause=each) for each in ("host_oom", "evicted")] == [
        1,
        1,
    ]
    assert all("Headroom" not in place.describe(name) for name in ("healthy", "old", "elsewhere"))
    assert daemon.metric("headroom_notification_failures_total", receiver="kubernetes-events") == 0
    assert SECRET not in events + daemon.log + daemon.get("/api/v1/status")[1] + daemon.get("/metrics")[1]


def test_without_the_role_it_says_so_and_still_alerts_and_a_new_token_mends_it(place, serve):
    place.create()
    place.use_memory(1020)
    place.act_as("unbound")
    daemon = place.start(serve)

    daemon.wait_for(lambda: daemon.alerts(pool=f"{place.namespace}/chat-0/server"), "the alert", timeout=120)
    daemon.wait_for(lambda: "403; let the service account list and watch pods" in daemon.log, "the advice")

    place.act_as("headroom")

    place.wait_for_event(daemon, f"{place.namespace}/chat-0/server")
    daemon.wait_for(
        lambda: daemon.metric("headroom_source_up", source="kubernetes-api:watch") == 1, "the watch"
    )


def test_the_role_allows_nothing_more(cluster):
    def allowed(account):
        listing = cluster.kubectl("auth", "can-i", "--list", f"--as=system:serviceaccount:watch:{account}")
        return {" ".join(line.split()) for line in listing.stdout.splitlines()}

    assert allowed("headroom") - allowed("unbound") == {
        "events.events.k8s.io [] [] [create patch]",
        "pods [] [] [list watch]",
    }
    assert len(only(chart(api={"enabled": True, "events": False}), "ClusterRole")["rules"]) == 1
    assert not {"ClusterRole", "ServiceAccount"} & {each["kind"] for each in chart()}


def test_a_servers_limits_come_from_its_spec(place):
    volumes = [
        {"name": "cache", "emptyDir": {"sizeLimit": "1.2Gi"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
    ]
    for name in ("chat-0", "no-server"):
        place.create(name, limits={"ephemeral-storage": "2e9"}, volumes=volumes)
    server = Worker(
        "vllm", "vllm", os.getpid(), 1, container=PodContainer(place.namespace, "chat-0", "server")
    )
    source = KubernetesApiSource(Node(api=place.api), place.node)

    limits = wait_for(
        lambda: [f for f in source.read(Snapshot(0, workers=(server,))).facts if isinstance(f, PodLimits)]
    )

    source.close()
    assert limits == [PodLimits(PodName(place.namespace, "chat-0"), 2 * 10**9, {"cache": int(1.2 * GIB) + 1})]


def test_an_eviction_during_an_expired_watch_is_still_named(place):
    place.create()
    watch = PodWatch(ApiClient(place.api.url, place.folder), place.node)
    watch._list()
    place.set_status(evicted())
    watch._version = "1"  # From before the server's cache began.

    watch.start()

    wait_for(lambda: watch.changes and watch.is_current, "a new list and a new watch")
    watch.stop()
    assert [after.eviction_signal for _, after in watch.changes] == ["sizeLimit"]


def test_repeats_are_one_series_and_a_node_has_events_too(place):
    writer = EventWriter(ApiClient(place.api.url, place.folder), place.node)
    notice = Notice(
        Regarding("Node", "", place.node, place.node), "HeadroomRanOut", "Report", "x" * MAX_NOTE_BYTES, 1
    )

    for sent in (1, 2):
        writer.record(notice)
        wait_for(lambda sent=sent: writer.tally().sent == sent, explain=writer.tally)

    writer.close()
    [line] = [
        line for line in place.kubectl("describe", "node", place.node).splitlines() if "Headroom" in line
    ]
    assert "(x2 over" in line
