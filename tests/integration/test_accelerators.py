import json
import subprocess

import pytest

from headroom.core.units import GIB, MIB
from rigs.amdgpu import AmdGpu
from rigs.daemon import ISOLATED, headroom
from rigs.neuron import NeuronMonitor, NeuronSysfs, report
from rigs.nvml import NOT_SUPPORTED, UNKNOWN, Gpu, Nvml
from rigs.prometheus import promtool_check_metrics


@pytest.fixture
def worker():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process.pid
        process.kill()


def sources_down(daemon):
    return {sample.labels["source"] for sample in daemon.samples("headroom_source_up") if not sample.value}


def used(daemon, kind, pool):
    return daemon.metric("headroom_used_bytes", kind=kind, pool=pool)


def test_prometheus_gets_the_right_bytes(tmp_path, serve, prometheus, worker):
    nvml = Nvml(
        tmp_path,
        Gpu(15 * GIB, 4 * GIB, 400 * MIB, processes={worker: 3 * GIB}),
        Gpu(40 * GIB, mig=[Gpu(5 * GIB, GIB, instance=9)]),
    )
    sysfs = NeuronSysfs(tmp_path / "sys", "inf2")
    sysfs.use(0, 1, constants=6 * GIB, tensors=GIB)
    sysfs.use_host(0, dma_buffers=2 * MIB)
    expected = {
        'headroom_capacity_bytes{kind="gpu",pool="0"}': 15 * GIB,
        'headroom_used_bytes{kind="gpu",pool="0"}': 4 * GIB,
        'headroom_available_bytes{kind="gpu",pool="0"}': 11 * GIB - 400 * MIB,
        'headroom_part_bytes{kind="gpu",pool="0",part="reserved"}': 400 * MIB,
        'headroom_worker_memory_bytes{kind="gpu",pool="0",worker="sleep-0"}': 3 * GIB,
        f'headroom_pool_info{{pool="0",model="Tesla T4",uuid="{nvml.uuid(0)}"}}': 1,
        'headroom_available_bytes{kind="gpu",pool="1/mig9"}': 4 * GIB,
        'sum(headroom_capacity_bytes{kind="gpu"})': 20 * GIB,
        'headroom_available_bytes{kind="neuron",pool="0/hbm0"}': 16 * GIB,
        'headroom_available_bytes{kind="neuron",pool="0/hbm1"}': 9 * GIB,
        'headroom_part_bytes{kind="neuron",pool="0/hbm1",part="tensors"}': GIB,
        'headroom_neuron_core_part_bytes{device="0",core="1",part="constants"}': 6 * GIB,
        "sum by (device) (headroom_neuron_core_used_bytes)": 7 * GIB,
        "sum(headroom_neuron_host_bytes)": 2 * MIB,
    }

    daemon = serve("--pid", worker, env=nvml.env | sysfs.env)
    daemon.wait_for(lambda: used(daemon, "gpu", "0") and used(daemon, "gpu", "1/mig9"), "both GPUs")
    server = prometheus(daemon)

    assert {query: server.value(query) for query in expected} == expected
    promtool_check_metrics(daemon.get("/metrics")[1])


@pytest.mark.extended
@pytest.mark.parametrize(("fault", "reason"), [("hang", "no answer within"), ("lost", "GPU is lost")])
def test_a_faulty_gpu_is_down_alone_and_heals(tmp_path, serve, fault, reason):
    nvml = Nvml(tmp_path, Gpu(used=GIB), Gpu(used=GIB))
    daemon = serve(env=nvml.env)
    daemon.wait_for(lambda: used(daemon, "gpu", "0") == GIB, "the GPU")

    nvml.update(0, fault=fault)
    daemon.wait_for(lambda: daemon.alerts(alert="HeadroomSourceDown", source="nvidia:0"), "the alert")
    nvml.update(1, used=2 * GIB)
    daemon.wait_for(lambda: used(daemon, "gpu", "1") == 2 * GIB, "the other GPU to move")
    assert sources_down(daemon) == {"nvidia:0"}
    assert used(daemon, "gpu", "0") is None
    assert reason in daemon.get("/api/v1/status")[1]
    assert daemon.get("/healthz")[0] == 200

    nvml.update(0, fault=None, used=3 * GIB)
    daemon.wait_for(lambda: used(daemon, "gpu", "0") == 3 * GIB and not sources_down(daemon), "healing")


@pytest.mark.extended
def test_a_hung_gpu_holds_off_restarts_but_not_the_exit(tmp_path, serve):
    """The stand-in aborts if NVML is shut down under a call."""
    nvml = Nvml(tmp_path, Gpu(used=GIB), Gpu())
    daemon = serve(env=nvml.env)
    daemon.wait_for(lambda: used(daemon, "gpu", "0"), "the GPU")
    nvml.update(0, fault="hang")
    daemon.wait_for(lambda: sources_down(daemon) == {"nvidia:0"}, "the hang")

    nvml.update(1, fault="lost")
    daemon.wait_for(lambda: "nvidia:1" in sources_down(daemon), "the loss")
    daemon.wait_for(lambda: daemon.alerts(alert="HeadroomSourceDown", source="nvidia:0"), "the alert")

    assert nvml.calls().count("nvmlInitWithFlags") == 1
    assert daemon.stop() == 0


@pytest.mark.extended
def test_a_crashing_neuron_monitor_is_down_alone_and_heals(tmp_path, serve, worker):
    monitor = NeuronMonitor(tmp_path, report("inf1", {worker: {2: {"constants": GIB}}}))
    daemon = serve("--pid", worker, env=monitor.env | Nvml(tmp_path, Gpu(used=GIB)).env)
    share = {"kind": "neuron", "pool": "0", "worker": "sleep-0"}
    daemon.wait_for(lambda: daemon.metric("headroom_worker_memory_bytes", **share) == GIB, "the share")

    monitor.behave("crash")
    daemon.wait_for(lambda: len(monitor.pids()) > 1 and sources_down(daemon) == {"neuron"}, "the crash")
    assert (used(daemon, "neuron", "0"), used(daemon, "gpu", "0")) == (None, GIB)
    assert "panic: runtime error" in daemon.get("/api/v1/status")[1]

    monitor.behave("report")
    daemon.wait_for(lambda: used(daemon, "neuron", "0") == GIB and not sources_down(daemon), "healing")
    assert daemon.stop() == 0
    daemon.wait_for(lambda: not monitor.is_running(), "the monitor to end")


@pytest.mark.extended
def test_status_sees_both_without_a_daemon(tmp_path):
    monitor = NeuronMonitor(tmp_path, report("inf1", {7: {0: {"tensors": GIB}}}))

    done = headroom("status", "--json", env=monitor.env | Nvml(tmp_path, Gpu(used=2 * GIB)).env)

    pools = {(pool["kind"], pool["pool"]): pool["used"] for pool in json.loads(done.stdout)["pools"]}
    assert (pools["neuron", "0"], pools["gpu", "0"]) == (GIB, 2 * GIB)


@pytest.mark.extended
@pytest.mark.parametrize("takes_the_driver_down", [False, True])
def test_an_error_from_a_gpu_that_fell_off_the_bus_is_not_an_oom(tmp_path, serve, takes_the_driver_down):
    nvml, log = Nvml(tmp_path, Gpu(used=15 * GIB)), tmp_path / "server.log"
    log.touch()
    daemon = serve("--error-log", log, env=nvml.env)
    daemon.wait_for(lambda: used(daemon, "gpu", "0"), "the GPU")

    nvml.raise_xid(0, 79)
    daemon.wait_for(lambda: "Xid 79" in daemon.get("/api/v1/status")[1], "the note")
    nvml.update(0, fault="removed")
    daemon.wait_for(lambda: "nvidia:0" in sources_down(daemon), "the loss")
    if takes_the_driver_down:
        nvml.fail_init(UNKNOWN)
        daemon.wait_for(lambda: "nvidia" in sources_down(daemon), "a restart of NVML to fail")
    log.write_text("RuntimeError: CUDA error: out of memory\n")

    [failure] = daemon.wait_for(lambda: daemon.status()["failures"], "the report")
    assert failure["certainty"] == "possible"
    assert "GPU 0 had a fault: Xid 79 (fallen off the bus)." in failure["evidence"]
    assert daemon.metric("headroom_failures_total", cause="gpu_oom") == 0


@pytest.mark.extended
def test_a_worker_on_an_integrated_gpu_is_charged_once_to_the_host(tmp_path, serve, worker):
    nvml = Nvml(tmp_path, Gpu(name="NVIDIA GB10", memory_error=NOT_SUPPORTED, processes={worker: GIB}))
    daemon = serve("--pid", worker, env=nvml.env)

    def share():
        return daemon.metric("headroom_worker_memory_bytes", kind="host", worker="sleep-0") or 0

    daemon.wait_for(lambda: GIB < share() < GIB + 16 * MIB, "the share")
    assert daemon.samples("headroom_capacity_bytes", kind="gpu") == []
    assert daemon.status()["workers"][0]["devices"] == {"integrated GPU": GIB}


@pytest.mark.extended
def test_an_amd_gpu_beside_an_nvidia_one_pages_and_is_known_to_doctor(tmp_path, serve):
    amd = AmdGpu(tmp_path / "sys", 5, 24 * GIB)
    env = amd.env | Nvml(tmp_path, Gpu(used=GIB)).env
    daemon = serve(env=env)
    daemon.wait_for(lambda: (used(daemon, "gpu", "0"), used(daemon, "gpu", "amd0")) == (GIB, 0), "both")

    amd.use(vram=24 * GIB - MIB)

    [page] = daemon.wait_for(lambda: daemon.alerts("critical", kind="gpu"), "the page")
    assert page["labels"]["pool"] == "amd0"
    assert "nvidia" not in str(page)
    for vendor, text in (("nvidia", "GPU 0"), ("amd", "GPU amd0")):
        done = headroom("doctor", "--json", "--only", vendor, env=env | ISOLATED)
        assert [check["text"] for check in json.loads(done.stdout)["checks"]] == [text]
