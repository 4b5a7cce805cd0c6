"""GGUF models that llama.cpp and Ollama really run. Their weights are a hole in the file, so all zero."""

import itertools
import math
import string
import struct
from dataclasses import dataclass

from rigs.model_files import write_sparse

# By name: ggml's number for the type, the elements in a block, and its bytes.
TYPES = {"F32": (0, 1, 4), "F16": (1, 1, 2), "Q4_0": (2, 32, 18), "Q8_0": (8, 32, 34), "Q4_K": (12, 256, 144)}
_NORMAL, _UNKNOWN, _CONTROL, _BYTE = 1, 2, 3, 6


@dataclass(frozen=True)
class Decoder:
    architecture: str
    layers: int
    hidden: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    trained_tokens: int
    window: int = 0
    tied: bool = True
    quantization: str = "Q8_0"


# The dimensions of published models.
LLAMA_1B = Decoder("llama", 16, 2048, 8192, 32, 8, 64, 128_256, 131_072)
LLAMA_3B = Decoder("llama", 28, 3072, 8192, 24, 8, 128, 128_256, 131_072)
QWEN3_06B = Decoder("qwen3", 28, 1024, 3072, 16, 8, 128, 151_936, 40_960)
QWEN3_17B = Decoder("qwen3", 28, 2048, 6144, 16, 8, 128, 151_936, 40_960)
GEMMA3_1B = Decoder("gemma3", 26, 1152, 6912, 4, 1, 256, 262_144, 32_768, window=512)
TINYLLAMA = Decoder("llama", 22, 2048, 5632, 32, 4, 64, 32_000, 2048, tied=False)
SMOLLM2_135M = Decoder("llama", 30, 576, 1536, 9, 3, 64, 49_152, 8192)
# Next to no weights, so that an emulator can run it, and 8 KiB of cache for each token.
TOY = Decoder("llama", 2, 64, 64, 8, 8, 128, 512, 131_072)


def _text(value):
    return struct.pack("<Q", len(encoded := value.encode())) + encoded


def _untyped(value):
    return (
        _text(value)
        if isinstance(value, str)
        else struct.pack("<f" if isinstance(value, float) else "<I", value)
    )


def _typed(value):
    if isinstance(value, list):
        kind = {str: 8, float: 6, int: 5}[type(value[0])]
        return struct.pack("<IIQ", 9, kind, len(value)) + b"".join(map(_untyped, value))
    return struct.pack("<I", {str: 8, float: 6, int: 4}[type(value)]) + _untyped(value)


def _words(count):
    """Every string of two letters, then of three, and so on."""
    lengths = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(2))
    return list(map("".join, itertools.islice(itertools.chain.from_iterable(lengths), count)))


def _tokenizer(model):
    """As the family's own: SentencePiece, or byte pairs with a merge for each token."""
    special = ["<unk>", "<s>", "</s>"]
    words = _words(model.vocabulary - 256 - len(special))
    kinds = [_UNKNOWN, _CONTROL, _CONTROL]
    if model.architecture == "gemma3" or model.vocabulary <= 32_000:
        tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *words]
        own = {"model": "llama", "scores": [0.0] * len(tokens)}
        kinds += [_BYTE] * 256
    else:
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        tokens = [*special, *map(chr, printable), *map(chr, range(256, 512 - len(printable))), *words]
        pre = "qwen2" if model.architecture == "qwen3" else "llama-bpe"
        own = {"model": "gpt2", "pre": pre, "merges": [f"{word[:-1]} {word[-1]}" for word in words]}
    kinds += [_NORMAL] * (len(tokens) - len(kinds))
    values = own | {"tokens": tokens, "token_type": kinds, "bos_token_id": 1, "eos_token_id": 2}
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def _metadata(model):
    values = {
        "block_count": model.layers,
        "context_length": model.trained_tokens,
        "embedding_length": model.hidden,
        "feed_forward_length": model.inner,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.key_length": model.head_dim,
        "attention.value_length": model.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 1e6,
    } | ({"attention.sliding_window": model.window} if model.window else {})
    own = {f"{model.architecture}.{key}": value for key, value in values.items()}
    return {"general.architecture": model.architecture} | own | _tokenizer(model)


def _tensors(model):
    """By name, the dimensions of each, inputs first."""
    hidden, queries, keys = model.hidden, model.heads * model.head_dim, model.kv_heads * model.head_dim
    layer = {"attn_q": (hidden, queries), "attn_k": (hidden, keys), "attn_v": (hidden, keys)}
    layer |= {"attn_output": (queries, hidden), "ffn_down": (model.inner, hidden)}
    layer |= dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, model.inner))
    layer |= dict.fromkeys(("attn_norm", "ffn_norm"), (hidden,))
    if model.architecture != "llama":
        layer |= dict.fromkeys(("attn_q_norm", "attn_k_norm"), (model.head_dim,))
    if model.architecture == "gemma3":
        layer |= dict.fromkeys(("post_attention_norm", "post_ffw_norm"), (hidden,))
    tensors = {"token_embd": (hidden, model.vocabulary), "output_norm": (hidden,)}
    tensors |= {} if model.tied else {"output": (hidden, model.vocabulary)}
    return tensors | {f"blk.{n}.{name}": shape for n in range(model.layers) for name, shape in layer.items()}


def write_runnable(path, model):
    metadata, tensors = _metadata(model), _tensors(model)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(_text(key) + _typed(value) for key, value in metadata.items())
    table, offset = b"", 0
    for name, shape in tensors.items():
        kind, elements, size = TYPES[model.quantization if len(shape) > 1 else "F32"]
        table += _text(f"{name}.weight") + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)
        offset += math.prod(shape) // elements * size
        offset += -offset % 32
    return write_sparse(path, header + table + bytes(-len(header + table) % 32), offset)
