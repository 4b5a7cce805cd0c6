"""What a server's release decides, how it is found, and the drafts and adapters that it loads."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom import InputError, check, check_manifest
from headroom.core.releases import ANY_RELEASE, Releases, releases_named
from headroom.core.units import GIB, MIB
from headroom.servers.registry import read_launch
from headroom.servers.settings import Settings
from rigs import model_files as rig

HYBRID = {
    "model_type": "qwen3_5",
    "full_attention_interval": 4,
    "linear_num_value_heads": 96,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 256,
    "mamba_ssm_dtype": "float32",
}  # A block of state takes 97 MiB.


@pytest.fixture
def write(tmp_path):
    """By default 13.5 GiB of weights, with 128 KiB of cache a token."""

    def write(name="model", **changes):
        rig.write_decoder(tmp_path / name, rig.decoder_config(**changes))
        return tmp_path / name

    return write


def judge(model, command, **flags):
    flags = {"gpu_memory": "80GiB", "host_memory": "1TiB", "disk_space": "1TiB", **flags}
    return check(model, command=f"PATH=/nowhere {command}" if "docker" not in command else command, **flags)


def verdicts(model, command, releases, **flags):
    return {release: judge(model, command, server_release=release, **flags).verdict for release in releases}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.11.2", Releases((0, 11, 2), (0, 11, 3))),
        (" v0.11.2-cu129\r\n", Releases((0, 11, 2), (0, 11, 3))),
        ("0.6.4.post1", Releases((0, 6, 4), (0, 6, 5))),
        ("0.9.0.1+cpu", Releases((0, 9, 0), (0, 9, 1))),
        ("3.2", Releases((3, 2, 0), (3, 3, 0))),
        *((text, None) for text in ("latest", "", "0.1.dev19754+g3a09", "0.15.2rc1", "nightly-1.2", "3")),
    ],
)
def test_a_version_or_a_tag_names_releases(text, expected):
    assert releases_named(text) == expected


@given(st.text("0123456789.v-post", max_size=12), st.tuples(*[st.integers(0, 30)] * 3))
def test_narrowing_never_leaves_no_release(text, since):
    named = releases_named(text) or ANY_RELEASE
    narrowed = named.narrowed(Releases(since))
    assert named.since <= narrowed.since < narrowed.before <= named.before


def test_a_release_that_is_no_number_is_refused(write):
    with pytest.raises(InputError, match=r"like 0\.11\.2"):
        judge(write(), "vllm serve m", server_release="latest")


@pytest.mark.parametrize(
    ("command", "release"),
    [
        ("/env/bin/python3 /env/bin/vllm serve m", "0.11.2"),
        ("/env/bin/python -m vllm.entrypoints.openai.api_server", "0.11.2"),
        ("vllm serve m", "0.11.2"),
        ("/usr/local/bin/vllm serve m", "0.20.0"),
        ("/elsewhere/bin/vllm serve m", ""),
        ("/twice/bin/vllm serve m", ""),
    ],
)
def test_the_release_is_read_beside_the_program(command, release):
    installed = {
        "/env/lib/python3.12/site-packages": "0.11.2",
        "/usr/local/lib/python3.10/dist-packages": "0.20.0",
        "/twice/lib/python3.10/site-packages": "0.9.0",
        "/twice/lib/python3.11/site-packages": "0.9.1",
    }
    files = {f"{at}/vllm/_version.py": f"__version__ = version = '{n}'\n" for at, n in installed.items()}
    files["/env/bin/vllm"] = "#!/env/bin/python3"
    settings = Settings(
        command.split(), {"PATH": "/usr/local/bin:/env/bin"}, lambda path: files.get(path, "")
    )
    assert read_launch("vllm", settings).plan.releases == (releases_named(release) or ANY_RELEASE)


@pytest.mark.parametrize(
    ("command", "family", "said"),
    [
        ("docker run --gpus all vllm/vllm-openai:v0.11.2 m", "llama", "release 0.11.2."),
        (
            "docker run --gpus all ghcr.io/huggingface/text-generation-inference:3.2.1",
            "llama",
            "release 3.2.1.",
        ),
        ("docker run --gpus all vllm/vllm-openai:latest m", "llama", "any release;"),
        ("docker run --gpus all ours/vllm-openai:0.1.0 m", "llama", "any release;"),
        ("vllm serve m --language-model-only", "llama", "any release from 0.17.0;"),
        ("vllm serve m --swap-space 4", "gpt_oss", "any release from 0.10.1 and before 0.18.0;"),
    ],
)
def test_the_image_the_flags_and_the_family_narrow_the_release(write, command, family, said):
    assert judge(write(model_type=family), command).assumed[0].startswith(f"The server is {said}")


@pytest.mark.parametrize(("release", "share"), [(None, 1), ("0.19", 0.9), ("0.20", 0.92), ("0.34", 1)])
def test_the_default_share_is_the_same_by_flag_and_by_command(write, release, share):
    model, flags = write(), {"gpu_memory": "80GiB", "host_memory": "1TiB", "server_release": release}
    by_flag, by_command = check(model, server="vllm", **flags), judge(model, "vllm serve m", **flags)
    assert by_flag.demands[:2] == by_command.demands[:2]
    assert by_flag.kv_room_bytes == by_command.kv_room_bytes
    assert by_flag.demands[0].available_bytes == int(80 * GIB * share)


@pytest.mark.parametrize("share", ["", "--gpu-memory-utilization 0.9"])
def test_only_some_releases_need_their_share_free(write, share):
    model, command = write(), f"vllm serve m {share}"
    expected = {None: "tight", "0.8.5": "fits", "0.10.0": "tight", "0.19.0": "does_not_fit", "0.36": "tight"}
    assert verdicts(model, command, expected, gpu_free="60GiB") == expected
    flags = {"gpu_free": "60GiB", "server_release": "0.19.0"}
    assert (
        "Ask for less of the GPU: --gpu-memory-utilization 0.75." in judge(model, command, **flags).remedies
    )
    assert judge(model, "vllm serve m --gpu-memory-utilization 0.75", **flags).verdict == "fits"


def test_only_some_releases_need_a_block_of_state_for_each_sequence(write):
    model, command = write(**HYBRID), "vllm serve m --gpu-memory-utilization 0.9"
    expected = {None: "tight", "0.18.0": "fits", "0.20.0": "does_not_fit"}
    assert verdicts(model, command, expected, gpu_memory="96GiB") == expected
    for flag in ("--enforce-eager", "-cc.cudagraph_mode=PIECEWISE", "--mamba-ssm-cache-dtype float16"):
        assert judge(model, f"{command} {flag}", server_release="0.20", gpu_memory="96GiB").verdict == "tight"
    # At this size it may be an A100, which runs a quarter as many sequences.
    assert judge(model, command, server_release="0.20").verdict == "tight"


def test_only_some_releases_free_the_tokens_outside_a_chunk(write):
    model = write(model_type="llama4", attention_chunk_size=8192, max_position_embeddings=2**20)
    expected = {None: "tight", "0.9.0": "does_not_fit", "0.13.0": "does_not_fit", "0.14.0": "fits"}
    assert verdicts(model, "vllm serve m", expected) == expected
    allowed = "VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE=1 vllm serve m"
    assert judge(model, allowed, server_release="0.13.0").verdict == "fits"


def test_only_some_releases_free_the_tokens_outside_a_window(write):
    model = write(sliding_window=1024, sliding_window_pattern=4, max_position_embeddings=2**20)
    expected = {None: "tight", "0.8.5": "does_not_fit", "0.9.1": "fits"}
    assert verdicts(model, "vllm serve m", expected) == expected


def test_a_sampler_that_sorts_leaves_less_room(write):
    model, command = write(vocabulary=151936), "vllm serve m --gpu-memory-utilization 0.9"
    old, new = (judge(model, command, server_release=each).kv_room_bytes for each in ("0.16", "0.17"))
    assert 3.5 * GIB < new - old < 4.5 * GIB


def test_compressed_attention_pools_the_tokens_of_a_step(write):
    model = write(model_type="deepseek_v4", head_dim=512, sliding_window=128, compress_ratios=[4, 128] * 16)
    commands = (f"vllm serve m --max-model-len 32K --max-num-batched-tokens {n}" for n in (2048, 4096))
    small, large = (judge(model, command).demands[0].low_bytes for command in commands)
    assert large - small >= 2048 * 16 * (2048 + 1024) * 4


def test_tgi_stored_gemma_3s_attention_scores_until_3_3(write):
    model = write(model_type="gemma3")
    command = "text-generation-launcher --max-input-tokens 20000 --max-batch-prefill-tokens 20000"
    expected = {None: "tight", "3.2.1": "does_not_fit", "3.3.0": "fits"}
    assert verdicts(model, command, expected) == expected
    assert judge(write("other"), command, server_release="3.2.1").verdict == "fits"


@pytest.mark.parametrize(("release", "flag"), [("2.4.1", ""), ("3.3.0", "--enable-prefill-logprobs")])
def test_tgi_may_warm_up_with_logits_for_every_token(write, release, flag):
    model, command = write(vocabulary=262144), "text-generation-launcher --max-batch-prefill-tokens 32768"
    assert (
        judge(model, f"{command} {flag}", server_release=release, gpu_memory="36GiB").verdict
        == "does_not_fit"
    )
    assert judge(model, command, server_release="3.3.0", gpu_memory="36GiB").verdict == "fits"


def test_tgis_wiggle_room_sets_what_it_holds_back(write):
    model = write()
    usual, more = (judge(model, f"{w} text-generation-launcher") for w in ("", "TGI_WIGGLE_ROOM=0.95"))
    assert more.kv_room_bytes - usual.kv_room_bytes == pytest.approx(4 * GIB, abs=MIB)


@pytest.mark.parametrize(
    "command",
    [
        """vllm serve m --speculative-config '{"model": "DRAFT"}'""",
        "vllm serve m --speculative-model DRAFT",
        "sglang serve m --speculative-algorithm EAGLE3 --speculative-draft-model DRAFT",
    ],
)
def test_a_draft_model_counts_or_else_is_named(write, tmp_path, command):
    model, draft = write(), write("draft", layers=16)
    alone = judge(model, " ".join(command.split()[:3]), gpu_memory="18GiB")
    both = judge(model, command.replace("DRAFT", str(draft)), gpu_memory="18GiB")
    assert alone.verdict != "does_not_fit"
    assert (both.verdict, both.unknown_flags) == ("does_not_fit", ())
    assert both.weights_bytes - alone.weights_bytes == pytest.approx(check(draft).weights_bytes, rel=0.01)
    unread = judge(model, command.replace("DRAFT", str(tmp_path / "absent")), gpu_memory="18GiB")
    assert (unread.weights_bytes, len(unread.unknown_flags)) == (alone.weights_bytes, 1)


@pytest.mark.parametrize(
    ("command", "flags", "ranks"),
    [
        ("vllm serve m", "--enable-lora --max-loras 2 --max-lora-rank 32", 64),
        ("sglang serve m", "--lora-paths a=/a --max-lora-rank 16", 128),
        ("sglang serve m", "--enable-lora --max-loras-per-batch 2", 128),
        ("text-generation-launcher", "--lora-adapters org/a,org/b,org/c", 192),
    ],
)
def test_adapters_take_room_from_the_cache(write, command, flags, ranks):
    model = write()
    without, with_them = judge(model, command), judge(model, f"{command} {flags}")
    # Two factors in 16 bits, of each of a layer's seven matrices.
    exact = 2 * ranks * 32 * (2 * 8192 + 2 * 5120 + 3 * (4096 + 14336))
    assert without.kv_room_bytes - with_them.kv_room_bytes == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize(
    ("gpus", "backend", "server"), [(1, "auto", "vllm"), (1, "huggingface", None), (0, "auto", None)]
)
def test_kserves_hugging_face_runtime_needs_no_server_flag(write, tmp_path, gpus, backend, server):
    model = write()
    predictor = {
        "modelFormat": {"name": "huggingface"},
        "args": [f"--model_id={model}", "--max_length=2048", f"--backend={backend}"],
        "resources": {"limits": {"memory": "64Gi", "nvidia.com/gpu": gpus}},
    }
    service = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": "a"},
    }
    (file := tmp_path / "service.yaml").write_text(
        json.dumps(service | {"spec": {"predictor": {"model": predictor}}})
    )
    [result] = check_manifest(file, model, gpu="L40S")
    assert (result.verdict, result.server) == ("fits", server)
    assert result.demands[0].kind == ("gpu" if gpus else "cgroup")
    assert ("2,048 tokens" in result.demands[0].basis) == bool(server)


@pytest.mark.parametrize(("release", "offered"), [("0.20", True), (None, True), ("0.35", False)])
def test_bitsandbytes_is_offered_only_where_it_may_be_built_in(write, release, offered):
    remedies = judge(write(), "vllm serve m", server_release=release, gpu_memory="12GiB").remedies
    assert any("bitsandbytes" in remedy for remedy in remedies) == offered


def test_a_modelopt_checkpoint_may_ask_for_an_8_bit_cache(write):
    model, command = write(), "vllm serve m --max-model-len 16K"
    before = judge(model, command).demands[0]
    (model / "hf_quant_config.json").write_text('{"quantization": {"kv_cache_quant_algo": "FP8"}}')
    after = judge(model, command).demands[0]
    assert (before.low_bytes - after.low_bytes, after.high_bytes) == (GIB, before.high_bytes)


@pytest.mark.parametrize("command", ["vllm serve m", "sglang serve m"])
def test_offloaded_weights_move_to_the_host(write, command):
    model = write()
    before, after = (judge(model, f"{command} {flag}").demands for flag in ("", "--cpu-offload-gb 6"))
    assert [a.low_bytes - b.low_bytes for a, b in zip(after, before, strict=True)] == [-6 * GIB, 6 * GIB]


def test_a_release_in_the_settings_keeps_its_last_zero(write, tmp_path):
    (config := tmp_path / "headroom.yaml").write_text("model:\n  server_release: 0.20\n")
    assert "from 0.20.0" in judge(write(), "vllm serve m", config=config).assumed[0]


def test_a_cache_of_a_stated_size_does_not_fill_the_share(write):
    command = "vllm serve m --kv-cache-memory-bytes 8G"
    assert judge(write(), command, server_release="0.19.0", gpu_free="78GiB").verdict == "fits"


def test_later_releases_keep_two_steps_beside_a_window(write):
    model = write(sliding_window=1024, max_position_embeddings=65536)
    command = "vllm serve m --max-num-batched-tokens 8192"
    old, new = (judge(model, command, server_release=each).demands[0] for each in ("0.20", "0.30"))
    assert new.high_bytes - old.high_bytes == GIB
