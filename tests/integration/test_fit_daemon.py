import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headroom import check
from headroom.alerts.catalogue.fit import WILL_NOT_FIT
from headroom.core.units import GIB, MIB
from rigs import model_files as rig
from rigs.daemon import headroom
from rigs.model_server import StandIn
from rigs.nvml import Gpu, Nvml
from rigs.prometheus import promtool_check_metrics

DEVICES_ONLY = {"disable": ["host", "cgroup"]}


def test_a_model_in_a_usual_place_pages_and_the_rule_agrees(serve, prometheus, tmp_path):
    (usual := tmp_path / "models").mkdir()
    nvml = Nvml(tmp_path, Gpu(total=8 * GIB))
    daemon = serve(env=nvml.env, config=DEVICES_ONLY | {"model": {"search": [tmp_path / "absent", usual]}})
    server = prometheus(daemon)
    time.sleep(2)
    assert server.query(WILL_NOT_FIT.expr) == []

    # Below the folder's top, so that only a file event can reveal it before the next rescan.
    (usual / "mistral").mkdir()
    time.sleep(2.5)
    rig.write_decoder(usual / "mistral", rig.decoder_config(), arrived=1)

    daemon.wait_for(lambda: daemon.alerts("critical", WILL_NOT_FIT.name, kind="gpu"), timeout=6)
    assert server.value(WILL_NOT_FIT.expr) > 13 * GIB
    [load] = daemon.status()["fit"]["loads"]
    assert (load["model"], load["state"]) == (str(usual), "arriving")
    promtool_check_metrics(daemon.get("/metrics")[1])


@pytest.mark.extended
def test_a_server_that_loaded_before_the_daemon_is_silent_until_it_leaks(serve, spawn, tmp_path):
    rig.write_decoder(tmp_path / "model", rig.decoder_config())
    vllm = StandIn(tmp_path / "bin", "vllm", "serve", tmp_path / "model", "--max-model-len", "4096").start(
        spawn
    )
    used = int(0.9 * 24 * GIB)
    nvml = Nvml(tmp_path, Gpu(total=24 * GIB, used=used, processes={vllm.pid: used}))
    daemon = serve("--pid", vllm.pid, env=nvml.env, config=DEVICES_ONLY)
    daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", kind="gpu") == 0)
    time.sleep(4)
    assert daemon.ever_fired() == []

    while not daemon.ever_fired():
        used += 30 * MIB
        assert used < 24 * GIB
        nvml.update(0, used=used, processes={vllm.pid: used})
        time.sleep(0.3)
    assert daemon.ever_fired() == ["HeadroomRunningOut"]


def test_the_model_and_the_copy_are_found_inside_a_servers_own_mounts(serve, spawn, namespace, tmp_path):
    inside = namespace.tmpfs(tmp_path / "inside", 4 * MIB)
    rig.write_safetensors(tmp_path / "model/model.safetensors", {"up.weight": ("F32", (2048, 1024))})
    shutil.move(
        shutil.make_archive(tmp_path / "m", "zip", tmp_path / "model"), namespace.path(inside / "m.mar")
    )
    flags = (f"-Djava.io.tmpdir={inside}", "org.pytorch.serve.ModelServer", "-s", inside, "-m", "m.mar")
    frontend = StandIn(tmp_path / "bin", "java", *flags)
    frontend.start(lambda *argv, env: spawn(*namespace.command(*argv), env=env | {"PATH": "/usr/bin:/bin"}))

    daemon = serve(
        "--pid", frontend.pid, isolated=False, config=DEVICES_ONLY | {"workers": {"discover": False}}
    )

    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", WILL_NOT_FIT.name, kind="volume"))
    assert f"8.00 MiB to unpack into {inside}/models" in alert["description"]


def test_an_unreadable_model_is_reported_and_is_no_demand(serve, tmp_path):
    rig.write_sparse(tmp_path / "model/model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", 0)
    daemon = serve("--model", tmp_path / "model")
    [load] = daemon.wait_for(lambda: daemon.status()["fit"]["loads"])
    assert "model.safetensors: a Git LFS pointer" in load["problem"]
    assert daemon.metric("headroom_demand_bytes", kind="host") is None


def test_preemptions_in_the_servers_metrics_warn(serve):
    class Metrics(BaseHTTPRequestHandler):
        scrapes = 0

        def do_GET(self):
            Metrics.scrapes += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                b"vllm:kv_cache_usage_perc 0.97\nvllm:num_preemptions_total %d\n" % Metrics.scrapes
            )

    with ThreadingHTTPServer(("127.0.0.1", 0), Metrics) as vllm:
        threading.Thread(target=vllm.serve_forever, daemon=True).start()
        daemon = serve(config={"model": {"metrics_url": f"http://127.0.0.1:{vllm.server_port}/metrics"}})
        daemon.wait_for(lambda: daemon.alerts("warning", "HeadroomKvCachePreempting"))
        assert daemon.metric("headroom_kv_cache_used_ratio") == 0.97
        vllm.shutdown()
    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source="kv_cache") == 0)
    assert daemon.metric("headroom_kv_cache_used_ratio") is None


def test_a_model_that_no_server_has_begun_to_load_is_as_short_as_check_says(serve, tmp_path):
    rig.write_safetensors(tmp_path / "model/model.safetensors", {"up.weight": ("F32", (2**20, 2**20))})
    daemon = serve("--model", tmp_path / "model")
    daemon.wait_for(lambda: daemon.alerts("critical", WILL_NOT_FIT.name, kind="host"))
    [demand, *_] = check(tmp_path / "model").demands
    assert daemon.metric("headroom_demand_bytes", kind="host") == pytest.approx(
        demand.required_bytes, abs=128 * MIB
    )


@pytest.mark.extended
def test_a_share_that_another_process_holds_part_of_gets_checks_answer(serve, spawn, tmp_path):
    rig.write_decoder(tmp_path / "model", rig.decoder_config())
    command = ("vllm", "serve", tmp_path / "model", "--max-model-len", "4096")
    vllm, neighbour = StandIn(tmp_path / "bin", *command).start(spawn), spawn("sleep", "600")
    nvml = Nvml(tmp_path, Gpu(total=40 * GIB, used=10 * GIB, processes={neighbour.pid: 10 * GIB}))
    daemon = serve(
        "--pid",
        vllm.pid,
        "--pid",
        neighbour.pid,
        env=nvml.env,
        config=DEVICES_ONLY | {"model": {"server_release": "0.11.2"}},
    )
    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", WILL_NOT_FIT.name, kind="gpu"))

    checked = headroom("check", "--json", "--server-release", "0.11.2", "--", *command, env=nvml.env)
    assert checked.returncode == 1
    assert alert["remedies"] == json.loads(checked.stdout)["remedies"]
    assert alert["remedies"][0].startswith("Ask for less of the GPU")
