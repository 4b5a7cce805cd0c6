"""The ways in which a pod ends, and the running of them on a node."""

import json
import threading
import time
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from rigs.kubelet import workloads
from rigs.kubelet.node import SLOW_SECONDS
from rigs.kubelet.observer import seconds
from rigs.kubelet.outcomes import REPORT, Ending, Outcome
from rigs.kubelet.workloads import Workload

DAEMONSET = "daemonset"
NAMESPACE = "models"
# The kubelet measures a volume every 10 to 20 s, and looks for pods to evict every 10 s.
SETTLE_SECONDS = 35


@dataclass(frozen=True)
class Scenario:
    workload: Workload
    reason: str  # As Kubernetes gives it,
    message: str  # with some words of its message.
    pool: str  # The end of the name of what runs out.
    words: str  # Of headroom's report.
    times: int = 1


HEALTHY = Workload(
    "healthy", (("heap", 60, 2), ("/cache", 20, 1)), ephemeral_storage="512Mi", size_limit="256Mi"
)
# Where a pod has two limits on its storage, raising only the one that it hit would lead to the other.
POD_LIMITS = (
    Scenario(
        Workload("oom", (("heap", 260, 4),), memory="200Mi"), "OOMKilled", "", "uvicorn", "memory limit"
    ),
    Scenario(
        Workload("crash-loop", (("heap", 80, 8), ("/dev/shm", 160, 4)), memory="200Mi"),
        *("OOMKilled", "", "", "pod's"),
        times=3,
    ),
    Scenario(
        Workload("size-limit", (("/cache", 170, 2),), size_limit="100Mi", ephemeral_storage="150Mi"),
        *("Evicted", 'EmptyDir volume "cache" exceeds', "emptyDir/cache", "sizeLimit"),
    ),
    Scenario(
        Workload("ephemeral", (("/tmp", 170, 2),), ephemeral_storage="100Mi"),
        *("Evicted", "ephemeral", "ephemeral-storage", "ephemeral-storage limit"),
    ),
    Scenario(
        Workload("no-sidecar", (("heap", 260, 4),), memory="200Mi", has_sidecar=False),
        *("OOMKilled", "", "no-sidecar/server", "memory limit"),
    ),
    Scenario(
        Workload("api-only", (("/cache", 170, 2),), size_limit="100Mi", has_sidecar=False),
        *("Evicted", 'EmptyDir volume "cache" exceeds', "emptyDir/cache", "sizeLimit"),
    ),
)
# It fills for longest, so the others have met their own limits before the node meets its threshold.
NODE_PRESSURE = Scenario(
    Workload("node-disk", (("/cache", 2700, 30),)),
    *("Evicted", "The node was low on resource: ephemeral-storage", "", "kubelet's threshold"),
)
SCENARIOS = (*POD_LIMITS, NODE_PRESSURE)


class Stage:
    """Installs the chart on a node, and plays scenarios there, each followed by its remedy."""

    def __init__(self, node, observer):
        self.outcome = Outcome()
        self._node, self._observer = node, observer
        self._pods = {}
        self._lock = threading.Lock()
        self._read_at = 0.0
        self._daemonset_address = None
        self._disk_has_room = threading.Event()  # A node under disk pressure refuses new pods.

    def set_up(self, chart):
        for namespace, level in {"headroom": "privileged", NAMESPACE: "restricted"}.items():
            labels = {"pod-security.kubernetes.io/enforce": level}
            self._apply(namespace, _object("Namespace", namespace, labels=labels), workloads.rig_files())
        self._make_claim()
        values = {
            "image": {"repository": "localhost/headroom"},
            "api": {"enabled": True},
            "env": workloads.observed(DAEMONSET),
            "volumes": [workloads.RIG_VOLUME],
            "volumeMounts": [workloads.RIG_MOUNT],
        }
        (self._node.folder / "values.json").write_text(json.dumps(values))
        options = "--namespace=headroom", f"--values={self._node.folder}/values.json"
        done = self._node.cluster.helm("install", "headroom", chart, *options)
        assert done.returncode == 0, done.stderr
        self._node.kubectl("rollout", "status", "ds/headroom", "-n", "headroom", f"--timeout={SLOW_SECONDS}s")
        [pod] = self._node.get("pods", "--namespace=headroom")["items"]
        self._daemonset_address = pod["status"]["podIP"]

    def tear_down(self):
        """Leave the node as `set_up` wants it."""
        self._node.cluster.helm("uninstall", "headroom", "--namespace=headroom", "--ignore-not-found")
        self._node.kubectl("delete", "pods", "--all", "--all-namespaces")
        self._node.kubectl("delete", "events", "--all", "--all-namespaces")

    def play(self, scenarios):
        self._start(HEALTHY)
        if NODE_PRESSURE not in scenarios:
            self._disk_has_room.set()
        with ThreadPool(len(scenarios)) as pool:
            pool.map(self._play_one, scenarios, chunksize=1)
        self._see_whether_it_survives(HEALTHY)

    def _play_one(self, scenario):
        name = scenario.workload.name
        self._start(scenario.workload)
        self._wait(lambda: len(self._endings_of(name)) >= scenario.times, f"the end of {name}")
        self._node.sleep(10)  # For the last report.
        reports = [s for s in self._observer.said if s.alert == REPORT and s.is_firing and s.is_about(name)]
        self._delete(name)
        if scenario is NODE_PRESSURE:
            self._wait(self._takes_pods, "the end of disk pressure")
            self._disk_has_room.set()
        assert self._disk_has_room.wait(SLOW_SECONDS)
        if reports and (remedied := workloads.remedied(scenario.workload, reports[-1].remedies)):
            print(f"Applying {remedied}", flush=True)
            self._start(remedied)
            self._see_whether_it_survives(remedied)
            self._delete(remedied.name)

    def _see_whether_it_survives(self, workload):
        name = workload.name
        self._wait(lambda: self._endings_of(name) or self._is_ready(name), f"{name} to be ready")
        if workload is not HEALTHY:
            self._node.sleep(SETTLE_SECONDS)
        self._read_pods()
        if not self._endings_of(name) and self._is_ready(name):
            self.outcome.survivors.append(workload)

    def _wait(self, condition, what):
        deadline = time.monotonic() + SLOW_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"waited {SLOW_SECONDS} s for {what}"
            time.sleep(10)
            self._read_pods()

    def _read_pods(self):
        with self._lock:
            if time.monotonic() - self._read_at < 9:
                return
            items = self._node.get("pods,events", "--all-namespaces")["items"]
            self._read_at = time.monotonic()
            self._pods = {item["metadata"]["name"]: item for item in items if item["kind"] == "Pod"}
            for item in items:
                if item.get("reportingComponent") == "headroom":
                    self.outcome.events.add((item["involvedObject"]["name"], item["reason"]))
            for ending in (ending for item in items for ending in _endings(item)):
                if ending not in self.outcome.endings:
                    self.outcome.endings.append(ending)
                    print(ending, flush=True)

    def _endings_of(self, name):
        return [ending for ending in self.outcome.endings if ending.pod == name]

    def _takes_pods(self):
        [node] = self._node.get("nodes")["items"]
        conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
        return conditions["DiskPressure"] == "False" and not node["spec"].get("taints")

    def _is_ready(self, name):
        conditions = self._pods.get(name, {}).get("status", {}).get("conditions", [])
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    def _apply(self, namespace, *objects):
        self._node.kubectl("apply", "--namespace", namespace, "--filename=-", objects=objects)

    def _start(self, workload):
        self._apply(NAMESPACE, workloads.pod(workload, self._daemonset_address))

    def _delete(self, name):
        self._node.kubectl("delete", "pod", "--namespace", NAMESPACE, name)

    def _make_claim(self):
        """On the guest's root disk, which the kubelet does not watch."""
        self._node.run("rm -rf /claim; mkdir -m 777 /claim")
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = common | {"capacity": {"storage": "30Gi"}, "hostPath": {"path": "/claim"}}
        claim = common | {"resources": {"requests": {"storage": "30Gi"}}}
        self._apply(
            NAMESPACE,
            _object("PersistentVolume", workloads.CLAIM) | {"spec": volume},
            _object("PersistentVolumeClaim", workloads.CLAIM) | {"spec": claim},
        )


def _object(kind, name, **metadata):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}}


def _endings(item):
    """The kills that a pod's status shows, or the eviction that one of the kubelet's Events does."""
    if item["kind"] == "Event":
        if (item["reason"], item.get("source", {}).get("component")) == ("Evicted", "kubelet"):
            yield Ending(
                item["involvedObject"]["name"], seconds(item["firstTimestamp"]), "Evicted", item["message"]
            )
        return
    for container in (
        *item["status"].get("initContainerStatuses", ()),
        *item["status"].get("containerStatuses", ()),
    ):
        for state in (container["lastState"], container["state"]):
            if (ended := state.get("terminated", {})).get("reason") == "OOMKilled":
                yield Ending(
                    item["metadata"]["name"], seconds(ended["finishedAt"]), "OOMKilled", container["name"]
                )
