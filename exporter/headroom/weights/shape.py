"""A model's dimensions, from transformers' config.json or GGUF's metadata."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from headroom.core.text import decode_text
from headroom.core.weights import Shape, Storage
from headroom.weights.errors import MalformedError

_Settings = Mapping[str, Any]
_MAX_DIMENSION = 2**31
_DTYPES: dict[str, Storage] = {"float32": "float32", "float16": "float16", "bfloat16": "bfloat16"}
_CONTEXT_KEYS = (
    "max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions",
    "max_sequence_length", "max_seq_length", "seq_len",
)  # fmt: skip
_WINDOW_KEYS = ("sliding_window", "attention_chunk_size")
# One layer in this many attends to everything, in families whose older configurations do not say.
_FULL_ATTENTION_EVERY = {
    "gemma2": 2,
    "gemma3": 6,
    "gemma3_text": 6,
    "llama4_text": 4,
    "gpt-oss": 2,
    "cohere2": 4,
}


@dataclass(frozen=True, slots=True)
class Configuration:
    """What is kept of a config.json."""

    shape: Shape | None = None
    dtype: Storage | None = None
    quantization: str | None = None
    tied: bool = False
    neuron: bool = False


def _number(settings: _Settings, *keys: str) -> int:
    """The first of `keys` that is set, or zero. Where there is a value per layer, the largest."""
    for key in keys:
        value = settings.get(key)
        values: list[Any] = value if isinstance(value, list) else [value]
        if valid := [n for n in values if type(n) in (int, float) and 1 <= n < _MAX_DIMENSION]:
            return int(max(valid))
    return 0


def _section(settings: _Settings, *keys: str) -> _Settings:
    return next((settings[key] for key in keys if isinstance(settings.get(key), dict)), {})


def _max_context(config: _Settings) -> int | None:
    """The longest context in tokens. Linear, dynamic and YaRN scaling stretch the stated length."""
    stated = min(filter(None, (_number(config, key) for key in _CONTEXT_KEYS)), default=0)
    rope = _section(config, "rope_scaling", "rope_parameters")
    kind = rope.get("rope_type", rope.get("type"))
    if kind in ("su", "longrope"):
        return _number(config, "original_max_position_embeddings") or stated or None
    if kind == "yarn":
        stated = _number(rope, "original_max_position_embeddings") or stated
    if kind in ("linear", "dynamic", "yarn") and "gemma3" not in str(config.get("model_type")):
        stated *= _number(rope, "factor") or 1
    return stated or None


def _attention_layers(config: _Settings, layers: int) -> tuple[int, int]:
    """How many layers keep keys and values, and how many of those keep only a window."""
    family = str(config.get("model_type"))
    if "bert" in family or family in ("mpnet", "vit", "dinov2"):
        return 0, 0
    kinds = config.get("layer_types", config.get("layers_block_type"))
    if isinstance(kinds, list):
        sliding = kinds.count("sliding_attention") + kinds.count("chunked_attention")
        return sum(kind not in ("linear_attention", "mamba", "conv", "mlp", "moe") for kind in kinds), sliding
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        return pattern.count("*"), 0
    if period := _number(config, "full_attention_interval", "attn_layer_period"):
        return layers // period, 0
    if not _number(config, *_WINDOW_KEYS) or config.get("use_sliding_window") is False:
        return layers, 0
    every = _number(config, "sliding_window_pattern") or _FULL_ATTENTION_EVERY.get(family)
    return layers, layers - (layers // every if every else 0)


def _shape(config: _Settings) -> Shape | None:
    layers = _number(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
    hidden = _number(config, "hidden_size", "n_embd", "d_model")
    heads = _number(
        config, "num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads"
    )
    if not (layers and hidden and heads):
        return None
    kv_heads = _number(config, "num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        kv_heads = 1
    kv_width = 2 * (_number(config, "head_dim", "d_kv", "kv_channels") or hidden // heads)
    if latent := _number(config, "kv_lora_rank"):  # One compressed vector serves every head.
        kv_heads, kv_width = 1, latent + _number(config, "qk_rope_head_dim")
    cached, sliding = _attention_layers(config, layers)
    window = _number(config, *_WINDOW_KEYS)
    return Shape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads or heads,
        kv_width=kv_width,
        intermediate=_number(config, "intermediate_size", "n_inner", "d_ff", "ffn_dim") or 4 * hidden,
        vocabulary=_number(config, "vocab_size", "padded_vocab_size"),
        max_context=_max_context(config),
        cached_layers=max(0, cached - _number(config, "num_kv_shared_layers")),
        sliding_layers=sliding if window else 0,
        window=window,
        has_experts=any(_number(config, key) > 1 for key in config if "experts" in key),
    )


def read_configuration(text: bytes) -> Configuration:
    """Parse a transformers config.json. Raise MalformedError if it is not a JSON object."""
    try:
        outer = json.loads(decode_text(text))  # Unlike msgspec, it takes the Infinity of transformers.
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"not JSON, or truncated: {error}") from None
    if not isinstance(outer, dict):
        raise MalformedError("not a JSON object")
    text_model = _section(outer, "text_config", "llm_config", "language_config")
    config = outer | {key: value for key, value in text_model.items() if value is not None}
    quantization = _section(config, "quantization_config", "compression_config")
    return Configuration(
        shape=_shape(config),
        dtype=_DTYPES.get(str(config.get("dtype") or config.get("torch_dtype"))),
        quantization=str(quantization.get("quant_method", "a quantizer"))[:32] if quantization else None,
        tied=config.get("tie_word_embeddings") is True,
        neuron="neuron" in outer,
    )


def shape_from_gguf(metadata: _Settings) -> Shape | None:
    """The model's dimensions from GGUF metadata, or None if the main ones are missing."""
    family = metadata.get("general.architecture")
    names = {
        "block_count": "num_hidden_layers",
        "embedding_length": "hidden_size",
        "feed_forward_length": "intermediate_size",
        "context_length": "max_position_embeddings",
        "full_attention_interval": "full_attention_interval",
        "attention.head_count": "num_attention_heads",
        "attention.head_count_kv": "num_key_value_heads",
        "attention.key_length": "head_dim",
        "attention.sliding_window": "sliding_window",
        "attention.kv_lora_rank": "kv_lora_rank",
        "rope.dimension_count": "qk_rope_head_dim",
    }
    config = {ours: metadata.get(f"{family}.{theirs}") for theirs, ours in names.items()}
    if isinstance(per_layer := config["num_key_value_heads"], list):
        config["layer_types"] = ["full_attention" if heads else "mamba" for heads in per_layer]
    return _shape({**config, "model_type": family, "vocab_size": metadata.get("tokenizer.ggml.tokens")})
