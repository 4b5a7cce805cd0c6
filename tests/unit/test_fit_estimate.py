import re
from dataclasses import replace

import pytest

from headroom import check
from headroom.analysis.fit.estimate import estimate
from headroom.analysis.fit.plan import Machine
from headroom.core.facts.models import Room, Write
from headroom.core.launch import Plan
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.units import GIB, MIB, TIB
from headroom.core.weights import Group, Model
from headroom.weights.local import read_model
from rigs import model_files as rig

PARAMETERS, EMBEDDINGS = 7_241_728_000, 2 * 32000 * 4096  # Of the rig's default decoder.
KV_BYTES_PER_TOKEN = 2 * 32 * 8 * 128 * 2


@pytest.fixture
def decoder(tmp_path):
    def make(**changes):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        rig.write_decoder(folder, rig.decoder_config(**changes))
        return read_model(folder)

    return make


def machine(gpu=0, gpus=1, host=TIB):
    devices = tuple(Room(PoolId("gpu", str(n)), int(gpu), int(gpu)) for n in range(gpus if gpu else 0))
    return Machine((Room(HOST_MEMORY, host, host),), devices)


WEIGHTS = {
    "as stored": ("bfloat16", Plan(), 2 * PARAMETERS),
    "float32 as stored": ("float32", Plan(), 4 * PARAMETERS),
    "vLLM halves float32": ("float32", Plan("vllm"), 2 * PARAMETERS),
    "unless told": ("bfloat16", Plan("vllm", dtype="float32"), 4 * PARAMETERS),
    "int8 spares embeddings": ("float32", Plan("tgi", quantize="int8"), PARAMETERS + EMBEDDINGS),
    "nf4": ("bfloat16", Plan(quantize="nf4"), 0.516 * (PARAMETERS - EMBEDDINGS) + 2 * EMBEDDINGS),
    "split": ("bfloat16", Plan("vllm", tensor_parallel=4), PARAMETERS / 2),
    "key heads repeat": (
        "bfloat16",
        Plan("vllm", tensor_parallel=16),
        (PARAMETERS + 32 * 2 * 1024 * 4096) / 8,
    ),
}


@pytest.mark.parametrize(("stored", "plan", "expected"), WEIGHTS.values(), ids=WEIGHTS)
def test_weights_are_sized_as_the_server_loads_them(decoder, stored, plan, expected):
    result = estimate(decoder(torch_dtype=stored), plan, machine(80 * GIB, gpus=16))
    assert result.weights_bytes == pytest.approx(expected, rel=0.001)


def test_a_quantized_checkpoint_is_not_quantized_again(decoder):
    model = decoder(quantization_config={"quant_method": "awq"})
    result = estimate(model, Plan("tgi", quantize="nf4"), machine(8 * GIB))
    assert result.weights_bytes == model.stored_bytes
    assert not any("Quantize" in remedy for remedy in result.remedies)


@pytest.mark.parametrize(("ways", "share"), [(1, 1), (4, 4), (16, 8)])
def test_the_kv_cache_goes_by_key_value_heads(decoder, ways, share):
    model, plan = decoder(), Plan("vllm", tensor_parallel=ways)
    short, long = (
        estimate(model, replace(plan, context=n), machine(TIB, 16)).demands[0] for n in (1000, 3000)
    )
    assert long.low_bytes - short.low_bytes == 2000 * KV_BYTES_PER_TOKEN // share


def test_vllm_needs_room_for_the_longest_context_and_tgi_does_not(decoder):
    model = decoder(max_position_embeddings=131072)
    assert estimate(model, Plan("vllm"), machine(24 * GIB)).verdict == "does_not_fit"
    assert estimate(model, Plan("tgi"), machine(24 * GIB)).verdict == "fits"


def test_every_remedy_fits_when_followed(decoder):
    model, plan = decoder(), Plan("vllm", fraction=0.7)
    remedies = "\n".join(estimate(model, plan, machine(24 * GIB)).remedies)
    for pattern, setting, parse in (
        (r"--max-model-len (\d+)", "context", int),
        (r"--gpu-memory-utilization ([\d.]+\d)", "fraction", float),
        (r"--quantization (fp8)", "quantize", str),
        (r"--tensor-parallel-size (\d+)", "tensor_parallel", int),
    ):
        changed = replace(plan, **{setting: parse(re.search(pattern, remedies)[1])})
        assert estimate(model, changed, machine(24 * GIB, changed.shards)).verdict in ("fits", "tight")
    longest = int(re.search(r"--max-model-len (\d+)", remedies)[1])
    assert estimate(model, replace(plan, context=longest + 256), machine(24 * GIB)).verdict == "tight"


def test_a_quantization_that_is_not_enough_is_not_offered(decoder):
    remedies = "\n".join(estimate(decoder(), Plan("tgi"), machine(7 * GIB)).remedies)
    assert "bitsandbytes-nf4" in remedies
    assert "eetq" not in remedies


def test_only_counts_that_divide_the_heads_are_offered(decoder):
    result = estimate(decoder(layers=80), Plan("tgi"), machine(15 * GIB))
    assert re.findall(r"--num-shard (\d+)", "\n".join(result.remedies)) == ["4"]


def test_more_shards_than_gpus_do_not_fit(decoder):
    result = estimate(decoder(), Plan("vllm", tensor_parallel=2), machine(80 * GIB))
    assert result.verdict == "does_not_fit"
    assert result.remedies == ("Run it on 1 GPU: --tensor-parallel-size 1.",)


def test_with_too_few_gpus_it_offers_a_shorter_context_or_the_gpus_that_were_asked_for(decoder):
    model, one_gpu = decoder(max_position_embeddings=131072), machine(24 * GIB)
    fewer, asked = estimate(model, Plan("vllm", tensor_parallel=2), one_gpu).remedies
    assert fewer.startswith("Run it on 1 GPU: --tensor-parallel-size 1; and shorten the context")
    assert estimate(model, Plan("vllm", context=int(fewer.split()[-1][:-1])), one_gpu).verdict == "fits"
    assert asked == "Run it on 2 GPUs of 24.0 GiB."


def test_with_too_few_gpus_for_a_pipeline_it_offers_to_do_without(decoder):
    assert estimate(decoder(), Plan("vllm", pipeline_parallel=2), machine(80 * GIB)).remedies == (
        "Run it on 1 GPU, with no pipeline parallelism.",
        "Run it on 2 GPUs of 80.0 GiB.",
    )


def test_workers_multiply_host_memory(decoder):
    result = estimate(decoder(), Plan("gunicorn", dtype="bfloat16", workers=4), machine(host=32 * GIB))
    assert result.demands[0].low_bytes > 4 * 2 * PARAMETERS
    assert result.verdict == "tight"  # They may share the file's pages.
    assert result.remedies[0] == "Run 2 workers instead of 4: --workers 2."


def test_mapped_files_raise_the_peak_but_cannot_cause_a_failure(decoder):
    result = estimate(decoder(torch_dtype="float32"), Plan(dtype="bfloat16"), machine(host=20 * GIB))
    assert result.demands[0].low_bytes > 40 * GIB
    assert result.verdict == "tight"


def test_what_cannot_be_estimated_is_unknown(decoder):
    model = decoder()
    assert estimate(model, Plan("vllm"), machine()).verdict == "unknown"
    shapeless = replace(model, shape=None)
    result = estimate(shapeless, Plan("vllm"), machine(80 * GIB))
    assert (result.verdict, result.demands[0].high_bytes) == ("unknown", None)
    assert estimate(shapeless, Plan("vllm"), machine(8 * GIB)).verdict == "does_not_fit"


def test_ollama_spills_and_llama_cpp_is_told_how_many_layers(decoder):
    model = decoder()
    assert estimate(model, Plan("ollama"), machine(8 * GIB)).verdict == "tight"
    assert "--n-gpu-layers 17." in estimate(model, Plan("llama.cpp"), machine(8 * GIB)).remedies[0]


@pytest.mark.parametrize(("spare", "offered"), [(90, False), (100, True)])
def test_writes_to_one_volume_add_up_and_only_a_volume_with_room_is_offered(decoder, spare, offered):
    root, other = (
        Room(PoolId("volume", "/"), GIB, 150 * MIB),
        Room(PoolId("volume", "/big"), GIB, spare * MIB),
    )
    writes = [Write("download", "/a", 100 * MIB, root), Write("copy", "/b", 100 * MIB, root)]
    result = estimate(decoder(), Plan(), replace(machine(), volumes=(root, other)), writes)
    assert (result.verdict, result.demands[-1].shortfall) == ("does_not_fit", 50 * MIB)
    assert any("/big has room" in remedy for remedy in result.remedies) == offered


def test_what_ollama_spills_must_fit_the_host(decoder):
    verdicts = [estimate(decoder(), Plan("ollama"), machine(4 * GIB, host=n * GIB)).verdict for n in (8, 12)]
    assert verdicts == ["does_not_fit", "tight"]


def test_no_more_is_offloaded_than_there_is(decoder):
    plan = Plan("vllm", offloaded_bytes=100 * GIB)
    assert estimate(decoder(), plan, machine(24 * GIB, host=32 * GIB)).verdict == "fits"


@pytest.mark.parametrize("last", ["head", "linear"], ids=["untied", "tied"])
def test_llama_cpp_keeps_an_untied_embedding_on_the_host(last):
    model = Model("gguf", {Group("embedding", "packed"): GIB, Group(last, "packed"): GIB}, 2 * GIB)
    on_gpu = estimate(model, Plan("llama.cpp"), machine(8 * GIB)).weights_bytes
    assert on_gpu == (GIB if last == "head" else 2 * GIB)


@pytest.mark.parametrize(("server", "form"), [("vllm", "in 16 bits"), ("triton", "in 16 to 32 bits")])
def test_the_basis_names_every_width_in_the_range(decoder, server, form):
    assert form in estimate(decoder(), Plan(server), machine(TIB)).demands[0].basis


def test_layers_that_share_a_cache_have_none_of_their_own(decoder):
    assert decoder(num_kv_shared_layers=12).shape.cached_layers == 20


def test_nulls_in_a_text_config_do_not_hide_the_outer_settings(decoder):
    assert decoder(text_config={"torch_dtype": None}).dtype == "bfloat16"


@pytest.mark.parametrize("stated", [32768, 131072])
def test_yarn_stretches_the_original_context(decoder, stated):
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert decoder(max_position_embeddings=stated, rope_scaling=yarn).shape.max_context == 131072


def test_experts_are_noticed(decoder):
    assert [decoder(layers=1, num_local_experts=n).shape.has_experts for n in (1, 2)] == [False, True]


def test_tgis_shorter_context_names_the_flag_that_must_stay_below_it(decoder):
    result = estimate(decoder(), Plan("tgi", context=32000), machine(17 * GIB))
    assert result.remedies[0].endswith(", with any --max-input-tokens below that.")


def weights_of(size, storage="float32", format="safetensors"):
    return Model(format, {Group("linear", storage): size}, size)


@pytest.mark.parametrize("format", ["safetensors", "pytorch", "gguf"])
def test_workers_that_may_map_one_file_are_refused_only_if_one_copy_is_too_much(format):
    # Two workers of BERT large under Multi Model Server were measured at this PSS.
    model, plan = weights_of(1278 * MIB, format=format), Plan("mms", workers=2)
    assert estimate(model, plan, machine(host=1876 * MIB)).verdict == "tight"
    assert estimate(model, plan, machine(host=1800 * MIB)).verdict == "does_not_fit"


def test_workers_that_convert_the_weights_or_put_them_on_a_gpu_share_nothing():
    converting = Plan("mms", workers=4, dtype="bfloat16")
    assert estimate(weights_of(4 * GIB), converting, machine(host=7 * GIB)).verdict == "does_not_fit"
    on_gpu = estimate(weights_of(4 * GIB, "bfloat16"), Plan("mms", workers=4), machine(gpu=15 * GIB))
    assert on_gpu.verdict == "does_not_fit"


@pytest.mark.parametrize(("size", "workers", "host", "advised"), [(87, 4, 900, 2), (1278, 8, 2600, 1)])
def test_the_workers_that_are_advised_need_not_share(size, workers, host, advised):
    result = estimate(weights_of(size * MIB), Plan("mms", workers=workers), machine(host=host * MIB))
    assert result.verdict == "does_not_fit"
    assert result.remedies[0].startswith(f"Run {advised} worker")


def test_the_most_that_fits_relies_on_no_sharing_and_on_room_for_a_cache(tmp_path):
    rig.write_decoder(tmp_path, rig.decoder_config())
    assert check(tmp_path, server="gunicorn", workers=4, gpu_memory=0, host_memory=20 * GIB).max_workers == 1
    on_t4 = check(tmp_path, server="vllm", context=2000, gpu="T4", host_memory=64 * GIB)
    assert on_t4.kv_room_bytes < 0
    assert on_t4.max_context_tokens is None
