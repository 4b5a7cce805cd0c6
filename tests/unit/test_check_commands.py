"""Servers' commands, shell scripts and `docker run`, as `check` reads them."""

import json
import os
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom import InputError, check
from headroom.cli import main
from headroom.core.units import GIB, MIB
from headroom.tools.check.docker import read_docker_run
from headroom.tools.check.launch import find_launch
from headroom.tools.check.shell import script_commands
from headroom.tools.check.start import Start
from rigs import model_files as rig

ROOMY = {"gpu_memory": "80GiB", "host_memory": "256GiB"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """13.5 GiB of weights, with 128 KiB of cache a token."""
    folder = tmp_path_factory.mktemp("models") / "seven"
    rig.write_decoder(folder, rig.decoder_config(max_position_embeddings=131072))
    return folder


def read(script):
    return find_launch(Start(image="any", entrypoint=["bash", "-ec", script]))


@pytest.mark.parametrize(
    "script",
    [
        "show a 'b c' \"d $A\" e\\ f '' $EMPTY \"$EMPTY\" x$TWO'y'",
        'show "$@" $1 "$0" "${3:-three}" ${A:+--set} ${EMPTY:-$A} "${EMPTY-no}"',
        "B=\"$A b\"; B+=' c'  # it's a comment\nshow $B \\\n  next 2>&1 >/dev/stdout",
        "cat <<'END' >/dev/null\nit's show\nEND\ntrue && show '{\"a\": 1}' \"\\$A \\\"\" a#b",
    ],
)
def test_words_are_those_that_bash_makes(script):
    environment, arguments = {"A": "a", "EMPTY": "", "TWO": "1 2"}, ["zero", "one 1", "two"]
    real = subprocess.run(
        ["bash", "-c", f"show() {{ printf '%s\\n' \"$@\"; }}\n{script}", *arguments],
        env={"PATH": os.environ["PATH"], **environment},
        capture_output=True,
        text=True,
        check=True,
    )
    [words] = [argv[1:] for argv, _ in script_commands(script, environment, arguments) if argv[0] == "show"]
    assert words == real.stdout.splitlines()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"$\"'\\{}()<>|&;# \n`=@:-+A1", "if ", "export ", "<<", "vllm serve "])))
def test_any_script_is_read_to_its_end(pieces):
    assert all(argv for argv, _ in script_commands("".join(pieces), {"A": "a b"}, ["sh", "x"]))


@pytest.mark.parametrize(
    "script",
    [
        "exec vllm serve m -tp 2",
        "N=2; pip install vllm; echo vllm serve other; exec env A=b tini -- vllm serve m -tp $N | tee log",
        "export N=2; sh -c 'uv run --frozen vllm serve m -tp ${N}'",
        "headroom check -- vllm serve other && headroom run --port 1 -- vllm serve m -tp ${N:-2}",
        "NUM_SHARD=2 MODEL_ID=m text-generation-launcher",
    ],
)
def test_the_server_is_found_in_a_script(script):
    found = read(script)
    assert (found.launch.model, found.launch.plan.tensor_parallel, found.unresolved) == ("m", 2, ())


@pytest.mark.parametrize(
    ("script", "unresolved"),
    [
        ("vllm serve m --api-key $KEY --port $(cat port)", ()),
        ("vllm serve m --max-model-len $LENGTH", ("$LENGTH",)),
        ("vllm serve m -tp $(nvidia-smi -L | wc -l)", ("$(...)",)),
        ("vllm serve m $MORE", ("$MORE",)),
        ("N=1; if test -e x; then N=2; fi; vllm serve m -tp $N", ("$N",)),
        ("vllm serve m --config /etc/absent.yaml", ("/etc/absent.yaml",)),
    ],
)
def test_only_what_bears_on_memory_is_unresolved(script, unresolved):
    assert read(script).unresolved == unresolved


def test_variables_that_double_are_refused():
    with pytest.raises(InputError, match="expand"):
        read("A=aaaaaaaa;" + "A=$A$A;" * 64)


def test_what_is_unresolved_never_leads_to_a_refusal(model):
    def verdict(length):
        command = ["sh", "-c", f"vllm serve {model} --max-model-len {length}"]
        return check(command=command, gpu="L4", host_memory="64GiB").verdict

    assert (verdict("4096"), verdict("131072")) == ("fits", "does_not_fit")
    assert verdict("$NO_SUCH_VARIABLE") in ("tight", "unknown")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", {"devices": 0, "shm_bytes": 64 * MIB, "memory_bytes": None}),
        ("--rm -itp 80:80 --gpus all -m16g --shm-size=2GB", {"memory_bytes": 16 * GIB, "shm_bytes": 2 * GIB}),
        ("--gpus 2 --ipc host --init", {"devices": 2, "shm_bytes": None}),
        ("--gpus '\"device=1,3\"'", {"devices": 2, "device_ids": "1,3"}),
        ("--device nvidia.com/gpu=all --name x", {"devices": None}),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=2", {"devices": 1, "device_ids": "2"}),
        ("--mount type=tmpfs,dst=/dev/shm,tmpfs-size=1g", {"shm_bytes": GIB}),
        ("-e A=b=c --env PASSED -e ABSENT", {"environment": {"A": "b=c", "PASSED": "on"}}),
    ],
)
def test_docker_run(flags, expected):
    start = read_docker_run(shlex.split(f"PASSED=on sudo podman run {flags} image:1 -m x"))
    assert (start.image, start.args) == ("image:1", ["-m", "x"])
    assert {name: getattr(start, name) for name in expected} == expected


def test_a_container_is_judged_as_its_command_is_and_against_its_limits(model):
    (model.parent / "serve.yaml").write_text("tensor-parallel-size: 2\nmax-model-len: 4096\n")
    bare = check(command=f"vllm serve {model} --config {model.parent}/serve.yaml", **ROOMY)
    image = "registry:5000/vllm/vllm-openai:v1 --model /m/seven --config /m/serve.yaml"
    inside = check(command=f"docker run --gpus 2 -m 512m -v {model.parent}:/m:ro {image}", **ROOMY)
    assert inside.demands[:3] == bare.demands
    assert [(d.pool, d.verdict) for d in inside.demands[3:]] == [
        ("limit", "does_not_fit"),
        ("/dev/shm", "tight"),
    ]
    assert "Enlarge /dev/shm: --shm-size 1g." in inside.remedies


def test_a_split_needs_the_gpus_that_it_is_given(model):
    assert check(command=f"CUDA_VISIBLE_DEVICES=0,1 vllm serve {model} -tp 2", **ROOMY).verdict == "fits"
    assert (
        check(command=f"CUDA_VISIBLE_DEVICES=0 vllm serve {model} -tp 2", **ROOMY).verdict == "does_not_fit"
    )


def test_an_unknown_command_is_not_repeated_and_can_be_named(model):
    command = ["./serve", "--key", "hunter2", "--tensor-parallel-size", "2"]
    with pytest.raises(InputError, match="give --server") as error:
        check(model, command=command, **ROOMY)
    assert "hunter2" not in str(error.value)
    assert [d.pool for d in check(model, command=command, server="vllm", **ROOMY).demands] == [
        "0",
        "1",
        "memory",
    ]


@pytest.mark.parametrize(
    ("field", "flag", "step", "options"),
    [
        ("max_context_tokens", "context", 256, {"server": "vllm", "gpu": "L4", "host_memory": "64GiB"}),
        ("max_workers", "workers", 1, {"gpu_memory": 0, "host_memory": "100GiB"}),
    ],
)
def test_the_most_that_fits_does_and_more_does_not(model, field, flag, step, options):
    most = getattr(check(model, **options), field)
    assert check(model, **options, **{flag: most}).verdict == "fits"
    assert check(model, **options, **{flag: most + step}).verdict != "fits"


def test_the_context_stops_at_the_models_own_and_is_null_if_none_fits(model):
    assert check(model, server="vllm", **ROOMY).max_context_tokens == 131072
    small = check(model, server="vllm", gpu_memory="8GiB", host_memory="64GiB")
    assert (small.max_context_tokens, small.max_sequences, small.max_workers) == (None, None, None)


@pytest.mark.parametrize(
    ("name", "gib"),
    [("t4", 14.58), ("Tesla T4", 14.58), ("NVIDIA-A100-SXM4-80GB", 79.15), ("nvidia-l4", 22.17)],
)
def test_a_card_has_less_than_its_nominal_size(model, name, gib):
    assert check(model, gpu=name).demands[0].available_bytes / GIB == pytest.approx(gib, abs=0.01)


@pytest.mark.parametrize("instance", ["g4dn.xlarge", "ml.g5.2xlarge"])
def test_each_instance_type_that_is_named_fits(model, instance):
    result = check(model, server="vllm", context="96K", instance=instance)
    assert (result.verdict, len(result.instance_types)) == ("does_not_fit", 3)
    assert result.instance_types[0].removeprefix("ml.") == "g6e.xlarge"
    for name in result.instance_types:
        [remedy] = [remedy for remedy in result.remedies if f"Use {name}" in remedy]
        ways = remedy.partition("--tensor-parallel-size ")[2].rstrip(".") or 1
        assert name.startswith("ml.") == instance.startswith("ml.")
        assert (
            check(model, server="vllm", context="64K", instance=name, tensor_parallel=ways).verdict == "fits"
        )


def test_a_type_without_a_gpu_leads_to_its_own_generation(model):
    assert set(check(model, instance="c6g.large").instance_types) == {
        "c6g.2xlarge",
        "m6g.xlarge",
        "r6g.large",
    }


def test_a_mistyped_type_is_answered_with_near_ones(model):
    with pytest.raises(InputError, match=r"nearest names are .*g5\.xlarge"):
        check(model, instance="g5.xlarg")


def test_a_pool_holds_as_many_sequences_as_its_room_allows(model):
    result = check(command=f"vllm serve {model} --max-model-len 32768", **ROOMY)
    assert result.max_sequences == result.kv_room_bytes // (4 * GIB) > 10


def test_a_flag_that_is_not_understood_is_named_and_refuses_nothing(model, capsys):
    words = ["check", "--gpu=T4", "--host-memory=64GiB", "--", "vllm", "serve", str(model)]
    assert (main(words), main([*words, "--new-offload=hunter2"])) == (1, 0)
    output = capsys.readouterr().out
    assert output.endswith("may bear on memory:\n  - --new-offload\n")
    assert "hunter2" not in output


def test_a_model_is_found_by_its_name_in_a_servers_own_store(tmp_path):
    digest = "0" * 64
    size = rig.write_gguf_with_vocabulary(tmp_path / f"models/blobs/sha256-{digest}", 100)
    manifest = tmp_path / "models/manifests/registry.ollama.ai/library/small/latest"
    manifest.parent.mkdir(parents=True)
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"}
    manifest.write_text(json.dumps({"layers": [layer]}))
    for command in (
        f"OLLAMA_MODELS={tmp_path}/models ollama serve",
        f"docker run -v {tmp_path}:/root/.ollama ollama/ollama",
    ):
        result = check("small", command=command, gpu_memory=0, host_memory="64GiB")
        assert (result.model, result.weights_bytes) == ("small", size)
