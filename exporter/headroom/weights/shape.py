"""A model's dimensions, from transformers' config.json or GGUF's metadata."""

import json
from dataclasses import dataclass

from headroom.core.text import decode_text
from headroom.core.weights import Shape, Storage
from headroom.weights.config_values import MAX_LAYERS, ConfigValues, number, section
from headroom.weights.errors import MalformedError
from headroom.weights.layers import with_layers

_DTYPES: dict[str, Storage] = {"float32": "float32", "float16": "float16", "bfloat16": "bfloat16"}
_MAX_FAMILY_LENGTH = 32
_CONTEXT_KEYS = (
    "max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_target_positions",
    "max_sequence_length", "max_seq_length", "seq_len", "model_max_length",
)  # fmt: skip
# A nested configuration is saved without the values that equal its class's defaults in transformers.
_NESTED_DEFAULTS: dict[str, ConfigValues] = {
    "gemma3_text": {
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "vocab_size": 262208,
        "max_position_embeddings": 131072, "sliding_window": 4096,
    },
    "llama": {
        "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 11008,
        "max_position_embeddings": 2048, "vocab_size": 32000,
    },
    "mistral": {
        "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8,
    },
}  # fmt: skip
_GGUF_NAMES = {
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "context_length": "max_position_embeddings",
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "full_attention_interval": "full_attention_interval",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "v_head_dim",
    "attention.key_length_swa": "swa_head_dim",
    "attention.value_length_swa": "swa_v_head_dim",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "attention.compress_ratios": "compress_ratios",
    "attention.kv_lora_rank": "kv_lora_rank",
    "rope.dimension_count": "qk_rope_head_dim",
    "ssm.conv_kernel": "conv_kernel",
    "ssm.inner_size": "mamba_d_ssm",
    "ssm.state_size": "ssm_state_size",
    "ssm.group_count": "n_groups",
}
# What ggml's code for an architecture does, whatever the file says.
_GGUF_FIXED: dict[str, ConfigValues] = {
    "llama4": {"sliding_window": 8192},
    "gemma3n": {"num_kv_shared_layers": 10},
    "phi3": {"sliding_window": None},
}


@dataclass(frozen=True, slots=True)
class Configuration:
    """What is kept of a config.json."""

    shape: Shape | None = None
    dtype: Storage | None = None
    quantization: str | None = None
    tied: bool = False
    neuron: bool = False


def _contexts(config: ConfigValues) -> tuple[int, int]:
    """The longest context in tokens, without and with YaRN's factor. Servers differ on whether it applies."""
    stated = min(filter(None, (number(config, key) for key in _CONTEXT_KEYS)), default=0)
    rope = section(config, "rope_scaling", "rope_parameters")
    kind, factor = rope.get("rope_type", rope.get("type")), number(rope, "factor") or 1
    if kind in ("su", "longrope"):
        stated = number(config, "original_max_position_embeddings") or stated
    elif kind == "yarn":
        stretched = (number(rope, "original_max_position_embeddings") or stated) * factor
        return min(stated, stretched), max(stated, stretched)
    elif kind in ("linear", "dynamic") and "gemma3" not in str(config.get("model_type")):
        stated *= factor
    return stated, stated


def _shape(config: ConfigValues, family: object) -> Shape | None:
    layers = number(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers", "decoder_layers")
    hidden = number(config, "hidden_size", "n_embd", "d_model", "dim")
    heads = number(config, "num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads")
    if state_only := "mamba" in str(config.get("model_type")) and not number(config, "num_attention_heads"):
        heads = 0
    if not (0 < layers <= MAX_LAYERS and hidden and (heads or state_only)):
        return None
    unstretched, longest = _contexts(config)
    inner = number(config, "intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size") or 4 * hidden
    has_experts = any(number(config, key) > 1 for key in config if "experts" in key)
    quantization = section(config, "quantization_config")
    bare = Shape(
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=heads,
        kv_width=0,
        intermediate=inner,
        vocabulary=number(config, "vocab_size", "padded_vocab_size"),
        max_context=longest or None,
        cached_layers=0,
        has_experts=has_experts,
        unstretched_context=unstretched or None,
        expert_intermediate=(number(config, "moe_intermediate_size") or inner) if has_experts else 0,
        experts_per_token=number(config, "num_experts_per_tok", "experts_per_token", "top_k_experts"),
        asks_8_bit_cache=any(value for key, value in quantization.items() if key.startswith("kv_cache")),
        family=family[:_MAX_FAMILY_LENGTH] if isinstance(family, str) else "",
        state_is_float32="float32" in (config.get("mamba_ssm_dtype"), config.get("mamba_ssm_cache_dtype")),
    )
    return with_layers(bare, config)


def read_configuration(text: bytes) -> Configuration:
    """Parse a transformers config.json. Raise MalformedError if it is not a JSON object."""
    try:
        outer = json.loads(decode_text(text))  # Unlike msgspec, it takes the Infinity of transformers.
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"not JSON, or truncated: {error}") from None
    if not isinstance(outer, dict):
        raise MalformedError("not a JSON object")
    text_model = section(outer, "text_config", "llm_config", "language_config")
    stated = {key: value for key, value in text_model.items() if value is not None}
    config = {**_NESTED_DEFAULTS.get(str(text_model.get("model_type")), {}), **outer, **stated}
    quantization = section(config, "quantization_config", "compression_config")
    return Configuration(
        shape=_shape(config, outer.get("model_type")),
        dtype=_DTYPES.get(str(config.get("dtype") or config.get("torch_dtype"))),
        quantization=str(quantization.get("quant_method", "a quantizer"))[:32] if quantization else None,
        tied=config.get("tie_word_embeddings") is True,
        neuron="neuron" in outer,
    )


def shape_from_gguf(metadata: ConfigValues) -> Shape | None:
    """The model's dimensions from GGUF metadata, or None if the main ones are missing."""
    family = str(metadata.get("general.architecture"))
    config = {ours: metadata.get(f"{family}.{theirs}") for theirs, ours in _GGUF_NAMES.items()}
    drafting = number(metadata, f"{family}.nextn_predict_layers")
    config["num_hidden_layers"] = number(metadata, f"{family}.block_count") - drafting
    config["vocab_size"] = metadata.get("tokenizer.ggml.tokens") or metadata.get(f"{family}.vocab_size")
    return _shape({**config, **_GGUF_FIXED.get(family, {}), "model_type": family}, family)
