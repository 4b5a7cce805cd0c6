"""`headroom sidecar`, alone and beside a DaemonSet, as real processes."""

import json
import os
import re
import signal

import psutil
import pytest

from headroom.core.units import MIB
from rigs.daemon import headroom, http_get
from rigs.model_files import decoder_config, write_decoder
from rigs.waiting import free_port

pytestmark = pytest.mark.extended

GPU_OOM = "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 14.00 MiB\n"


def test_bad_settings_are_left_out_and_said(serve):
    port = free_port()
    sidecar = serve(
        *("--ready-port", port, "--no-such-flag", "1", "--reserve", "lots", "--interval", "200ms"),
        command="sidecar",
        config={"mute": ["NoSuchAlert"], "thresholds": {"exhausted_ratio": 7}},
        env={"HEADROOM_POD_SIZE_LIMITS": "{cache: big}", "HEADROOM_WEBHOOK": "ftp://localhost"},
    )

    said = sidecar.get("/api/v1/status")[1]
    for fault in ("--no-such-flag", "'lots'", "NoSuchAlert", "exhausted_ratio", "'big'", "webhooks[0]"):
        assert fault in said
    assert sidecar.metric("headroom_source_up", source="settings") == 0
    assert sidecar.metric("headroom_capacity_bytes", kind="host", pool="memory")
    assert http_get(f"http://127.0.0.1:{port}/readyz")[0] == 200
    assert sidecar.stop() == 0


def test_only_a_failing_server_makes_the_pod_unready_and_a_crash_does_not(serve, tmp_path):
    log, probe = tmp_path / "server.log", f"http://127.0.0.1:{(port := free_port())}/readyz"
    log.touch()
    sidecar = serve(f"--ready-port={port}", "--error-log", log, command="sidecar")

    def fails_again():
        with log.open("a") as file:
            file.write(GPU_OOM)
        return http_get(probe)[0] == 503

    sidecar.wait_for(fails_again, "the server's errors to fail the probe")
    assert "gpu_oom" in http_get(probe)[1]
    [daemon] = psutil.Process(sidecar.process.pid).children()

    os.kill(daemon.pid, signal.SIGSEGV)

    sidecar.wait_for(lambda: "the daemon was ended by signal 11" in sidecar.log)
    assert http_get(probe)[0] == 200
    sidecar.wait_for(lambda: sidecar.log.count("listening on") == 2, "another daemon")
    assert "source daemon is down: the previous daemon was ended by signal 11" in sidecar.log
    assert sidecar.stop() == 0


def test_a_reserve_pages_and_is_no_failure(serve, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "volume", 20 * MIB)
    daemon = serve("--volume", volume, "--reserve", "25%", namespace=namespace)
    assert daemon.metric("headroom_available_bytes", pool=volume) == 15 * MIB

    namespace.run("fallocate", "--length", 16 * MIB, volume / "ballast")

    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", pool=volume), "the page")
    assert "reserve of 5.00 MiB" in alert["description"]
    assert daemon.status()["failures"] == []


@pytest.fixture
def nodefs(namespace, tmp_path):
    """An emptyDir on a node's disk that is 88 % full."""
    disk = namespace.tmpfs(tmp_path / "disk", 100 * MIB)
    empty_dir, mounted = disk / "pods/1/volumes/kubernetes.io~empty-dir/state", tmp_path / "state"
    namespace.run("mkdir", "-p", empty_dir, mounted)
    namespace.bind(empty_dir, mounted)
    namespace.run("fallocate", "--length", 88 * MIB, disk / "ballast")
    return disk


@pytest.mark.timeout(300)
def test_a_nodes_disk_pages_from_the_daemonset_alone_for_as_long_as_that_is_heard(
    serve, namespace, nodefs, tmp_path
):
    (tmp_path / "cgroups/kubepods").mkdir(parents=True)
    (tmp_path / "cgroups/cgroup.controllers").touch()
    (tmp_path / "containers").mkdir()
    common = {"volumes": {"paths": ["/", nodefs]}, "identity": {"node": "n1"}}
    node = {"containers_dir": tmp_path / "containers", "cgroup_dir": tmp_path / "cgroups"}
    node["eviction_hard"] = {"nodefs.available": "20%", "imagefs.available": "0%"}
    options = {"namespace": namespace, "env": {"HEADROOM_VOLUMES_DISCOVER": "true"}}
    daemonset = serve(config=common | {"node": node}, **options)
    assert not json.loads(daemonset.get("/api/v1/node")[1])["alerting"]  # Nobody would hear it.
    daemonset.get("/metrics")
    pod = {"enabled": True, "daemonset_url": daemonset.url}
    disk = f"node:{nodefs}"

    sidecar = serve("--reserve", "5%", config=common | {"pod": pod}, command="sidecar", **options)

    [page] = daemonset.wait_for(lambda: daemonset.alerts("critical", pool=nodefs), "the DaemonSet's page")
    assert "nodefs.available < 20.0 MiB" in page["description"]
    sidecar.wait_for(lambda: sidecar.metric("headroom_available_bytes", pool=disk) == 0, "its threshold")
    assert sidecar.alerts(pool=disk) == sidecar.samples("headroom_least_available_bytes", pool=disk) == []

    doctor = headroom("doctor", "--only", "kubelet", "--config", sidecar.config_file, prefix=namespace.prefix)
    said = " ".join(doctor.stdout.split())
    assert f"volume {disk} runs to the kubelet's threshold, nodefs.available < 20.0 MiB" in said

    settings = {"HEADROOM_CONFIG": str(sidecar.config_file), "HEADROOM_RESERVE": "5%"}
    write_decoder(model := tmp_path / "model", decoder_config())
    check = headroom("check", model, "--copy-to", nodefs, env=settings, prefix=namespace.prefix)
    assert re.search(f"volume {disk}: does not fit: .* has 0 B", check.stdout), check.stdout

    daemonset.stop()

    [page] = sidecar.wait_for(lambda: sidecar.alerts("critical", pool=disk), "the sidecar to take over", 120)
    assert "`du" not in json.dumps(page)
