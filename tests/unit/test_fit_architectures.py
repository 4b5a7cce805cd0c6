"""The cache and weights of today's architectures, under the servers' own command lines."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from headroom.analysis.fit.cache import context_tokens, kv_cache, recurrent_state
from headroom.analysis.fit.estimate import estimate
from headroom.analysis.fit.plan import Machine, Span
from headroom.core.facts.models import Room
from headroom.core.launch import Plan
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.units import GIB, MIB, TIB
from headroom.core.weights import Group, Model
from headroom.servers.registry import SERVERS, read_launch, recognise
from headroom.servers.settings import Settings
from headroom.weights.local import read_model
from headroom.weights.reader import ModelReader
from headroom.weights.shape import read_configuration, shape_from_gguf
from rigs import model_files as rig

TOKENS = 65536
LAYER_BYTES = 8 * 2 * 128 * 2  # A token in one layer of the rig's default decoder.
WINDOW_TOKENS = 1024 + 2048  # vLLM keeps a step's tokens beside the window.


def shape_of(**changes):
    return read_configuration(json.dumps(rig.decoder_config(**changes)).encode()).shape


def plan_of(command, **environment):
    argv = shlex.split(command)
    return read_launch(recognise(argv, None).server, Settings(argv, environment, lambda _: "")).plan


def machine(gpu=0, gpus=1, host=TIB, free=None):
    rooms = (Room(PoolId("gpu", str(n)), int(gpu), int(free or gpu)) for n in range(gpus if gpu else 0))
    return Machine((Room(HOST_MEMORY, host, host),), tuple(rooms))


def model_of(shape, **sizes):
    return Model(
        "safetensors", {Group(role, "bfloat16"): size for role, size in sizes.items()}, 0, shape=shape
    )


def gguf_model(architecture="llama", layers=30, heads=9, kv_heads=3, hidden=576, **more):
    keys = {"block_count": layers, "embedding_length": hidden, "context_length": 131072, **more}
    keys |= {"attention.head_count": heads, "attention.head_count_kv": kv_heads}
    metadata = {f"{architecture}.{key}": value for key, value in keys.items()}
    shape = shape_from_gguf({"general.architecture": architecture, **metadata})
    return Model("gguf", {Group("linear", "packed"): 140 * MIB}, 140 * MIB, shape=shape)


CACHES = {
    "global layers with heads of their own": (
        {
            "layers": 2,
            "layer_types": ["sliding_attention", "full_attention"],
            "sliding_window": 1024,
            "num_global_key_value_heads": 2,
            "global_head_dim": 512,
        },
        WINDOW_TOKENS * LAYER_BYTES + TOKENS * 2 * 1024 * 2,
    ),
    "blocks without attention": (
        {"layers": 3, "block_configs": [{"attention": {"n_heads_in_group": n}} for n in (4, None, 32)]},
        TOKENS * LAYER_BYTES * 9 // 8,
    ),
    "latent": ({"layers": 2, "kv_lora_rank": 512, "qk_rope_head_dim": 64}, TOKENS * 2 * 576 * 2),
    "compressed, in 8 bits": (
        {"layers": 3, "head_dim": 512, "sliding_window": 1024, "compress_ratios": [0, 4, 128]},
        512 * (WINDOW_TOKENS + TOKENS // 4 + TOKENS // 128),
    ),
    "a pattern of Mamba layers": ({"layers": 4, "hybrid_override_pattern": "M-*M"}, TOKENS * LAYER_BYTES),
    "a checkpoint that asks for 8 bits": (
        {"layers": 2, "quantization_config": {"kv_cache_scheme": {"num_bits": 8}}},
        TOKENS * LAYER_BYTES,
    ),
    "an unknown kind of layer": ({"layers": 2, "layer_types": ["full_attention", "novel"]}, 0),
    "an unknown setting": ({"layers": 2, "local_attention_span": 256}, 0),
}


@pytest.mark.parametrize(("changes", "least"), CACHES.values(), ids=CACHES)
def test_the_floor_of_the_cache_goes_layer_by_layer(changes, least):
    cache = kv_cache(shape_of(**changes), Plan("vllm"), Span(TOKENS, TOKENS))
    assert cache.low == least
    assert cache.high >= max(least, 1)


def test_gguf_gives_sliding_layers_their_own_heads():
    sliding = {"sliding_window": 1024, "sliding_window_pattern": [True, False]}
    sliding |= {"key_length": 512, "key_length_swa": 256}
    model = gguf_model("gemma4", 2, 32, [16, 4], **{f"attention.{key}": n for key, n in sliding.items()})
    cache = kv_cache(model.shape, plan_of("llama-server -np 2"), Span(TOKENS, TOKENS))
    assert cache.low == 2 * (16 * 512 * (2 * 1024 + 512) + 4 * 1024 * TOKENS)


def test_tensors_correct_a_silent_configuration_through_the_child_too(tmp_path):
    config = rig.decoder_config(layers=3)
    del config["num_key_value_heads"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    keys = {f"model.layers.{n}.self_attn.k_proj.weight": ("BF16", (256 * n, 4096)) for n in (1, 2)}
    rig.write_safetensors(tmp_path / "model.safetensors", keys)
    shape, reader = read_model(tmp_path).shape, ModelReader()
    assert [cache.heads for cache in shape.layer_caches] == [0, 2, 4]
    try:
        assert reader.read(tmp_path).model.shape == shape
    finally:
        reader.close()


def test_layers_whose_shards_have_not_arrived_keep_their_cache(tmp_path):
    rig.write_decoder(tmp_path, rig.decoder_config(layers=4), shards=5, arrived=2)
    assert read_model(tmp_path, arriving=True).shape.cached_layers == 4


def test_gemma_3_takes_the_defaults_that_its_file_leaves_out():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024}
    shape = read_configuration(json.dumps({"model_type": "gemma3", "text_config": text}).encode()).shape
    assert (shape.kv_heads, shape.kv_width, shape.sliding_layers, shape.max_context) == (4, 512, 29, 131072)


def test_recurrent_state_is_kept_for_each_sequence():
    model = gguf_model(
        "mamba2", 4, 0, 0, **{"ssm.inner_size": 1024, "ssm.state_size": 128, "ssm.group_count": 1}
    )
    each = 4 * 4 * (1024 * 128 + 3 * (1024 + 2 * 128))
    assert recurrent_state(model.shape, plan_of("llama-server -np 8"), 0) == (8 * each, 8 * each)


def test_many_sequences_of_state_are_tight_in_vllm_and_fewer_are_the_remedy():
    mamba = {"mamba_num_heads": 128, "mamba_head_dim": 80, "ssm_state_size": 128}
    model = model_of(shape_of(layers=32, hybrid_override_pattern="MMM*" * 8, **mamba), linear=16 * GIB)
    result = estimate(model, plan_of("vllm serve m --max-model-len 2048"), machine(24 * GIB))
    assert result.verdict == "tight"
    assert any("--max-num-seqs" in remedy for remedy in result.remedies)


def test_yarn_may_or_may_not_stretch_the_context():
    shape = shape_of(rope_scaling={"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768})
    assert context_tokens(model_of(shape), Plan("vllm")) == (32768, 131072)


WEIGHTS = {
    "replicas divide only experts": ("-dp 4", 1 + 1 + 4 + 2 + 32 / 4),
    "the first stage has the whole embedding": ("-pp 2", 1 + (4 + 2 + 32) / 2),
    "without the vision tower": ("--language-model-only", 1 + 1 + 4 + 32),
}


@pytest.mark.parametrize(("flags", "gibibytes"), WEIGHTS.values(), ids=WEIGHTS)
def test_the_fullest_device_holds(flags, gibibytes):
    sizes = {"embedding": GIB, "head": GIB, "linear": 4 * GIB, "vision": 2 * GIB, "expert": 32 * GIB}
    model = model_of(shape_of(num_experts=8), **sizes)
    assert estimate(model, plan_of(f"vllm serve m {flags}"), machine(TIB, 4)).weights_bytes == gibibytes * GIB


def test_mxfp4_experts_are_padded():
    model = model_of(shape_of(hidden=2880, inner=2880, num_local_experts=32), expert=GIB)
    padded = estimate(replace(model, quantization="mxfp4"), Plan("vllm"), machine(TIB)).weights_bytes
    assert padded == pytest.approx(GIB * 3072 * 2944 / 2880**2)


def test_a_vision_tower_is_profiled():
    text, plan = model_of(shape_of(), linear=19 * GIB), plan_of("vllm serve m --max-model-len 1024")
    seeing = model_of(shape_of(), linear=18 * GIB, vision=GIB)
    assert [estimate(model, plan, machine(21 * GIB)).verdict for model in (text, seeing)] == ["fits", "tight"]


def test_the_room_for_the_cache_follows_the_share_and_may_be_negative():
    model = model_of(shape_of(), linear=20 * GIB)
    small, large = (
        estimate(
            model, plan_of(f"vllm serve m --gpu-memory-utilization {share}"), machine(40 * GIB)
        ).kv_room_bytes
        for share in (0.5, 0.75)
    )
    assert -2 * GIB < small < 0
    assert large - small == 10 * GIB


def test_a_share_that_is_not_free_is_tight():
    plan = plan_of("vllm serve m --gpu-memory-utilization 0.9")
    result = estimate(model_of(shape_of(), linear=GIB), plan, machine(80 * GIB, free=40 * GIB))
    assert (result.verdict, result.remedies[0][-29:]) == ("tight", "--gpu-memory-utilization 0.5.")


@pytest.mark.parametrize(
    ("flags", "verdict"), [("0.97", "tight"), ("0.97 --enforce-eager", "fits"), ("0.9", "fits")]
)
def test_a_mixture_of_experts_needs_room_outside_its_share_to_warm_up(flags, verdict):
    plan = plan_of(f"vllm serve m --gpu-memory-utilization {flags}")
    assert estimate(model_of(shape_of(num_experts=8), expert=GIB), plan, machine(80 * GIB)).verdict == verdict


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [("", "does_not_fit"), ("--nnodes 2", "fits"), ("--distributed-executor-backend ray", "fits")],
)
def test_shards_may_be_on_other_machines(flags, verdict):
    plan = plan_of(f"vllm serve m -tp 4 {flags}")
    assert estimate(model_of(shape_of(), linear=200 * GIB), plan, machine(80 * GIB, 2)).verdict == verdict


def test_chunked_attention_may_keep_every_token():
    cache = kv_cache(shape_of(layers=1, attention_chunk_size=1024), Plan("vllm"), Span(TOKENS, TOKENS))
    assert cache == (WINDOW_TOKENS * LAYER_BYTES, TOKENS * LAYER_BYTES)


def test_a_flag_that_is_not_understood_prevents_a_refusal():
    model = model_of(shape_of(), linear=40 * GIB)
    plans = plan_of("vllm serve m"), plan_of("vllm serve m --offload-group-size 2")
    assert [estimate(model, plan, machine(24 * GIB)).verdict for plan in plans] == ["does_not_fit", "tight"]


@pytest.mark.parametrize(("share", "verdict"), [(0.5, "does_not_fit"), (0.8, "tight")])
def test_sglang_needs_its_weights_within_its_share_but_not_its_context(share, verdict):
    plan = plan_of(f"sglang serve --model-path m --context-length 500000 --mem-fraction-static {share}")
    assert estimate(model_of(shape_of(), linear=14 * GIB), plan, machine(24 * GIB)).verdict == verdict


@pytest.mark.parametrize(("flags", "verdict"), [("--disable-cuda-graph", "does_not_fit"), ("", "tight")])
def test_sglangs_table_of_requests_grows_with_the_longest_context(flags, verdict):
    model = model_of(shape_of(max_position_embeddings=10 * 2**20), linear=GIB)
    result = estimate(model, plan_of(f"sglang serve m {flags}"), machine(80 * GIB))
    assert result.verdict == verdict
    assert "--context-length" in result.remedies[0]


def test_sglangs_schedulers_are_named_by_rank():
    assert recognise(["sglang::scheduler_DP1_TP3"], None).slot == "dp1-tp3"


def test_tgi_must_warm_up_with_a_whole_prefill():
    plan = plan_of("text-generation-launcher --max-batch-prefill-tokens 131072")
    result = estimate(model_of(shape_of(), linear=14 * GIB), plan, machine(24 * GIB))
    assert result.verdict == "does_not_fit"
    assert any("--max-batch-prefill-tokens" in remedy for remedy in result.remedies)


def test_llama_server_takes_the_trained_context_on_the_host_and_shortens_it_on_a_gpu():
    plan = plan_of("llama-server")
    result = estimate(gguf_model(), plan, machine(host=GIB))
    assert result.verdict == "does_not_fit"
    assert "--ctx-size" in result.remedies[0]
    assert "--cache-ram 0" in result.remedies[0]
    assert estimate(gguf_model(), plan, machine(2 * GIB)).verdict == "fits"


def test_llama_servers_prompt_cache_is_counted_and_is_the_remedy():
    result = estimate(gguf_model(), plan_of("llama-server -c 4096"), machine(host=2 * GIB))
    assert result.verdict == "tight"
    flag = result.remedies[0].removesuffix(".").partition(": ")[2]
    assert flag.startswith("--cache-ram")
    assert (
        estimate(gguf_model(), plan_of(f"llama-server -c 4096 {flag}"), machine(host=2 * GIB)).verdict
        == "fits"
    )


def test_experts_on_the_host_leave_the_gpu():
    groups = {Group("linear", "packed"): GIB, Group("expert", "packed"): 30 * GIB}
    result = estimate(replace(gguf_model(), groups=groups), plan_of("llama-server -ncmoe 20"), machine(TIB))
    assert result.weights_bytes == pytest.approx(11 * GIB)


def test_ollama_has_a_context_for_each_sequence():
    model = gguf_model()
    server = plan_of("ollama serve", OLLAMA_NUM_PARALLEL="4", OLLAMA_CONTEXT_LENGTH="8192")
    for plan in server, plan_of("ollama runner --model b --ctx-size 32768 --parallel 4"):
        assert kv_cache(model.shape, plan, context_tokens(model, plan)) == (720 * MIB, 720 * MIB)


@pytest.mark.parametrize(("gibibytes", "tokens"), [(16, 4096), (24, 32768), (48, 131072)])
def test_ollamas_default_context_goes_by_the_gpus(gibibytes, tokens):
    assert context_tokens(gguf_model(), plan_of("ollama serve"), gibibytes * GIB).high == tokens


@pytest.mark.parametrize(
    ("name", "found"), [("smol", True), ("library/smol:latest", True), ("smol:7b", False), ("../smol", False)]
)
def test_ollamas_models_are_found_through_its_manifests(tmp_path, name, found):
    manifest = tmp_path / "manifests/registry.ollama.ai/library/smol/latest"
    manifest.parent.mkdir(parents=True)
    kinds = {"template": "a" * 64, "model": "b" * 64}
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{k}", "digest": f"sha256:{d}"} for k, d in kinds.items()
    ]
    manifest.write_text(json.dumps({"layers": layers}))
    settings = Settings(
        [], {"OLLAMA_MODELS": str(tmp_path)}, lambda p: Path(p).read_text() if Path(p).exists() else ""
    )
    blob = f"{tmp_path}/blobs/sha256-{'b' * 64}"
    assert SERVERS["ollama"].locate_model(name, settings) == (blob if found else None)


def test_an_encoders_batch_counts_and_its_absence_is_said():
    shape = shape_of(model_type="bert", layers=6, hidden=384, inner=1536, heads=12, kv_heads=12)
    model = Model("safetensors", {Group("linear", "float32"): 87 * MIB}, 0, shape=shape)
    alone, batched = (
        estimate(model, plan, machine()) for plan in (Plan(), Plan(batch_size=128, context=512))
    )
    assert (
        batched.demands[0].low_bytes < 1478 * MIB < batched.demands[0].high_bytes
    )  # As measured for MiniLM.
    assert alone.assumed == ("One short input at a time; a batch takes more.",)
