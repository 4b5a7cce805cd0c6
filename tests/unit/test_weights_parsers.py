import io
import json
import math
import os
import pickle
import struct
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.weights.archives import list_archive
from headroom.weights.errors import MalformedError, TruncatedError
from headroom.weights.files import parse
from rigs import model_files as rig

NAMES = st.from_regex(r"layers\.[0-9]\.[a-z]{1,6}\.weight", fullmatch=True)
SHAPES = st.lists(st.integers(1, 9), max_size=4)
TENSORS = st.dictionaries(
    NAMES, st.tuples(st.sampled_from(["F32", "F16", "BF16", "I64"]), SHAPES), min_size=1
)
SMALL = {"embed_tokens.weight": ("F32", (8, 4)), "up.weight": ("F16", (4, 4)), "norm.weight": ("F32", (4,))}
GGUF_METADATA = {
    "general.architecture": "llama",
    "llama.block_count": 2,
    "llama.embedding_length": 64,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": 2,
    "tokenizer.ggml.tokens": ["a", "b", "é"],
}


def read(name, data, **options):
    return parse(name, io.BytesIO(data), len(data), **options)


def by_role(header):
    return {(group.role, group.storage): size for group, size in header.groups.items()}


def tar_of(name, data, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        member = tarfile.TarInfo(name)
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@settings(max_examples=40)
@given(TENSORS)
def test_safetensors_sizes_add_up(tensors):
    start = rig.safetensors_header(tensors)
    header = read("m.safetensors", start)
    assert sum(header.groups.values()) == rig.size_of(tensors) == header.file_bytes - len(start)


@settings(max_examples=40)
@given(TENSORS, st.sampled_from([2, 4]))
def test_every_pytorch_form_agrees_with_safetensors(tensors, protocol):
    expected = read("m.safetensors", rig.safetensors_header(tensors)).groups
    data = rig.torch_zip(tensors, protocol=protocol)
    assert read("m.bin", data).groups == expected
    assert read("m.bin", data, streamed=True).groups == expected
    assert read("m.bin", rig.torch_legacy(tensors)).groups == expected


@settings(max_examples=40)
@given(st.dictionaries(NAMES, st.tuples(st.sampled_from([32, 4096]), st.integers(1, 999)), min_size=1))
def test_gguf_sizes_add_up(tensors):
    start, _ = rig.gguf_header(GGUF_METADATA, tensors)
    header = read("m.gguf", start)
    size = sum(map(math.prod, tensors.values())) * 8.5 / 8
    assert sum(header.groups.values()) == size == header.file_bytes - len(start)
    assert (header.shape.kv_heads, header.shape.kv_width, header.shape.vocabulary) == (2, 32, 3)


SAMPLES = {
    "m.safetensors": rig.safetensors_header(SMALL),
    "zip.bin": rig.torch_zip(SMALL),
    "legacy.bin": rig.torch_legacy(SMALL),
    "m.gguf": rig.gguf_header(GGUF_METADATA, {"a": (32, 2)})[0],
    "m.bin.index.json": b'{"metadata": {"total_size": 9}, "weight_map": {"lm_head.weight": "a.bin"}}',
    "config.json": json.dumps(rig.decoder_config()).encode(),
}
ARCHIVES = {
    "tar.gz": tar_of("m.bin", SAMPLES["zip.bin"]),
    "tar": tar_of("m" * 120 + ".safetensors", SAMPLES["m.safetensors"], "w")[:2560],
    "zip": SAMPLES["zip.bin"],
}


@st.composite
def damaged(draw, data):
    changed = bytearray(data)
    for _ in range(draw(st.integers(0, 3))):
        patch = draw(st.binary(min_size=1, max_size=8))
        position = draw(st.integers(0, len(data) - 1))
        changed[position : position + len(patch)] = patch
    return bytes(changed[: draw(st.none() | st.integers(0, len(data)))])


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=120)
@given(data=st.data(), streamed=st.booleans())
def test_a_damaged_file_is_read_or_refused(name, data, streamed):
    with suppress(MalformedError):
        content = read(name, data.draw(damaged(SAMPLES[name])), streamed=streamed)
        assert all(size >= 0 for size in getattr(content, "groups", {}).values())


@pytest.mark.parametrize("kind", ARCHIVES)
@settings(max_examples=120)
@given(data=st.data())
def test_a_damaged_archive_is_read_or_refused(kind, data):
    with suppress(MalformedError):
        assert all(file.size >= 0 for file in list_archive(io.BytesIO(data.draw(damaged(ARCHIVES[kind])))))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "factor"]), inner),
    max_leaves=3,
)
CONFIG_KEYS = [*rig.decoder_config(), "rope_scaling", "layer_types", "sliding_window", "quantization_config"]


@given(st.dictionaries(st.sampled_from(CONFIG_KEYS), JSON_VALUES, max_size=3))
def test_any_value_in_a_configuration_gives_a_usable_shape_or_none(changes):
    shape = read("config.json", json.dumps(rig.decoder_config() | changes).encode()).shape
    assert shape is None or min(shape.layers, shape.heads, shape.kv_heads) > 0


def test_tied_pytorch_tensors_count_once():
    header = read("m.bin", rig.torch_zip(SMALL, ties={"lm_head.weight": "embed_tokens.weight"}))
    assert by_role(header) == {
        ("embedding", "float32"): 128,
        ("linear", "float16"): 32,
        ("replicated", "float32"): 16,
    }


@pytest.mark.parametrize("streamed", [False, True])
def test_a_pickle_is_never_run(tmp_path, streamed):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    header = read("m.bin", rig.torch_zip(SMALL, pickled=pickle.dumps(Trap())), streamed=streamed)
    assert sum(header.groups.values()) >= rig.size_of(SMALL)
    assert not (tmp_path / "ran").exists()


REFUSED = {
    "huge safetensors header": ("m.safetensors", struct.pack("<Q", 5 << 30) + b"{", "claims 5.00 GiB"),
    "huge GGUF table": ("m.gguf", b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0), "tensors, above the limit"),
    "huge GGUF string": ("m.gguf", b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 2**33), "claims 8.00 GiB"),
    "LFS pointer": ("m.onnx", b"version https://git-lfs.github.com/spec/v1\nsize 9\n", "Git LFS pointer"),
    "error page": ("m.safetensors", b"<!DOCTYPE html><title>403</title>", "web page"),
    "empty": ("m.bin", b"", "empty"),
    "deep JSON": ("config.json", b"[" * 100_000, "not JSON"),
}


@pytest.mark.parametrize(("name", "data", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_give_the_cause(name, data, cause):
    with pytest.raises(MalformedError, match=cause):
        read(name, data)


@pytest.mark.parametrize("name", ["m.safetensors", "zip.bin", "legacy.bin", "m.gguf"])
def test_a_file_cut_inside_its_header_is_called_truncated(name):
    with pytest.raises(TruncatedError):
        read(name, SAMPLES[name][:100])


CACHES = {
    "grouped heads": ({}, (8, 256, 32, 0)),
    "stated head size": ({"head_dim": 256}, (8, 512, 32, 0)),
    "multi-query": ({"multi_query": True}, (1, 256, 32, 0)),
    "latent": ({"kv_lora_rank": 512, "qk_rope_head_dim": 64}, (1, 576, 32, 0)),
    "sliding": ({"sliding_window": 4096}, (8, 256, 32, 32)),
    "window switched off": ({"sliding_window": 4096, "use_sliding_window": False}, (8, 256, 32, 0)),
    "alternating": ({"sliding_window": 4096, "model_type": "gemma2"}, (8, 256, 32, 16)),
    "hybrid": ({"layer_types": ["linear_attention"] * 24 + ["full_attention"] * 8}, (8, 256, 8, 0)),
    "encoder": ({"model_type": "roberta"}, (8, 256, 0, 0)),
    "multimodal": ({"text_config": {"num_key_value_heads": 2}}, (2, 256, 32, 0)),
}


@pytest.mark.parametrize(("changes", "expected"), CACHES.values(), ids=CACHES)
def test_what_each_architecture_caches(changes, expected):
    shape = read("config.json", json.dumps(rig.decoder_config() | changes).encode("utf-8-sig")).shape
    assert (shape.kv_heads, shape.kv_width, shape.cached_layers, shape.sliding_layers) == expected
