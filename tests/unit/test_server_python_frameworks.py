"""Command lines and titles from the real servers or, where they need a GPU, from their source."""

import shlex

import pytest

from headroom.analysis.requests import RequestAnalysis
from headroom.config.requests import RequestsConfig
from headroom.config.workers import Workers
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB
from headroom.servers.registry import SERVERS, read_launch
from headroom.servers.settings import Settings
from headroom.sources.workers.names import WorkerRegistry
from headroom.sources.workers.processes import Process

SPAWN = "python -c 'from multiprocessing.spawn import spawn_main; spawn_main()'"
BENTO = "python -m _bentoml_impl.worker.service app:Embed --fd 3"
PYTRITON = "/root/.cache/pytriton/workspace_jw81yxz2/tritonserver/bin/tritonserver --load-model *"

# Each row is a process: the row of its parent, its command line and its name.
TREES = {
    "ray": [
        (None, "/ray/core/src/ray/raylet/raylet --head", "ray-raylet"),
        (0, "ray::ServeReplica:default:Embed", "ray-Embed-0"),
        (0, "ray::ServeReplica:default:Embed.handle_request_with_rejection", "ray-Embed-1"),
        (0, "ray::ServeReplica:search:Rank", "ray-search-Rank-0"),
        (0, "ray::ServeReplica:Old", "ray-Old-0"),
        (0, "'ray::ServeReplica:a b:\"'", "ray-0"),
        (0, "ray::ServeController.listen_for_change", "ray-controller"),
        (0, "ray::IDLE", None),
        (None, "node /bin/serve run", None),
        (None, "python /bin/serve status", None),
    ],
    "bentoml": [
        (None, "python /bin/bentoml serve app:Embed", "bentoml-supervisor"),
        (0, f"{BENTO} --service-name Embed --worker-id 1", "bentoml-Embed-1"),
        (1, f"{BENTO} --service-name Embed --worker-id 1", None),
        (0, f"{BENTO} --service-name Rank --worker-id 1", "bentoml-Rank-1"),
        (0, "python -m bentoml_cli.worker.runner . --runner-name clf --worker-id 2", "bentoml-clf-2"),
        (0, "python -m bentoml_cli.worker.http_api_server . --worker-id 1", "bentoml-api-1"),
        (None, "python /bin/bentoml build", None),
    ],
    "kserve": [
        (None, "python -m sklearnserver --model_name=iris --model_dir=/mnt/models", "kserve-iris-0"),
        (0, SPAWN, None),
        (None, "python model.py --http_port 8080 --workers 2", "kserve-master-0"),
        (2, SPAWN, "kserve-worker-0"),
        (None, "python -m transformer --predictor_host p:80", "kserve-0"),
        (None, "python train.py --model_name bert --workers 8", None),
        (None, "python dashboard.py --http_port 80", None),
        (None, "/ovms/bin/ovms --model_name m --grpc_port 9000", None),
    ],
    "mlserver": [
        (None, "python /bin/mlserver start /mnt/models", "mlserver-frontend"),
        (0, SPAWN, "mlserver-worker-0"),
        (1, SPAWN, None),
        (None, "python /bin/mlserver infer -u localhost", None),
    ],
    "tensorrt-llm": [
        (None, "python /bin/trtllm-serve org/model --tp_size 2", "trtllm-server"),
        (0, "orted --hnp --set-sid", None),
        (1, "python -R -m mpi4py.futures.server", "trtllm-worker-0"),
        (1, "python -R -m mpi4py.futures.server", "trtllm-worker-1"),
        (None, "python -m mpi4py.futures.server", None),
    ],
    "transformers serve": [
        (None, "python /bin/transformers serve org/model", "transformers-server"),
        (0, SPAWN, "transformers-worker-0"),
        (None, "python /bin/transformers chat org/model", None),
    ],
    "sglang": [
        (None, "python -m sglang.launch_server --model-path m", "sglang-server"),
        (0, "sglang::scheduler_DP1_TP2", "sglang-scheduler-dp1-tp2"),
        (0, "sglang::tokenizer_worker:4711", "sglang-tokenizer"),
        (0, "sglang::detokenizer_router", "sglang-detokenizer-router"),
    ],
    "pytriton": [
        (None, "python server.py", "pytriton-0"),
        (0, PYTRITON, "triton-0"),
        (None, "python launch.py", None),
        (2, "tritonserver --model-repository /m", "triton-1"),
        (None, "/sbin/init", None),
        (4, PYTRITON, "triton-2"),
    ],
}


def processes_of(rows):
    return {
        pid: Process(pid, 0 if parent is None else parent + 10, pid, "x", tuple(shlex.split(command)))
        for pid, (parent, command, _) in enumerate(rows, 10)
    }


def registry():
    return WorkerRegistry(Workers(), lambda pid, name: None)


@pytest.mark.parametrize("rows", TREES.values(), ids=TREES)
def test_workers_are_named_by_deployment_and_slot(rows):
    names = {member.process.pid: member.name for member in registry().update(processes_of(rows), 1)}
    assert [names.get(pid) for pid in processes_of(rows)] == [name for _, _, name in rows]


def test_deployments_that_come_and_go_give_only_so_many_names():
    roster = registry()
    titles = (f"ray::ServeReplica:default:job{number}" for number in range(200))
    names = {roster.update(processes_of([(None, title, "")]), 1)[0].name for title in titles}
    assert len(names) == 64 + 1


LAUNCHES = {
    "trtllm-serve serve --trust_remote_code org/m --tp_size 4 --max_seq_len 8192 --kv_cache_dtype fp8": (
        "tensorrt-llm",
        "org/m",
        {"tensor_parallel": 4, "context": 8192, "kv_item_bytes": 1, "has_unread_settings": False},
    ),
    "trtllm-serve --port 9 /m --config c.yaml": ("tensorrt-llm", "/m", {"has_unread_settings": True}),
    "trtllm-serve disaggregated -c c.yaml": ("tensorrt-llm", None, {}),
    "transformers serve --port 80 --continuous-batching org/m@v2 --quantization bnb-4bit": (
        "transformers-serve",
        "org/m",
        {"quantize": "nf4"},
    ),
    "transformers serve --force-model org/m --dtype bfloat16": (
        "transformers-serve",
        "org/m",
        {"dtype": "bfloat16"},
    ),
    "transformers serve --port 80": ("transformers-serve", None, {}),
    "python -m huggingfaceserver --model_name m": ("kserve", "/mnt/models", {}),
    "python -m huggingfaceserver --model_id=org/m --dtype float16": ("kserve", "org/m", {"dtype": "float16"}),
    "python -m sklearnserver --model_dir /m --workers 3": ("kserve", None, {"workers": 3}),
    "mlserver start /good": ("mlserver", "/good/./w", {"workers": 4}),
    "mlserver start /broken": ("mlserver", "/from-variable", {"workers": 2}),
}
FILES = {
    "/good/settings.json": '{"parallel_workers": 4}',
    "/good/model-settings.json": '{"parameters": {"uri": "./w"}}',
    "/broken/settings.json": "[" * 100_000,
    "/broken/model-settings.json": '{"parameters": [1]}',
}


@pytest.mark.parametrize("command", LAUNCHES)
def test_reads_the_model_and_its_settings(command):
    server, model, plan = LAUNCHES[command]
    variables = {"MLSERVER_PARALLEL_WORKERS": "2", "MLSERVER_MODEL_URI": "/from-variable"}
    launch = read_launch(server, Settings(command.split(), variables, lambda path: FILES.get(path, "")))
    assert (launch.model, {name: getattr(launch.plan, name) for name in plan}) == (model, plan)


@pytest.mark.parametrize(
    ("variables", "kept_free"),
    [
        ({}, 5 * GIB),
        ({"RAY_memory_usage_threshold": "0.75"}, 25 * GIB),
        ({"RAY_min_memory_free_bytes": str(GIB)}, GIB),
        ({"RAY_min_memory_free_bytes": str(9 * GIB)}, 5 * GIB),
        ({"RAY_min_memory_free_bytes": "-1"}, 5 * GIB),
        ({"RAY_memory_monitor_refresh_ms": "0"}, None),
    ],
)
def test_rays_threshold(variables, kept_free):
    rule = SERVERS["ray-serve"].kill_threshold.read(Settings(["raylet"], variables, lambda path: ""))
    assert (rule and rule(100 * GIB)) == kept_free


@pytest.mark.parametrize(("flags", "enforced"), [([], None), (["--http-max-input-size=1000"], 1000)])
def test_tritons_limit_is_called_enforced_only_if_it_was_given(flags, enforced):
    limit = SERVERS["triton"].request_limit.read(["tritonserver", *flags], {}, lambda path: "")
    view, findings = RequestAnalysis(RequestsConfig()).update(Snapshot(0, facts=(limit,)))
    assert ([each.enforced_bytes for each in view.endpoints], findings) == ([enforced], [])


@pytest.mark.parametrize(("flag", "port"), [("8080", 8080), ("0", 39723)])
def test_rays_metrics_port_is_stated_or_written_into_its_session(flag, port):
    argv = ["raylet", "--session_dir=/tmp/ray/s", "--node_id=de61", f"--metrics_export_port={flag}"]
    files = {"/tmp/ray/s/metrics_export_port_de61": "39723"}
    assert SERVERS["ray-serve"].metrics_page.port(Settings(argv, {}, files.__getitem__)) == port
