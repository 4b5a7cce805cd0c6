"""Kubernetes, KServe and Compose files, as `check --manifest` reads them."""

import json
from pathlib import Path

import pytest
import yaml

from headroom import InputError, check, check_manifest
from headroom.cli import main
from headroom.core.units import GIB
from headroom.tools.check import documents
from rigs import model_files as rig

EXAMPLES = Path(__file__).parents[2] / "deploy/kubernetes/examples"
FLAGS = ["--tensor-parallel-size", "2", "--max-model-len", "8192"]
LIMITS = {"limits": {"memory": "32Gi", "nvidia.com/gpu": 2}}
SERVER = {"name": "server", "image": "vllm/vllm-openai:v1", "args": ["org/name", *FLAGS], "resources": LIMITS}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    rig.write_decoder(folder, rig.decoder_config(max_position_embeddings=131072))
    return folder


@pytest.fixture
def write(tmp_path):
    def to_file(*objects):
        text = objects[0] if isinstance(objects[0], str) else yaml.safe_dump_all(objects)
        (file := tmp_path / "manifest.yaml").write_text(text)
        return file

    return to_file


def named(kind, name="chat", **rest):
    return {"kind": kind, "metadata": {"name": name}, **rest}


def deployment(name="chat", pod=None, **container):
    sidecar = {"name": "proxy", "image": "nginx", "env": None}
    spec = {"containers": [sidecar, SERVER | container], **(pod or {})}
    return named("Deployment", name, spec={"template": {"spec": spec}})


def pools(result):
    return {demand.pool: (demand.verdict, demand.available_bytes) for demand in result.demands}


def predictor(**spec):
    return named("InferenceService", spec={"predictor": spec})


SETTINGS = named("ConfigMap", "settings", data={"WAYS": "2", "serve.yaml": "max-model-len: 8192\n"})
SAME_SERVER = {
    "entrypoint of the image": [deployment()],
    "list": [{"kind": "List", "items": [named("Service"), deployment()]}],
    "pod": [None, named("Pod", spec={"containers": [SERVER]})],
    "script": [
        deployment(
            command=["sh", "-c", 'exec vllm serve "$@" --max-model-len $LENGTH', "sh"],
            args=["org/name", "-tp", "$(WAYS)"],
            env=[{"name": "LENGTH", "value": "8192"}],
            envFrom=[{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "tokens"}}],
        ),
        SETTINGS,
    ],
    "config file": [
        SETTINGS,
        deployment(
            args=["org/name", "--config", "/etc/server/serve.yaml", "-tp=$(N)"],
            env=[{"name": "N", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "WAYS"}}}],
            volumeMounts=[{"name": "settings", "mountPath": "/etc/server/"}],
            pod={"volumes": [{"name": "settings", "configMap": {"name": "settings"}}]},
        ),
    ],
    "kserve containers": [predictor(containers=[SERVER])],
    "kserve runtime": [
        named("ServingRuntime", "own", spec={"containers": [SERVER | {"args": ["/mnt/models", *FLAGS[:2]]}]}),
        predictor(model={"runtime": "own", "storageUri": "hf://org/name", "args": FLAGS[2:]}),
    ],
    "compose": [
        """
x-base: &base
  image: vllm/vllm-openai
  mem_limit: 32g
services:
  db: {image: postgres}
  chat:
    <<: *base
    environment: {TOKEN: null, LENGTH: 8192}
    entrypoint: [sh, -c]
    command: ["vllm serve org/name -tp ${NO_SUCH_VARIABLE:-2} --max-model-len $$LENGTH"]
    deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 2, capabilities: [gpu]}]}}}
"""
    ],
}


@pytest.mark.parametrize("objects", SAME_SERVER.values(), ids=SAME_SERVER)
def test_every_form_gives_the_answer_of_the_bare_command(write, model, objects):
    bare = check(command=["vllm", "serve", model, *FLAGS], gpu="L4")
    [result] = check_manifest(write(*objects), model, gpu="L4")
    assert (result.demands[:2], result.unresolved) == (bare.demands[:2], ())
    assert list(pools(result).items())[2:] == [("limit", ("fits", 32 * GIB)), ("/dev/shm", ("tight", 2**26))]


@pytest.mark.parametrize("server", ["vllm", "tgi"])
def test_the_shipped_examples_are_read(model, server):
    [result] = check_manifest(EXAMPLES / server / "server.yaml", model, gpu="L40S")
    assert (result.name, result.server, result.verdict) == (f"Deployment/{server}/server", server, "fits")
    assert [demand.available_bytes for demand in result.demands[1:]] == [12 * GIB, 40 * GIB]


@pytest.mark.parametrize(
    ("volume", "expected"),
    [
        ({"emptyDir": {"sizeLimit": "10Gi"}}, {"/cache": ("does_not_fit", 10 * GIB)}),
        ({"persistentVolumeClaim": {"claimName": "models"}}, {"/cache": ("fits", 50 * 10**9)}),
        ({"emptyDir": {"medium": "Memory"}}, {"limit": ("does_not_fit", 0)}),
    ],
)
def test_a_download_is_held_against_its_volume(write, model, volume, expected):
    claim = named("PersistentVolumeClaim", "models", spec={"resources": {"requests": {"storage": "50G"}}})
    server = deployment(
        env=[{"name": "HF_HOME", "value": "/cache"}],
        resources={"limits": {"memory": "12Gi", "nvidia.com/gpu": 2}},
        volumeMounts=[{"name": "cache", "mountPath": "/cache"}],
        pod={"volumes": [{"name": "cache", **volume}]},
    )
    [result] = check_manifest(write(server, claim), model, gpu="L4")
    assert expected.items() <= pools(result).items()


def test_a_pod_gets_the_card_that_it_selects_and_never_this_machines(write, model):
    selector = {"nodeSelector": {"node.kubernetes.io/instance-type": "g6.xlarge"}}
    one_gpu, anywhere = check_manifest(write(deployment(pod=selector), deployment("other")), model)
    assert (pools(one_gpu)["missing"], pools(one_gpu)["memory"][1]) == (("does_not_fit", 0), 16 * GIB)
    assert pools(anywhere)["0"] == ("unknown", None)


def test_compose_reads_the_files_beside_it(write, model, tmp_path):
    (tmp_path / ".env").write_text(f"\ufeffMODELS='{model}'\r\nLIMIT=24gb # Of RAM.\r\n")
    (tmp_path / "server.env").write_text("MODEL_ID=/data\nNUM_SHARD=2\n")
    service = {"image": "x/text-generation-inference", "env_file": "server.env", "volumes": ["$MODELS:/data"]}
    service |= {"gpus": "all", "mem_limit": "${LIMIT}", "shm_size": "1g"}
    [result] = check_manifest(write({"services": {"chat": service}}), gpu="L4")
    assert (result.verdict, result.model) == ("fits", str(model))
    assert [(d.pool, d.available_bytes) for d in result.demands[2:]] == [
        ("limit", 24 * GIB),
        ("/dev/shm", GIB),
    ]


@pytest.mark.parametrize(
    ("flags", "status"),
    [(["--only=chat"], 0), (["--only=chat", "--strict"], 1), ([], 3), (["--strict"], 1), (["--only=x"], 2)],
)
def test_the_exit_status_is_that_of_the_worst_server(write, model, flags, status):
    file = write(deployment(), deployment("own", image="own", args=[]))
    assert main(["check", str(model), "--manifest", str(file), "--gpu", "L4", *flags]) == status


def test_one_model_cannot_stand_for_two(write, model):
    with pytest.raises(InputError, match="give --only"):
        check_manifest(write(deployment(), deployment("other", args=["org/other"])), model)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_no_secret_is_printed(write, model, capsys, form):
    variables = [{"name": "HF_TOKEN", "value": "hunter2"}]
    file = write(
        named("Secret", stringData={"key": "hunter2"}),
        deployment(args=["https://user:hunter2@host/model?key=hunter2"], env=variables),
        deployment("own", command=["./own", "--key=hunter2"]),
        deployment(
            "local",
            args=["/m", "--api-key", "hunter2", "--odd-offload=hunter2"],
            volumeMounts=[{"name": "m", "mountPath": "/m"}],
            pod={"volumes": [{"name": "m", "hostPath": {"path": str(model)}}]},
        ),
    )
    assert main(["check", "--manifest", str(file), "--gpu", "H100", *form]) == 3
    output = "".join(capsys.readouterr())
    assert "hunter2" not in output
    assert ("https://;" in output, "Deployment/local/server" in output) == (True, True)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
DOUBLING = [{"name": "A", "value": "aaaa"}] + [{"name": "A", "value": "$(A)$(A)"}] * 40


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no Kubernetes workload"),
        ("kind: [Pod]\n---\njust text\n", "holds no Kubernetes workload"),
        ("a:\n\tb: hunter2\n", "line 2: .* not tabs"),
        ("a: {{ .Values.hunter2 }}\n", "render it first"),
        ("```yaml\na: b\n```\n", "Markdown fence"),
        ("a:\xa0b\nc: d\n", "no-break space"),
        ("a: 'hunter2\n", "not valid YAML"),
        ("a: \0", "control character"),
        ("[" * 200, "nested too deeply"),
        (BOMB, "with aliases written out"),
        (json.dumps(deployment(env=DOUBLING)), "expands to over"),
        (json.dumps(deployment(args="hunter2")), r"Deployment/chat: Expected `array`.*containers\[1\].args"),
        (json.dumps(deployment(resources={"limits": {"memory": "hunter2"}})), "not a quantity"),
        ('services: {a: {command: "\'hunter2"}}', "quote that is not closed"),
        ("services: {a: {image: nginx}}", "none of the servers"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_without_quoting_it(write, content, message):
    with pytest.raises(InputError, match=message) as error:
        check_manifest(write(content))
    assert "hunter2" not in str(error.value)


def test_a_chart_may_hold_a_large_dashboard_but_not_pass_the_limit(write, model, monkeypatch):
    file = write(json.dumps([named("ConfigMap", data={"board.json": "x" * 2**21}), deployment()]))
    assert len(check_manifest(file, model)) == 1
    monkeypatch.setattr(documents, "MAX_MANIFEST_BYTES", 2**20)
    with pytest.raises(InputError, match="larger than 1 MiB"):
        check_manifest(file, model)


def test_a_runtime_that_is_not_known_is_read_as_the_stated_server(write, model):
    args = ["--model_id=org/name", "--max_model_len=4096"]
    own = predictor(model={"runtime": "elsewhere", "args": args, "resources": LIMITS})
    split = named(
        "LLMInferenceService", spec={"model": {"uri": "hf://org/name"}, "parallelism": {"tensor": 2}}
    )
    assert "give --server" in check_manifest(write(own), model, gpu="L4")[0].problem
    results = check_manifest(write(own, split), model, gpu="L4", server="vllm")
    assert [(r.verdict, r.unresolved) for r in results] == [("fits", ()), ("unknown", ("spec.parallelism",))]


def test_a_nul_in_a_manifest_is_refused_with_its_line(write):
    with pytest.raises(InputError, match=r"line \d+: a value holds a NUL"):
        check_manifest(write(deployment(args=["a\0b"])))


@pytest.mark.parametrize(
    ("server", "command"),
    [("torchserve", "torchserve --start --ts-config"), ("mms", "multi-model-server --start --mms-config")],
)
def test_a_java_frontend_is_read_from_the_command_that_starts_it(model, tmp_path, server, command):
    (file := tmp_path / "serve.properties").write_text("default_workers_per_model=4\n")
    result = check(model, command=f"{command} {file}", gpu_memory=0, host_memory="32GiB", disk_space="1TiB")
    assert (result.server, result.verdict) == (server, "tight")  # Its workers may share the weights.
    assert "workers instead of 4" in result.remedies[0]
