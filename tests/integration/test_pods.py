"""What the sidecar and the DaemonSet can see with just what their manifests grant, under a real kernel."""

import shutil
import sys
from pathlib import Path

import pytest

from headroom.core.units import GIB, MIB
from rigs.guest import Guest
from rigs.guest_pod import GuestPod, prepare_node
from rigs.kubernetes import chart, example, only, pod_of
from rigs.neuron import NeuronSysfs
from rigs.nvml import Gpu, Nvml

pytestmark = [pytest.mark.extended, pytest.mark.timeout(1800), pytest.mark.xdist_group("pods")]
only_version_2 = pytest.mark.parametrize("guest", [2], ids=["v2"], indirect=True, scope="module")

LIMIT = 200 * MIB
SERVER = f"""#!{sys.executable} -S
import ctypes, os, time
held = [b"x" * 30 * 2**20]
open("/dev/shm/block", "wb").write(bytes(5 * 2**20))
if os.path.exists("/exchange/forking") and not os.fork():
    time.sleep(3600)
while True:
    if os.path.exists("/exchange/starved"):
        print("torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 14.00 MiB", flush=True)
    while os.path.exists("/exchange/leaking"):
        ctypes.CDLL(None).mlockall(5)  # Reading its code back over 9p would put off the kill.
        held.append(b"x" * 4 * 2**20)
        time.sleep(0.2)
    time.sleep(1)
"""


@pytest.fixture(scope="module", params=[2, 1], ids=["v2", "v1"])
def guest(request, tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("node"), cgroup_version=request.param) as booted:
        prepare_node(booted)
        for program in ("vllm", "ts/model_service_worker.py"):
            (booted.exchange / program).parent.mkdir(exist_ok=True)
            (booted.exchange / program).write_text(SERVER)
            (booted.exchange / program).chmod(0o755)
        yield booted


@pytest.fixture(scope="module")
def gpus(guest):
    """Variables that show three GPUs, of which the first is /dev/nvidia2."""
    nvml = Nvml(guest.exchange, Gpu(used=GIB), Gpu(used=15 * GIB), Gpu(used=15 * GIB))
    shutil.copy(Path(nvml.env["LD_LIBRARY_PATH"], "libnvidia-ml.so.1"), guest.exchange)
    return {"LD_LIBRARY_PATH": "/exchange", "NVML_STAND_IN_STATE": "/exchange/nvml-state"}


@pytest.fixture
def pods(guest):
    created = []

    def create(objects, kind, namespace):
        config_maps = [item for item in objects if item["kind"] == "ConfigMap"]
        created.append(GuestPod(guest, pod_of(only(objects, kind)), namespace, config_maps))
        return created[-1]

    yield create
    for order in ("leaking", "forking", "starved"):  # Left by a test that failed.
        (guest.exchange / order).unlink(missing_ok=True)
    for pod in created:
        pod.delete()


def renamed(objects, name):
    only(objects, "Deployment")["metadata"]["name"] = name
    return objects


def pools(daemon, kind):
    return {s.labels["pool"]: s.value for s in daemon.samples("headroom_capacity_bytes", kind=kind)}


def assert_reports_a_kill(guest, daemon, worker):
    """The container goes, and its cgroup and that one's counter with it."""

    def kills():
        return [failure for failure in daemon.status()["failures"] if failure["cause"] == "host_oom"]

    (guest.exchange / "leaking").touch()
    try:
        [failure] = daemon.wait_for(kills, "the kill's report")
    finally:
        (guest.exchange / "leaking").unlink()
    assert (failure["worker"], failure["usage"]["limit"]) == (worker, LIMIT)
    assert daemon.metric("headroom_failures_total", cause="host_oom") == 1


def test_a_non_root_sidecar_sees_its_servers_limit_workers_volumes_and_gpu(guest, pods, gpus):
    pod = pods(example("vllm"), "Deployment", "ml")
    sidecar = pod.start_headroom(gpus)
    sidecar.wait_for(lambda: sidecar.metric("headroom_source_up", source="nvidia:2"), "the GPUs' sources")
    assert pools(sidecar, "gpu") == {}

    pod.start_server(LIMIT, ["nvidia2", "nvidiactl"])

    shm = {"kind": "volume", "pool": "vllm-server:/dev/shm"}
    sidecar.wait_for(lambda: sidecar.metric("headroom_used_bytes", **shm) == 5 * MIB, "the server's /dev/shm")
    assert sidecar.metric("headroom_capacity_bytes", **shm) == GIB
    sidecar.wait_for(lambda: pools(sidecar, "volume").get("pod:emptyDir/cache") == 40 * GIB, "the sizeLimit")
    assert sidecar.samples("headroom_pool_info", pool="node:/", eviction="nodefs.available")
    member = {"worker": "vllm-server", "cgroup": "vllm-server"}
    sidecar.wait_for(lambda: sidecar.samples("headroom_worker_info", **member), "the server's cgroup")
    limit = {"kind": "cgroup", "pool": "vllm-server"}
    sidecar.wait_for(lambda: sidecar.metric("headroom_capacity_bytes", **limit) == LIMIT, "its limit")
    sidecar.wait_for(lambda: 35 * MIB < sidecar.metric("headroom_used_bytes", **limit) < 60 * MIB, "its use")
    assert sidecar.metric("headroom_worker_memory_bytes", kind="host", worker="vllm-server") > 30 * MIB
    sidecar.wait_for(lambda: pools(sidecar, "gpu") == {"0": 16 * GIB}, "its GPU alone")
    assert sidecar.get("/readyz")[0] == 200

    (guest.exchange / "starved").touch()
    sidecar.wait_for(lambda: sidecar.get("/readyz")[0] == 503, "the server's errors to fail readiness")
    (guest.exchange / "starved").unlink()

    assert_reports_a_kill(guest, sidecar, "vllm-server")


def test_the_daemonset_labels_each_pod_and_forgets_it(guest, pods, gpus):
    """With its default privileges under version 2, and with none under version 1."""
    inspects = guest.cgroup_version == 2
    pod = pods(renamed(example("vllm"), "chat"), "Deployment", "ml")
    pod.start_server(LIMIT, ["nvidia2"])

    daemon = pods(chart(inspectServers=inspects), "DaemonSet", "watch").start_headroom(gpus)

    labels = {"namespace": "ml", "pod": "chat-0", "container": "server"}
    daemon.wait_for(
        lambda: (daemon.metric("headroom_container_memory_bytes", **labels) or 0) > 35 * MIB, "the pod"
    )
    daemon.wait_for(
        lambda: daemon.metric("headroom_capacity_bytes", kind="cgroup", **labels) == LIMIT, "its limit"
    )
    daemon.wait_for(
        lambda: daemon.samples("headroom_worker_memory_bytes", kind="host", **labels), "its workers"
    )
    daemon.wait_for(lambda: len(pools(daemon, "gpu")) == 3, "every GPU")
    if inspects:
        daemon.wait_for(
            lambda: daemon.metric("headroom_capacity_bytes", kind="volume", **labels) == GIB, "its /dev/shm"
        )
    daemon.wait_for(lambda: "/" in pools(daemon, "volume"), "the node's disk")
    assert daemon.ever_fired() == []

    assert_reports_a_kill(guest, daemon, "ml/chat-0/server/vllm-server")

    pod.delete()

    def names_of_its_series():
        return {line.split("{")[0] for line in daemon.get("/metrics")[1].splitlines() if "chat-0" in line}

    aftermath = {"headroom_alert_firing", "headroom_last_failure_timestamp_seconds"}
    daemon.wait_for(lambda: names_of_its_series() == aftermath, "the pod's other series to go")


@only_version_2
def test_a_root_servers_sidecar_sees_its_limit_and_only_its_neuron_device(guest, pods):
    NeuronSysfs(guest.exchange / "sys", "inf2", devices=3)
    pod = pods(example("torchserve-neuron"), "Deployment", "ml")
    worker = "/exchange/ts/model_service_worker.py"
    pod.container("server").update(command=[worker], args=["--sock-name", "/tmp/.ts.sock.9000"])
    pod.start_server(LIMIT, ["neuron1"])

    sidecar = pod.start_headroom({"HEADROOM_PATHS_SYS": "/exchange/sys"})

    sidecar.wait_for(lambda: pools(sidecar, "cgroup").get("torchserve-9000") == LIMIT, "the server's limit")
    sidecar.wait_for(
        lambda: pools(sidecar, "neuron") == {"1/hbm0": 16 * GIB, "1/hbm1": 16 * GIB}, "its device"
    )


def reports(daemon, cause):
    return [failure for failure in daemon.status()["failures"] if failure["cause"] == cause]


def used(daemon, pool):
    return daemon.metric("headroom_used_bytes", pool=pool) or 0


@only_version_2
def test_files_left_in_memory_count_against_the_next_container_and_its_crash_loop_stays_loud(guest, pods):
    pod = pods(renamed(example("vllm"), "looping"), "Deployment", "ml")
    pod.start_server(LIMIT, [])
    sidecar = pod.start_headroom({})
    pod.limit_memory(LIMIT + 128 * MIB)
    server = {"kind": "cgroup", "pool": "vllm-server"}
    sidecar.wait_for(
        lambda: pools(sidecar, "cgroup").get("pod:memory") == LIMIT + 128 * MIB, "the pod's limit"
    )
    pod.run_in_server("head -c 140M /dev/zero > /dev/shm/left")
    (guest.exchange / "forking").touch()

    for kills in (1, 2):
        pod.restart_server(LIMIT)
        sidecar.wait_for(
            lambda: (
                (sidecar.metric("headroom_part_bytes", part="left_behind", **server) or 0) > 130 * MIB
                and used(sidecar, "vllm-server") > 30 * MIB
            ),
            "the files that are left",
        )
        assert (
            sidecar.metric("headroom_available_bytes", **server)
            < LIMIT - used(sidecar, "vllm-server") - 20 * MIB
        )
        (guest.exchange / "leaking").touch()
        sidecar.wait_for(lambda kills=kills: len(reports(sidecar, "host_oom")) == kills, "the kill")
        (guest.exchange / "leaking").unlink()
        assert sidecar.metric("headroom_failures_total", cause="host_oom") == kills  # Of two processes each.
    (guest.exchange / "forking").unlink()

    report = reports(sidecar, "host_oom")[0]
    assert report["summary"].endswith("at its pod's memory limit.")
    assert "memory-backed volumes" in report["remedies"][0]
    assert sidecar.metric("headroom_failure_looping", **server) == 1
