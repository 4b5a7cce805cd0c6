"""Real Triton, Ray Serve, BentoML, MLServer and KServe, each found by a daemon with no configuration."""

import http.client
import json
import shutil
import subprocess
import sysconfig
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from headroom.core.units import MIB
from rigs.installed_servers import program
from rigs.model_files import write_safetensors
from rigs.waiting import wait_for

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]

APPS = Path(__file__).parents[1] / "rigs/served"
WEIGHTS = {"encoder.weight": ("F32", (4096, 4096))}
LARGE_REQUEST_BYTES = 65 * MIB  # Over the largest default limit of any server that has one.
STORE_BYTES = 200 * MIB
V2_INPUT = '{"inputs":[{"name":"text","shape":[1,1],"datatype":"BYTES","data":["%s"]}]}'


@dataclass(frozen=True)
class Case:
    command: str
    url: tuple  # A port and a path.
    workers: set
    holders: set  # Those that map the weights.
    body: str = '{"inputs":"%s"}'
    variables: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    environment: str = "python-servers"
    first: tuple = ()  # Commands to run before it.


RAY = Case(
    "serve run ray_app:app",
    (8000, "/"),
    {"ray-driver", "ray-gcs", "ray-raylet", "ray-controller", "ray-proxy", "ray-Embed-0", "ray-Embed-1"},
    {"ray-Embed-0", "ray-Embed-1"},
    variables={
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "none:",  # `ray start` reports that reports are off.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # So it takes loopback, and seeks no route outwards.
        "RAY_TMPDIR": "/dev/shm",  # A test's folder is too long a path for its sockets.
        "RAY_AUTH_MODE": "disabled",  # Else its metrics need a token, which headroom does not send.
        "RAY_ADDRESS": "127.0.0.1:6379",
        "RAY_memory_usage_threshold": "0.96",
        "RAY_worker_register_timeout_seconds": "300",
        "RAY_agent_register_timeout_ms": "300000",
        "RAY_metrics_report_interval_ms": "2000",
    },
    # Without this file, its dashboard asks three clouds' metadata services, even with reports off.
    files={"ray_bootstrap_config.yaml": "provider: {type: local}"},
    # With ports of its own choosing, the raylet dies if a busy machine is slow to start its agents.
    first=(
        "ray start --head --disable-usage-stats --include-dashboard false --metrics-export-port 9101 "
        "--num-cpus 0 --no-monitor --include-log-monitor false --dashboard-agent-listen-port 9104 "
        f"--dashboard-agent-grpc-port 9102 --runtime-env-agent-port 9103 --object-store-memory {STORE_BYTES}",
    ),
)
CASES = {
    "ray-serve": RAY,
    "triton": Case(
        "python triton_app.py",
        (8000, "/v2/models/embed/infer"),
        {"pytriton-0", "triton-0", "triton-python-embed_0_0"},
        {"pytriton-0"},
        V2_INPUT,
        {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"), "PYTRITON_HOME": "/dev/shm/pytriton"},
    ),
    "bentoml": Case(
        "bentoml serve bento_app:Embed --host 127.0.0.1",
        (3000, "/embed"),
        {"bentoml-supervisor", "bentoml-Embed-1", "bentoml-Embed-2"},
        {"bentoml-Embed-1", "bentoml-Embed-2"},
        variables={"BENTOML_DO_NOT_TRACK": "true"},
    ),
    "mlserver": Case(
        "mlserver start .",
        (8080, "/v2/models/embed/infer"),
        {"mlserver-frontend", "mlserver-worker-0", "mlserver-worker-1"},
        {"mlserver-worker-0", "mlserver-worker-1"},
        V2_INPUT,
        files={
            "settings.json": '{"host": "127.0.0.1", "parallel_workers": 2}',
            "model-settings.json": json.dumps(
                {"name": "embed", "implementation": "mlserver_app.Embed", "parameters": {"uri": "model"}}
            ),
        },
        environment="mlserver",
    ),
    # It cannot be told an address, and binds all that there are: here, loopback. It has one process,
    # since on a busy machine it kills spawned workers that take 5 s to start, for ever.
    "kserve": Case(
        "python kserve_app.py --model_name embed --http_port 8080",
        (8080, "/v1/models/embed:predict"),
        {"kserve-embed-0"},
        {"kserve-embed-0"},
    ),
}


def post(case, size, path=None):
    """The status, or None while nothing answers."""
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", case.url[0], 120)) as client:
        client.request(
            "POST", path or case.url[1], case.body % ("a" * size), {"Content-Type": "application/json"}
        )
        return client.getresponse().status
    return None


def start(case, sandbox, serve):
    """The daemon first, so that it sees the whole start-up."""
    shutil.copytree(APPS, sandbox.folder, dirs_exist_ok=True)
    write_safetensors(sandbox.folder / "model/model.safetensors", WEIGHTS)
    for file, text in {"model/config.json": "{}", **case.files}.items():
        (sandbox.folder / file).write_text(text)
    daemon = serve("--volume", "/dev/shm", namespace=sandbox, env={"HEADROOM_WORKERS_DISCOVER": "true"})

    def run(command):
        name, *arguments = command.split()
        return sandbox.start(program(case.environment, name), *arguments, env=case.variables)

    for command in case.first:
        # Ray gives up after 30 s, which a busy machine may take.
        assert any(run(command).wait() == 0 for _ in range(3)), sandbox.output()
    server = run(case.command)
    wait_for(lambda: server.poll() is not None or post(case, 1) == 200, "an answer", 400, sandbox.output)
    assert server.poll() is None, sandbox.output()
    return daemon


def own_workers(daemon):
    return {w["name"]: w for w in daemon.status()["workers"] if not w["name"].endswith("-children")}


@pytest.mark.parametrize("server", CASES)
def test_a_real_server_is_named_measured_and_left_in_peace(server, sandbox, serve):
    case = CASES[server]
    daemon = start(case, sandbox, serve)

    with suppress(AssertionError):
        daemon.wait_for(lambda: own_workers(daemon).keys() == case.workers)
    workers = own_workers(daemon)
    assert {name: worker["server"] for name, worker in workers.items()} == dict.fromkeys(case.workers, server)
    for name, worker in workers.items():

        def agrees(name=name, pid=worker["pid"]):
            exported = daemon.metric("headroom_worker_memory_bytes", kind="host", worker=name)
            return exported == pytest.approx(sandbox.rss(pid), rel=0.02)

        daemon.wait_for(agrees, f"the RSS of {name}")

    def holders():
        maps = {name: sandbox.path(f"/proc/{w['pid']}/maps").read_text() for name, w in workers.items()}
        return {name for name, text in maps.items() if "model.safetensors" in text}

    daemon.wait_for(lambda: holders() == case.holders, "each holder to load")
    model = str(sandbox.folder / "model")
    daemon.wait_for(
        lambda: [load["model"] for load in daemon.status()["fit"]["loads"]] == [model], "the model"
    )

    # None of them limits a request's size, and headroom must not say that one does.
    assert [post(case, size) for size in (*[1000] * 50, LARGE_REQUEST_BYTES)] == [200] * 51
    assert daemon.samples("headroom_request_enforced_limit_bytes") == []

    if case is RAY:
        check_rays_own_limits(daemon, sandbox)
    else:
        assert daemon.ever_fired() == []
    assert [s.labels["source"] for s in daemon.samples("headroom_source_up") if not s.value] == []
    assert sandbox.attempts_to_leave() == 0


def check_rays_own_limits(daemon, sandbox):
    """In the same run, since Ray is slow to start."""
    store = {"kind": "server", "pool": "ray-object-store"}
    assert daemon.wait_for(lambda: daemon.metric("headroom_capacity_bytes", **store)) == STORE_BYTES
    log = ["sh", "-c", "grep -ho 'usage threshold at [0-9]*' /dev/shm/ray/session_latest/logs/raylet.out"]
    threshold = int(subprocess.check_output(sandbox.command(*log)).split()[-1])
    [host] = (pool for pool in daemon.status()["pools"] if (pool["kind"], pool["pool"]) == ("host", "memory"))
    assert host["used"] + host["available"] == pytest.approx(threshold, rel=1e-5)
    assert daemon.ever_fired() == []

    assert [post(RAY, 10 * MIB, "/keep") for _ in range(10)] == [200] * 10

    daemon.wait_for(lambda: 100 <= daemon.metric("headroom_used_bytes", **store) / MIB < 110, "the objects")
