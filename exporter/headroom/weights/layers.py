"""What each layer of a model keeps between tokens: keys and values, a window of them, or a fixed state."""

import re
from collections.abc import Mapping
from dataclasses import replace

from headroom.core.weights import LayerCache, Shape
from headroom.weights.config_values import ConfigValues, dimension, number, of_layer, section

WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "sliding_window_size")
_KV_HEAD_KEYS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "multi_query_group_num")
_KIND_KEYS = ("layer_types", "layers_block_type")
_STATE_SIZE_KEYS = ("ssm_state_size", "mamba_d_state", "state_size")

_FULL, _SLIDING, _RECURRENT, _NO_CACHE = "full_attention", "sliding_attention", "mamba", "mlp"
_KINDS = {
    **dict.fromkeys((_FULL, "attention", "hybrid", "*"), _FULL),
    **dict.fromkeys((_SLIDING, "chunked_attention"), _SLIDING),
    **dict.fromkeys((_RECURRENT, "linear_attention", "M"), _RECURRENT),
    **dict.fromkeys((_NO_CACHE, "moe", "conv", "-", "E"), _NO_CACHE),
}
# One layer in this many attends to everything, in families whose configurations may not say.
_FULL_ATTENTION_EVERY = {
    **dict.fromkeys(("gemma2", "gpt-oss", "gpt_oss"), 2),
    **dict.fromkeys(("llama4", "llama4_text", "cohere2", "exaone4", "olmo2", "olmo3"), 4),
    **dict.fromkeys(("gemma3", "gemma3_text"), 6),
    "gemma3n": 5,
}
_ENCODERS = re.compile(r"bert|^(mpnet|vit|dinov2|electra|new|gte)$")

# A setting like these changes what layers keep. If it is not one that is read here, the cache is not known.
_BEARS_ON_CACHE = re.compile(
    r"window|local_att|compress_r|hybrid|recurren|swa|kv_shar|kv_reuse|share\w*_kv|use_cla|"
    r"(attn|attention|layer|block)s?_(types?|pattern|indices|ids|idxs?)"
)
_READ = {
    *WINDOW_KEYS, *_KIND_KEYS, "use_sliding_window", "max_window_layers", "sliding_window_pattern",
    "_sliding_window_pattern", "compress_ratios", "compress_rope_theta", "hybrid_override_pattern",
    "num_kv_shared_layers", "attn_layer_indices", "attn_type_list", "mlp_layer_types", "swa_head_dim",
    "swa_v_head_dim", "swa_num_key_value_heads", "swa_num_attention_heads", "swa_rope_theta",
    "hybrid_layer_pattern", "add_swa_attention_sink_bias",
}  # fmt: skip


def is_encoder(config: ConfigValues) -> bool:
    return bool(_ENCODERS.search(str(config.get("model_type"))[:64]))


def _kind_by_period(config: ConfigValues, index: int) -> str:
    if period := number(config, "full_attention_interval", "attn_layer_period"):
        offset = number(config, "attn_layer_offset") if "attn_layer_offset" in config else period - 1
        return _FULL if index % period == offset else _RECURRENT
    if not number(config, *WINDOW_KEYS) or config.get("use_sliding_window") is False:
        return _FULL
    if config.get("use_sliding_window") and index < number(config, "max_window_layers"):
        return _FULL
    every = number(config, "sliding_window_pattern", "_sliding_window_pattern")
    every = every or _FULL_ATTENTION_EVERY.get(str(config.get("model_type")), 0)
    return _FULL if every and index % every == every - 1 else _SLIDING


def _kind(config: ConfigValues, index: int) -> str | None:
    """None for a kind of layer that is not known."""
    if (named := of_layer(config, index, *_KIND_KEYS)) is not None:
        return _KINDS.get(str(named))
    if isinstance(pattern := config.get("hybrid_override_pattern"), str):
        return _KINDS.get(pattern[index : index + 1])
    if (slides := of_layer(config, index, "sliding_window_pattern", "hybrid_layer_pattern")) is not None:
        return _SLIDING if slides else _FULL
    if (attends := of_layer(config, index, "attn_type_list")) is not None:
        return _FULL if attends else _RECURRENT
    if isinstance(attending := config.get("attn_layer_indices"), list):
        return _FULL if index in attending else _RECURRENT
    if isinstance(attending := section(config, "linear_attn_config").get("full_attn_layers"), list):
        return _FULL if index + 1 in attending else _RECURRENT  # These count from 1.
    return _kind_by_period(config, index)


def _kv_heads(config: ConfigValues, index: int, heads: int, sliding: bool) -> int:
    if isinstance(block := of_layer(config, index, "block_configs"), dict):
        attention = section(block, "attention")
        if attention.get("no_op") or attention.get("replace_with_linear"):
            return 0
        if "n_heads_in_group" in attention:
            group = number(attention, "n_heads_in_group")
            return heads // group if group else 0
    if (own := of_layer(config, index, *_KV_HEAD_KEYS, "num_key_value_heads_per_layer")) is not None:
        return dimension(own)
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        return 1
    special = "swa_num_key_value_heads" if sliding else "num_global_key_value_heads"
    grouped = number(section(config, "attn_config"), "kv_n_heads")
    return number(config, special, *_KV_HEAD_KEYS, "num_query_groups") or grouped or heads


def _layer_cache(config: ConfigValues, index: int, kind: str | None, hidden: int, heads: int) -> LayerCache:
    if kind in (_RECURRENT, _NO_CACHE) or not heads:
        return LayerCache()
    sliding = kind == _SLIDING
    window = number(config, *WINDOW_KEYS) if sliding else 0
    if latent := number(config, "kv_lora_rank"):  # One compressed vector serves every head.
        attends = of_layer(config, index, *_KV_HEAD_KEYS) != 0
        return LayerCache(int(attends), latent + number(config, "qk_rope_head_dim"), 0, window)
    special = "swa_head_dim" if sliding else "global_head_dim"
    keys = number(config, special, "head_dim", "d_kv", "kv_channels", "attention_head_dim") or hidden // heads
    if (ratio := of_layer(config, index, "compress_ratios")) is not None:  # Its keys are also its values.
        if tokens := dimension(ratio):
            return LayerCache(1, keys, 0, tokens_per_entry=tokens)
        return LayerCache(1, keys, 0, number(config, *WINDOW_KEYS))
    values = number(config, "swa_v_head_dim" if sliding else "v_head_dim") or keys
    return LayerCache(_kv_heads(config, index, heads, sliding), keys, values, window)


def _state_elements(config: ConfigValues, hidden: int, heads: int) -> int:
    """What one recurrent layer keeps for one sequence: its state, and the last inputs of its convolution."""
    kernel = number(config, "linear_conv_kernel_dim", "conv_kernel", "mamba_d_conv") or 4
    if value_heads := number(config, "linear_num_value_heads"):
        key_dim, values = number(config, "linear_key_head_dim"), number(config, "linear_value_head_dim")
        keys = number(config, "linear_num_key_heads") * key_dim
        return value_heads * values * key_dim + (kernel - 1) * (2 * keys + value_heads * values)
    if state := number(config, *_STATE_SIZE_KEYS):
        inner = number(config, "mamba_d_ssm") or (
            number(config, "mamba_num_heads") * number(config, "mamba_head_dim")
        )
        inner = inner or hidden * (number(config, "mamba_expand", "expand") or 2)
        return inner * state + (kernel - 1) * (
            inner + 2 * number(config, "n_groups", "mamba_n_groups") * state
        )
    linear = section(config, "linear_attn_config") or config
    return (number(linear, "num_heads") or heads) * number(linear, "head_dim") ** 2


def _with_caches(shape: Shape, caches: tuple[LayerCache, ...]) -> Shape:
    """The shape with these layers, and with the totals that describe them."""
    cached = [cache for cache in caches if cache.heads]
    plain = LayerCache(shape.kv_heads or 1, shape.kv_width)
    widest = max(cached, key=lambda cache: cache.heads, default=plain)
    return replace(
        shape,
        layer_caches=caches,
        kv_heads=widest.heads,
        kv_width=widest.key_dim + widest.value_dim,
        cached_layers=len(cached),
        sliding_layers=sum(cache.window > 0 for cache in cached),
        window=max((cache.window for cache in cached), default=0),
    )


def with_layers(shape: Shape, config: ConfigValues) -> Shape:
    """The shape, completed with what the configuration says of each layer."""
    if is_encoder(config):
        one = _with_caches(shape, (_layer_cache(config, 0, _FULL, shape.hidden, shape.heads),))
        return replace(_with_caches(one, ()), is_encoder=True)
    kinds = [_kind(config, index) for index in range(shape.layers)]
    own = max(0, shape.layers - number(config, "num_kv_shared_layers"))  # The rest read an earlier layer's.
    caches = tuple(
        _layer_cache(config, n, kind, shape.hidden, shape.heads) for n, kind in enumerate(kinds[:own])
    )
    recurrent = kinds.count(_RECURRENT)
    if not recurrent and number(
        config, *_STATE_SIZE_KEYS
    ):  # In the layers that do not attend, or else in all.
        recurrent = sum(not cache.heads for cache in caches) or shape.layers
    unread = any(
        value and key not in _READ and _BEARS_ON_CACHE.search(key[:64]) for key, value in config.items()
    )
    return replace(
        _with_caches(shape, caches),
        windows_are_chunks=bool(number(config, "attention_chunk_size")),
        state_layers=recurrent,
        state_elements=_state_elements(config, shape.hidden, shape.heads) if recurrent else 0,
        cache_understood=not unread and None not in kinds,
    )


def _corrected(cache: LayerCache, key_width: int) -> LayerCache:
    if not cache.value_dim or not cache.key_dim or not cache.heads:
        return cache  # It does not keep what the key projection gives.
    if key_width <= cache.heads * cache.key_dim and key_width % cache.key_dim == 0:
        return replace(cache, heads=key_width // cache.key_dim)
    key_dim = key_width // cache.heads
    return replace(cache, key_dim=key_dim, value_dim=cache.value_dim * key_dim // cache.key_dim)


def with_key_widths(shape: Shape, key_widths: Mapping[int, int]) -> Shape:
    """The shape, corrected by the outputs of every layer's key projection. Tensors have no defaults."""
    if not key_widths or not shape.layer_caches:
        return shape
    caches = (_corrected(cache, key_widths.get(n, 0)) for n, cache in enumerate(shape.layer_caches))
    return _with_caches(shape, tuple(caches))
