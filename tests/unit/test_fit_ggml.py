"""What llama-server and Ollama load beside a model, how they name one, and their falling back to the CPU."""

from dataclasses import replace

import pytest

from headroom import check
from headroom.analysis.fit.tracker import FitAnalysis
from headroom.config.model import ModelConfig
from headroom.core.facts.models import Load, LoadProcess
from headroom.core.pods import PodContainer
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import GIB, MIB
from headroom.core.weights import Group, Model, Shape
from headroom.core.workers import Worker
from headroom.servers.registry import read_launch, recognise
from headroom.servers.settings import Settings
from headroom.weights.reader import ModelReader
from rigs import model_files
from rigs.cpu_servers import OLLAMA_MODEL, write_ollama_store
from rigs.runnable_gguf import TOY, write_runnable

GPU = PoolId("gpu", "0")
EIGHT_GIB = Model(
    "gguf",
    {Group("linear", "packed"): 8 * GIB},
    8 * GIB,
    shape=Shape(32, 4096, 32, 8, 256, 14336, 32000, 131072, cached_layers=32),
)


def on_cpu(command, model=None, **options):
    return check(model, command=command.split(), gpu_memory=0, **{"host_memory": "1TiB"} | options)


def write_weights(path, mib):
    return model_files.write_sparse(path, *model_files.gguf_header({}, {"up.weight": (mib * MIB // 34, 32)}))


def launch_of(command):
    words = command.split()
    variables = dict(word.split("=") for word in words if "=" in word)
    argv = [word for word in words if "=" not in word]
    return read_launch(recognise(argv, None).server, Settings(argv, variables, lambda path: ""))


def test_a_draft_adds_its_weights_and_its_cache_and_a_projector_its_weights(tmp_path):
    model, projector = write_runnable(tmp_path / "m.gguf", TOY), write_weights(tmp_path / "mmproj.gguf", 600)
    alone, drafted, seeing = (
        on_cpu(f"llama-server -m {model} -c 65536 {flag}").demands[0].required_bytes
        for flag in ("", f"-md {model}", f"--mmproj {projector}")
    )
    assert (drafted - alone, seeing - alone) == pytest.approx((513 * MIB, 600 * MIB), rel=0.01)


HUB_FILES = {"m-Q2_K.gguf": 20, "m-Q4_K_M.gguf": 40, "mmproj-F16.gguf": 1, "mmproj-F32.gguf": 2}
HUB_FILES |= {f"Q8_0/m-Q8_0-0000{n}-of-00002.gguf": 45 for n in (1, 2)}


@pytest.mark.parametrize(
    ("flags", "mib"),
    [("", 41), (":q2_k", 21), (":Q8_0", 91), (" --no-mmproj", 40), (" -hff m-Q2_K.gguf", 21)],
)
def test_hf_chooses_a_quantization_in_check_and_in_the_daemon(tmp_path, flags, mib):
    cached = tmp_path / "models--org--m-GGUF"
    for name, size in HUB_FILES.items():
        write_weights(cached / "snapshots/abc" / name, size)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("abc")
    command = f"LLAMA_CACHE={tmp_path} llama-server -c 512 -hf org/m-GGUF{flags}"
    assert on_cpu(command).weights_bytes == pytest.approx(mib * MIB, rel=0.001)
    reader = ModelReader()
    try:
        model = reader.read(cached, "gguf", "main", launch_of(command).variant).model
    finally:
        reader.close()
    assert model.stored_bytes == pytest.approx(mib * MIB, rel=0.001)


def test_the_context_that_is_advised_is_no_longer_than_the_slots_can_use(tmp_path):
    model = write_runnable(tmp_path / "m.gguf", replace(TOY, trained_tokens=8192))
    assert (
        "--ctx-size 16384;"
        in on_cpu(f"llama-server -m {model} -c 4000000 -np 2", host_memory="8GiB").remedies[0]
    )


def test_the_longest_context_leaves_room_for_a_step(tmp_path):
    command = f"llama-server -m {write_runnable(tmp_path / 'm.gguf', TOY)}"
    longest = on_cpu(command, host_memory="300MiB").max_context_tokens
    assert on_cpu(f"{command} -cram 0 -c {longest}", host_memory="300MiB").verdict == "fits"


def test_naming_the_server_is_the_same_as_giving_its_command(tmp_path):
    model = write_weights(tmp_path / "m.gguf", 9000)
    machine = {"gpu_memory": "8GiB", "host_memory": "64GiB"}
    named = check(model, server="llama.cpp", **machine)
    assert named.demands == check(model, command=["llama-server"], **machine).demands
    assert named.verdict != "does_not_fit"


def test_checkpoints_of_sliding_windows_count_and_the_remedy_turns_them_off(tmp_path):
    model = write_runnable(tmp_path / "m.gguf", replace(TOY, architecture="gemma3", window=1024))
    command = f"llama-server -m {model} -c 8192"
    result = on_cpu(command, host_memory="512MiB")
    assert "checkpoints up to 1.00 GiB" in result.demands[0].basis
    flags = result.remedies[0].removesuffix(".").partition(": ")[2]
    assert flags == "--cache-ram 0 --ctx-checkpoints 0"
    assert on_cpu(f"{command} {flags}", host_memory="512MiB").verdict == "fits"


@pytest.mark.parametrize(("flash", "cache"), [("1", "136 MiB"), ("0", "256 MiB"), ("", "136 MiB to 256 MiB")])
def test_ollama_quantizes_its_cache_only_with_flash_attention(tmp_path, flash, cache):
    store = write_ollama_store(tmp_path, TOY)
    variables = f"OLLAMA_MODELS={store} OLLAMA_CONTEXT_LENGTH=32768 OLLAMA_KV_CACHE_TYPE=q8_0"
    result = on_cpu(f"{variables} OLLAMA_FLASH_ATTENTION={flash} ollama serve", OLLAMA_MODEL)
    assert f"KV cache {cache} for" in result.demands[0].basis


def test_an_ollama_runner_that_is_told_nothing_has_its_servers_settings():
    plan = launch_of(
        "OLLAMA_NUM_PARALLEL=4 OLLAMA_CONTEXT_LENGTH=8192 ollama runner --model /b --port 1"
    ).plan
    assert (plan.sequences, plan.context) == (4, 8192)


def fallbacks(command, on_gpu=0, rss=8, capacity=24, visible=None, container=None, growth=0, attributed=True):
    """The warnings after a minute, for a model of 8 GiB. Sizes are in GiB."""
    launch, analysis, held = launch_of(command), FitAnalysis(ModelConfig()), int(on_gpu * GIB)
    pools = {HOST_MEMORY: Pool(HOST_MEMORY, 99 * GIB, 0, 99 * GIB)}
    if capacity:
        pools[GPU] = Pool(GPU, capacity * GIB, held, capacity * GIB - held, device_numbers=(0,))
    load = Load("w", launch, {1: LoadProcess(0, True)}, "/m.gguf", EIGHT_GIB, visible_gpus=visible)
    for second in range(60):
        worker = Worker("w", launch.plan.server, 1, int((rss + growth * second) * GIB), container=container)
        shares, health = {GPU: {"w": held} if attributed else {}}, {"models": SourceHealth(None, 0)}
        snapshot = Snapshot(second, pools, workers=(worker,), shares=shares, sources=health, facts=(load,))
        findings = analysis.update(snapshot)[1]
    return [finding for finding in findings if finding.alert.name == "HeadroomModelRunningOnCpu"]


RUNNER = "ollama runner --model /m.gguf"
SILENT = {
    "all on the GPU": (RUNNER, {"on_gpu": 9}),
    "all on the GPU, which names no process": (RUNNER, {"on_gpu": 9, "attributed": False}),
    "no GPU": (RUNNER, {"capacity": 0}),
    "only a processor's own graphics": ("llama-server", {"capacity": 1}),
    "GPUs hidden from CUDA": (RUNNER, {"visible": ""}),
    "GPUs hidden from ROCm": (f"HIP_VISIBLE_DEVICES=-1 {RUNNER}", {}),
    "Ollama's CPU library": (f"OLLAMA_LLM_LIBRARY=cpu_avx2 {RUNNER}", {}),
    "no layers": ("llama-server -ngl 0", {}),
    "no device": ("llama-server --device none", {}),
    "some layers": ("llama-server -ngl 16", {"on_gpu": 4}),
    "tensors moved": ("llama-server -ngl 99 -ot exps", {"on_gpu": 2}),
    "a pod with no GPU": (RUNNER, {"container": PodContainer("ns", "pod", "server")}),
    "still loading": ("llama-server", {"rss": 1, "growth": 0.1}),
    "asleep": ("llama-server", {"rss": 0.1}),
    "another server": ("uvicorn app:app", {}),
}


@pytest.mark.parametrize(("command", "state"), SILENT.values(), ids=SILENT)
def test_no_warning_of_the_cpu(command, state):
    assert fallbacks(command, **state) == []


def test_a_model_on_the_cpu_beside_an_empty_gpu_needs_a_restart():
    [finding] = fallbacks("llama-server -ngl 99")
    assert "at least 8.00 GiB" in finding.description
    assert "restart" in finding.remedies[0]


def test_a_model_that_its_cache_pushed_off_the_gpu_needs_a_shorter_context():
    [finding] = fallbacks(f"OLLAMA_CONTEXT_LENGTH=65536 {RUNNER}", on_gpu=6, capacity=12)
    assert "OLLAMA_CONTEXT_LENGTH" in finding.remedies[0]


def test_a_full_context_without_flash_attention_is_within_the_range(tmp_path):
    [host] = on_cpu(
        f"llama-server -m {write_runnable(tmp_path / 'm.gguf', TOY)} -c 8192 -fa off -cram 0"
    ).demands
    assert host.low_bytes < 93 * MIB < 350 * MIB < host.high_bytes  # As measured, first and last.
