import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.servers.registry import SERVERS, recognise

SPAWN = "python3 -c 'from multiprocessing.spawn import spawn_main; spawn_main(pipe_handle=7)' --multiprocessing-fork"  # noqa: E501
TRACKER = "python3 -c 'from multiprocessing.resource_tracker import main;main(4)'"
TORCHSERVE = "java -Dmodel_server_home=/lib -cp .:/lib/ts/frontend/* org.pytorch.serve.ModelServer -s store"
TS_SCRIPT = "/lib/ts/model_service_worker.py --sock-type unix --sock-name /tmp/.ts.sock.9000"
MMS = "/usr/bin/python3.8 /lib/mms/model_service_worker.py --sock-type unix --sock-name /tmp/.mms.sock.9000"
SHARD = "/opt/conda/bin/python3.11 /opt/conda/bin/text-generation-server serve org/model"
GUNICORN = "/venv/bin/python /venv/bin/gunicorn -w 4 app:app"
VLLM = "/usr/bin/python3 /usr/local/bin/vllm serve org/model --api-key hunter2"
STUB = "/backends/python/triton_python_backend_stub /m/1/model.py region 1048576 1048576 7 /backends 336"

# Each case is a line of descent: every command is the child of the one before. `*` marks a launcher.
FAMILIES = {
    "torchserve, and a data loader": [
        (TORCHSERVE, "torchserve-frontend*"),
        (f"python {TS_SCRIPT}", "torchserve-9000"),
        (f"python {TS_SCRIPT}", None),
    ],
    "torchserve over tcp": [("python ts/model_service_worker.py --port 9003", "torchserve-9003")],
    "torchserve in C++": [
        ("/ts/cpp/bin/model_worker_socket --sock_name /t/.ts.sock.9001", "torchserve-9001")
    ],
    "torchserve under torchrun": [
        (f"python /bin/torchrun --nproc-per-node 2 {TS_SCRIPT}", "torchserve-torchrun-9000*"),
        (f"python -u {TS_SCRIPT}", "torchserve-9000-rank-$LOCAL_RANK"),
        (f"python -u {TS_SCRIPT}", None),
    ],
    "mms": [
        ("java -cp x com.amazonaws.ml.mms.ModelServer", "mms-frontend*"),
        (MMS, "mms-listener-9000*"),
        (MMS, "mms"),
        (MMS, None),
    ],
    "tgi": [("text-generation-launcher --model-id m", "tgi-launcher*"), (SHARD, "tgi-shard-$RANK")],
    "tgi router": [("text-generation-router --port 80", "tgi-router*")],
    "tgis": [("text-generation-launcher --model-name=m", "tgis-launcher*"), (SHARD, "tgis-shard-$RANK")],
    "tgis set up by variables": [
        ("python3 -m caikit.runtime", "caikit*"),
        ("text-generation-launcher", "tgis-launcher*"),
    ],
    "tgis shard alone": [(f"{SHARD} hf_transformers --max-sequence-length 2048", "tgis-shard-$RANK")],
    "tei": [
        ("text-embeddings-router-80 --json-output", "tei"),
        ("python /bin/python-text-embeddings-server /data", "tei-backend"),
    ],
    "vllm": [
        (VLLM, "vllm-server*"),
        ("'VLLM::EngineCore     ' '' ''", "vllm-engine"),
        ("VLLM::Worker_TP1", "vllm-worker-1"),
        ("VLLM::Worker_TP1", None),
    ],
    "vllm, data parallel": [
        ("VLLM::APIServer_1", "vllm-api-1*"),
        ("VLLM::EngineCore_DP1", "vllm-engine-1"),
        ("VLLM::Worker_DP1_TP0_EP2", "vllm-worker-dp1-tp0-ep2"),
    ],
    "vllm with its own prefix": [(VLLM, "vllm-server*"), ("CHAT::EngineCore", "vllm-engine")],
    "vllm without titles": [
        ("python3 -X faulthandler -um vllm.entrypoints.openai.api_server", "vllm-server*"),
        (SPAWN, "vllm-engine"),
        (SPAWN, "vllm-worker"),
        (SPAWN, None),
    ],
    "vllm's resource tracker": [(VLLM, "vllm-server*"), (TRACKER, None)],
    "vllm on ray": [("ray::RayWorkerWrapper.execute_method", "vllm-worker")],
    "triton": [("tritonserver --model-repository=/m", "triton"), (f"{STUB} m_0_1 x", "triton-python-m_0_1")],
    "triton, odd instance name": [(f"{STUB} 'a\"b' x", "triton-python")],
    "llama.cpp": [("./llama-server -m m.gguf --port=8080", "llama-server-8080")],
    "llama.cpp on a random port": [("llama-server --port 41873", "llama-server")],
    "ollama": [("/bin/ollama serve", "ollama-server*"), ("/bin/ollama runner --port 4187", "ollama-runner")],
    "ollama over llama.cpp": [("ollama serve", "ollama-server*"), ("llama-server --port 1", "ollama-runner")],
    "gunicorn": [(GUNICORN, "gunicorn-master*"), (GUNICORN, "gunicorn-worker"), (GUNICORN, None)],
    "gunicorn with titles": [
        ("'gunicorn: master [app:app]'", "gunicorn-master*"),
        ("gunicorn: worker [app:app]", "gunicorn-worker"),
    ],
    "a shell under gunicorn": [(GUNICORN, "gunicorn-master*"), ("sh -c gunicorn", None)],
    "uvicorn alone": [("python -m uvicorn app:app --port 8000", "uvicorn-8000")],
    "uvicorn": [
        ("python /bin/uvicorn app:app --workers 2", "uvicorn-master*"),
        (SPAWN, "uvicorn-worker"),
        (SPAWN, None),
    ],
}

BYSTANDERS = [
    "",
    "grep vllm",
    "grep VLLM::EngineCore",
    "vim gunicorn.conf",
    "vim ts/model_service_worker.py",
    "tail -f torchserve.log",
    "pip install vllm",
    "python -m pip install vllm",
    "python /bin/pip install gunicorn uvicorn",
    "docker run --gpus all vllm/vllm-openai vllm serve",
    "sh -c 'vllm serve'",
    "sudo ollama serve",
    "ollama run llama3",
    "python /bin/vllm chat",
    "python /bin/text-generation-server download-weights m",
    "python -c 'import uvicorn'",
    "python train.py -m vllm",
    "python /bin/torchrun train.py",
    "python other/model_service_worker.py",
    "java -jar kafka.jar",
    "python -m",
    "ray::IDLE",
    "Celery::Worker",
    SPAWN,
]


def describe(role):
    if role is None:
        return None
    slot = role.slot or (role.slot_variable and f"${role.slot_variable}")
    return role.name + (f"-{slot}" if slot else "") + ("*" if role.launcher else "")


def roles_of(family):
    role = None
    for command, _ in family:
        role = recognise(shlex.split(command), role)
        yield role


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_names_each_process_of_a_server(family):
    assert [describe(role) for role in roles_of(family)] == [expected for _, expected in family]


def test_each_role_belongs_to_a_declared_server():
    found = {role.server for family in FAMILIES.values() for role in roles_of(family) if role}

    assert found <= set(SERVERS)


@pytest.mark.parametrize("command", BYSTANDERS)
def test_mentioning_a_server_does_not_make_one(command):
    assert recognise(shlex.split(command), None) is None


@given(st.sampled_from([command for family in FAMILIES.values() for command, _ in family]), st.data())
def test_names_stay_short_and_plain_whatever_the_arguments(command, data):
    argv = shlex.split(command)
    position = data.draw(st.integers(0, len(argv) - 1))
    argv[position] = data.draw(st.sampled_from(["", argv[position]])) + data.draw(st.text())

    role = recognise(argv, None)

    assert role is None or re.fullmatch(r"[A-Za-z0-9_.-]{1,96}", f"{role.name}-{role.slot}")
