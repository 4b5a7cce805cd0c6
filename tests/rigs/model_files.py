"""Model files of any size whose data is a hole, so that they take no space."""

import io
import json
import math
import pickle
import struct
import sys
import types
import zipfile
from collections import OrderedDict
from itertools import islice
from unittest import mock

ITEM_BYTES = {"F32": 4, "F16": 2, "BF16": 2, "I32": 4, "I64": 8, "U8": 1}


def size_of(tensors):
    """`tensors` maps each name to its dtype and shape."""
    return sum(ITEM_BYTES[dtype] * math.prod(shape) for dtype, shape in tensors.values())


def safetensors_header(tensors):
    entries, end = {}, 0
    for name, (dtype, shape) in tensors.items():
        start, end = end, end + size_of({name: (dtype, shape)})
        entries[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}
    text = json.dumps(entries).encode()
    return struct.pack("<Q", len(text)) + text


def write_sparse(path, start, hole):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(start)
        file.truncate(len(start) + hole)
    return path


def write_safetensors(path, tensors):
    return write_sparse(path, safetensors_header(tensors), size_of(tensors))


def write_index(path, shards):
    """`shards` maps each file's name to its tensors."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {name: shard for shard, tensors in shards.items() for name in tensors}
    metadata = {"total_size": sum(map(size_of, shards.values()))}
    path.write_text(json.dumps({"metadata": metadata, "weight_map": names}))


def decoder_config(layers=32, hidden=4096, inner=14336, heads=32, kv_heads=8, vocabulary=32000, **more):
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 32768,
        "torch_dtype": "bfloat16",
        **more,
    }


def decoder_tensors(config):
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden * config["num_key_value_heads"] // config["num_attention_heads"]
    layer = {
        f"self_attn.{n}_proj": (rows, hidden)
        for n, rows in zip("qkvo", (hidden, keys, keys, hidden), strict=True)
    }
    layer |= {"input_layernorm": (hidden,), "post_attention_layernorm": (hidden,)}
    for expert in range(config.get("num_local_experts", 1)):
        layer |= {f"mlp.experts.{expert}.w{n}": (inner, hidden) for n in (1, 2, 3)}
    shapes = {
        f"model.layers.{n}.{name}": s for n in range(config["num_hidden_layers"]) for name, s in layer.items()
    }
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (config["vocab_size"], hidden))
    dtype = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}[config["torch_dtype"]]
    return {f"{name}.weight": (dtype, shape) for name, shape in shapes.items()}


def write_decoder(folder, config, shards=3, arrived=None):
    """Write the configuration, the index, and the first `arrived` shards. Returns the weights' size."""
    tensors = list(decoder_tensors(config).items())
    parts = {f"model-{n + 1:05}-of-{shards:05}.safetensors": dict(tensors[n::shards]) for n in range(shards)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_index(folder / "model.safetensors.index.json", parts)
    for name in list(parts)[:arrived]:
        write_safetensors(folder / name, parts[name])
    return size_of(dict(tensors))


EXPERT_PARTS = {
    "fp8": ("weight", "weight_scale_inv"),
    "nvfp4": ("weight", "weight_scale", "weight_scale_2", "input_scale"),
}
# Arguments of `write_experts`: 90,626 and 276,482 tensors.
DEEPSEEK_V3 = {"layers": 59, "experts": 256, "shards": 163}
KIMI_K2_NVFP4 = {"layers": 60, "experts": 384, "shards": 119, "quantization": "nvfp4"}


def expert_tensors(layers, experts, quantization="fp8"):
    """Yield the name, and the dtype and shape, of each tensor of a quantized mixture of experts."""
    for name in ("model.embed_tokens", "lm_head"):
        yield f"{name}.weight", ("BF16", (129280, 7168))
    for layer in range(layers):
        for expert in range(experts):
            for matrix in ("gate_proj", "up_proj", "down_proj"):
                for part in EXPERT_PARTS[quantization]:
                    stored = ("U8", (2048, 7168)) if part == "weight" else ("F32", (16, 56))
                    yield f"model.layers.{layer}.mlp.experts.{expert}.{matrix}.{part}", stored


def write_experts(folder, layers, experts, shards, quantization="fp8", arrived=None):
    """Write a mixture of experts a shard at a time; one shard has no index. Returns the weights' size."""
    folder.mkdir(parents=True, exist_ok=True)
    config = decoder_config(layers, 7168, 2048, 128, 128, 129280, kv_lora_rank=512, qk_rope_head_dim=64)
    config |= {"n_routed_experts": experts, "quantization_config": {"quant_method": quantization}}
    (folder / "config.json").write_text(json.dumps(config))
    tensors = expert_tensors(layers, experts, quantization)
    if shards == 1:
        write_safetensors(folder / "model.safetensors", whole := dict(tensors))
        return size_of(whole)
    count, total = 2 + 3 * layers * experts * len(EXPERT_PARTS[quantization]), 0
    with (folder / "model.safetensors.index.json").open("w") as index:
        index.write('{\n  "weight_map": {')
        for number in range(shards):
            name = f"model-{number + 1:05}-of-{shards:05}.safetensors"
            shard = dict(islice(tensors, len(range(number, count, shards))))
            index.write("," * bool(number) + ",".join(f'\n    "{tensor}": "{name}"' for tensor in shard))
            total += size_of(shard)
            if arrived is None or number < arrived:
                write_safetensors(folder / name, shard)
        index.write(f'\n  }},\n  "metadata": {{"total_size": {total}}}\n}}')
    return total


def write_gguf_with_vocabulary(path, tokens):
    """A GGUF file whose header is mostly tokens and twice as many merges. Returns the weights' size."""
    metadata = {
        "general.architecture": "llama",
        "llama.block_count": 2,
        "llama.embedding_length": 4096,
        "llama.attention.head_count": 32,
        "tokenizer.ggml.tokens": [f"token{n}" for n in range(tokens)],
        "tokenizer.ggml.merges": [f"token {n}" for n in range(2 * tokens)],
    }
    header, size = gguf_header(metadata, {"token_embd.weight": (4096, tokens)})
    write_sparse(path, header, size)
    return size


def write_crowded_zip(path, members):
    """A `.mar` of empty Python files, with 1 KiB of weights as its last member."""
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(members - 1):
            archive.writestr(f"site-packages/package{number // 100}/module_{number}.py", b"")
        archive.writestr(
            "model.safetensors", safetensors_header({"up.weight": ("F32", (16, 16))}) + bytes(1024)
        )
    return path


def torch_pickle(tensors, protocol=2, ties=None):
    """A state dict as `torch.save` pickles it. `ties` maps a further name to the tensor that it shares."""
    torch = types.ModuleType("torch")
    for name in ("FloatStorage", "HalfStorage", "BFloat16Storage", "LongStorage", "_rebuild_tensor_v2"):
        setattr(torch, name, type(name, (), {"__module__": "torch"}))
    storages = {"F32": torch.FloatStorage, "F16": torch.HalfStorage, "BF16": torch.BFloat16Storage}

    class Storage(tuple):
        pass

    class Tensor:
        def __init__(self, key, dtype, shape):
            storage = Storage(
                ("storage", storages.get(dtype, torch.LongStorage), key, "cpu", math.prod(shape))
            )
            self.arguments = (storage, 0, (*shape,), tuple(1 for _ in shape), False, OrderedDict())

        def __reduce__(self):
            return torch._rebuild_tensor_v2, self.arguments

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return tuple(value) if isinstance(value, Storage) else None

    keys = {name: str(number) for number, name in enumerate(tensors)}
    state = OrderedDict((name, Tensor(keys[name], *tensors[name])) for name in tensors)
    state.update({name: Tensor(keys[twin], *tensors[twin]) for name, twin in (ties or {}).items()})
    with mock.patch.dict(sys.modules, torch=torch):
        Pickler(buffer := io.BytesIO(), protocol).dump(state)
    return buffer.getvalue()


def torch_zip(tensors, pickled=None, **options):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("archive/data.pkl", pickled or torch_pickle(tensors, **options))
        for number, (name, tensor) in enumerate(tensors.items()):
            archive.writestr(f"archive/data/{number}", bytes(size_of({name: tensor})))
    return buffer.getvalue()


def torch_legacy(tensors):
    preamble = (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True})
    return (
        b"".join(pickle.dumps(part, 2) for part in preamble) + torch_pickle(tensors) + bytes(size_of(tensors))
    )


def neuron_torchscript(size):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model/constants/0", bytes(size))
        archive.writestr("model/code/__torch__/torch_neuron/decorators.py", "")
        archive.writestr("model/constants.pkl", pickle.dumps((), 2))
    return buffer.getvalue()


def gguf_header(metadata, q8_tensors):
    """`q8_tensors` maps names to shapes, stored as Q8_0. Returns the header and the size of the data."""

    def text(value):
        return struct.pack("<Q", len(value.encode())) + value.encode()

    def typed(value):
        if isinstance(value, list):
            return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
        return struct.pack("<I", 8) + text(value) if isinstance(value, str) else struct.pack("<II", 4, value)

    header = b"GGUF" + struct.pack("<IQQ", 3, len(q8_tensors), len(metadata))
    header += b"".join(text(key) + typed(value) for key, value in metadata.items())
    offset = 0
    for name, shape in q8_tensors.items():
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 8, offset)
        offset += math.prod(shape) // 32 * 34
    return header + bytes(-len(header) % 32), offset
