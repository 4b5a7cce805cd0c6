"""The daemon and `check` beside the real llama-server, Ollama and Multi Model Server."""

import json
import os
import re
import shlex
import time
from dataclasses import replace

import psutil
import pytest

from headroom.alerts.catalogue.fit import RUNNING_ON_CPU, WILL_NOT_FIT
from headroom.analysis.fit.tracker import FIRST_LOOK_SECONDS
from headroom.core.units import GIB, MIB
from rigs.cpu_servers import OLLAMA_MODEL, LlamaServer, MultiModelServer, Ollama, write_ollama_store
from rigs.daemon import headroom
from rigs.nvml import Gpu, Nvml
from rigs.runnable_gguf import SMOLLM2_135M, TOY, write_runnable
from rigs.staged_cgroup import StagedCgroup
from rigs.waiting import wait_for

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]

# Other tests fill the host's memory and disks, and may raise alerts about them.
OWN_POOLS = {"disable": ["host", "cgroup"]}
SMALL = replace(SMOLLM2_135M, layers=4)


@pytest.fixture
def watch(serve, tmp_path):
    """Start a daemon that watches a paused server in a stand-in cgroup, and then the server."""

    def start(server, limit, **options):
        cgroup = StagedCgroup(tmp_path / "cgroup.json")
        cgroup.set(limit, 0)
        daemon = serve("--pid", server.process.pid, prefix=cgroup.prefix, config=OWN_POOLS, **options)
        daemon.wait_for(lambda: daemon.status()["workers"])
        # A server that is there at the first look, and does not grow, is taken to have loaded.
        daemon.wait_for(lambda: daemon.status()["watched_seconds"] > FIRST_LOOK_SECONDS + 1)
        server.resume()
        return daemon

    return start


def check(server, *arguments):
    variables = [f"{name}={value}" for name, value in server.env.items()]
    result = headroom("check", *arguments, "--json", "--gpu-memory", 0, "--", *variables, *server.argv)
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def wait_for_workers(daemon, pids_by_name):
    """Until the daemon gives each of these names the RSS that the kernel gives that process."""

    def listed():
        return {
            s.labels["worker"]: s.value for s in daemon.samples("headroom_worker_memory_bytes", kind="host")
        }

    def agrees():
        real = {name: psutil.Process(pid).memory_info().rss for name, pid in pids_by_name.items()}
        return {name: rss for name, rss in listed().items() if name in real} == pytest.approx(real, rel=0.02)

    wait_for(agrees, f"the RSS of {pids_by_name}", explain=listed)


def configured_limit(daemon):
    """It follows the workers by a sample."""
    return daemon.wait_for(lambda: daemon.metric("headroom_request_limit_bytes", basis="configured"))


def the_page(daemon):
    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", WILL_NOT_FIT.name), timeout=300)
    return alert


def stays_silent(daemon):
    time.sleep(3)
    return daemon.ever_fired() == []


def test_llama_server_is_named_measured_and_left_in_peace(watch, tmp_path):
    server = LlamaServer(tmp_path, write_runnable(tmp_path / "m.gguf", SMALL), "-c", 4096)
    with server.paused() as pid:
        daemon = watch(server, 2 * GIB)
        for first in range(300, 305):
            server.complete(100, first)
        wait_for_workers(daemon, {"llama-server-0": pid})  # A port that the kernel chose is not in a name.
        limit = configured_limit(daemon)
        assert (server.post("/tokenize", int(limit)), server.post("/tokenize", int(limit) + 1)) == (200, 413)
        assert stays_silent(daemon)


def test_ollama_is_named_measured_and_left_in_peace(watch, tmp_path):
    variables = {"OLLAMA_NUM_PARALLEL": "4", "OLLAMA_CONTEXT_LENGTH": "8192"}
    server = Ollama(tmp_path, write_ollama_store(tmp_path / "store", SMALL), variables)
    with server.paused() as pid:
        daemon = watch(server, 2 * GIB)
        for first in range(5):
            server.complete(100, first)
        wait_for_workers(daemon, {"ollama-server": pid, "ollama-runner-0": server.processes()[-1].pid})
        # It has no limit: it reads all of a body that is over any other server's, and finds no model named.
        assert server.post("/api/generate", 101 * MIB) != 413
        assert daemon.samples("headroom_request_limit_bytes") == []
        assert stays_silent(daemon)

        logged = float(re.search(r"CPU KV buffer size = +([\d.]+) MiB", server.output)[1])
        [load] = daemon.status()["fit"]["loads"]
        for demands in load["demands"], check(server, OLLAMA_MODEL)["demands"]:
            assert f"KV cache {logged:.1f} MiB for 32,768 tokens" in demands[0]["basis"]


def test_multi_model_server_is_named_measured_and_left_in_peace(watch, tmp_path):
    server = MultiModelServer(tmp_path, 2, "max_request_size=1000000")
    with server.paused():
        daemon = watch(server, 2 * GIB)
        workers = sorted(server.wait_until_loaded())
        [java] = [process.pid for process in server.processes() if process.name() == "java"]
        wait_for_workers(daemon, {"mms-frontend": java, "mms-0": workers[0], "mms-1": workers[1]})
        assert configured_limit(daemon) == 1_000_000
        assert [server.post("/predictions/encoder", size) for size in (1_000_000, 1_000_001)] == [200, 413]
        assert stays_silent(daemon)


def test_four_minilm_workers_in_900_mib_page_before_one_has_loaded_and_two_are_advised(watch, tmp_path):
    server = MultiModelServer(tmp_path, 4)
    with server.paused():
        alert = the_page(watch(server, 900 * MIB))
        assert max(process.memory_info().rss for process in server.processes()) < 200 * MIB
    assert alert["remedies"][0].startswith("Run 2 workers instead of 4")
    assert check(server, "--host-memory", "900MiB")["remedies"][0] == alert["remedies"][0]


@pytest.mark.parametrize("flags", [("-c", 131072), ()], ids=["stated", "trained"])
def test_a_context_that_llama_server_has_no_room_for_pages_and_names_its_flag(watch, tmp_path, flags):
    # A FIFO that nobody writes holds it before it loads, so that it takes none of this machine's memory.
    os.mkfifo(tmp_path / "keys")
    model = write_runnable(tmp_path / "m.gguf", replace(SMOLLM2_135M, trained_tokens=131072))
    server = LlamaServer(tmp_path, model, *flags, "--api-key-file", tmp_path / "keys")
    with server.paused():
        alert = the_page(watch(server, 2 * GIB))
    assert "KV cache 2.81 GiB" in alert["description"]
    assert "--ctx-size" in alert["remedies"][0]
    assert check(server, "--host-memory", "2GiB")["verdict"] == "does_not_fit"


def test_a_context_of_four_million_is_one_page_that_says_to_lower_it(serve, tmp_path):
    # With a limit on its addresses it is refused the 86 GiB, whatever the kernel would overcommit.
    server = LlamaServer(tmp_path, write_runnable(tmp_path / "m.gguf", SMOLLM2_135M), "-c", 4_000_000)
    command = shlex.join(["prlimit", f"--as={8 * GIB}", *server.argv])
    daemon = serve(
        "--", "sh", "-c", f"{command}; exec sleep 600", command="run", config={"disable": ["cgroup"]}
    )
    daemon.wait_for(lambda: daemon.alerts(alert="HeadroomRanOut"), timeout=300)
    time.sleep(3)
    pages = daemon.alerts("critical")
    assert {(page["labels"].get("kind"), page["labels"].get("pool")) for page in pages} == {
        ("host", "memory")
    }
    assert all("--ctx-size" in page["remedies"][0] for page in pages)
    assert not re.search("GPU|KV cache was too small", json.dumps(pages))


def test_llama_servers_saved_prompts_stay_within_the_estimate(tmp_path):
    server = LlamaServer(
        tmp_path, write_runnable(tmp_path / "m.gguf", TOY), "-c", 512, "-np", 1, "-cram", 128
    )
    without = LlamaServer(tmp_path, tmp_path / "m.gguf", "-c", 512, "-np", 1, "-cram", 0)
    with server:
        for first in range(300, 350):
            server.complete(500, first)
        rss = server.processes()[0].memory_info().rss
    assert check(without)["demands"][0]["high_bytes"] < rss < check(server)["demands"][0]["high_bytes"]


def test_servers_that_cannot_use_the_gpu_warn_unless_they_were_asked_not_to(serve, tmp_path):
    model, store = write_runnable(tmp_path / "m.gguf", SMALL), write_ollama_store(tmp_path / "store", SMALL)
    nvml = Nvml(tmp_path, Gpu(total=16 * GIB))
    with (
        LlamaServer(tmp_path / "a", model, "-c", 512, "-ngl", 99) as fallen,
        LlamaServer(tmp_path / "b", model, "-c", 512, "-ngl", 0) as asked,
        Ollama(tmp_path / "c", store) as ollama,
    ):
        pids = []
        for server in fallen, asked, ollama:
            server.complete()
            pids += ["--pid", server.process.pid]
        with_gpu, without = serve(*pids, env=nvml.env, config=OWN_POOLS), serve(*pids, config=OWN_POOLS)
        with_gpu.wait_for(lambda: len(with_gpu.alerts("warning", RUNNING_ON_CPU.name)) == 2, timeout=180)
        names = {worker["pid"]: worker["name"] for worker in with_gpu.status()["workers"]}
        alerts = {alert["labels"]["worker"]: alert for alert in with_gpu.alerts()}
        assert alerts.keys() == {names[fallen.process.pid], names[ollama.process.pid]}
        assert all("The GPU has room" in alert["remedies"][0] for alert in alerts.values())
        assert without.ever_fired() == []
