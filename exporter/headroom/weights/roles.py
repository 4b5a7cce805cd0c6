"""Sorts tensors by what servers do with them, going by the names that transformers gives."""

import re
from collections.abc import Sequence
from functools import lru_cache

from headroom.core.weights import Group, Storage, TensorRole

_NAME_TAIL_LENGTH = 256  # The telling part of a name is its end, and searching a huge one would be slow.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LAYER = re.compile(r"(?:(?:model|language_model|backbone)\.){1,3}layers\.(\d{1,4})\.")
_OPTIMIZER_STATE = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer")
_ATTENTION_MASKS = ("attn.bias", "attention.bias")
_ALIASES = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
_HEAD = re.compile(r"(^|\.)(lm_head|embed_out|output_layer|proj_out|predictions)(\.decoder)?\.weight$")
_EMBEDDING = re.compile(r"(embed(dings?|_tokens|_in|_positions)?|wte|wpe|^embed)\.weight$")
# Routers and the low-rank projections of latent attention are whole on every device.
_REPLICATED = re.compile(r"\.(gate|router|q_a_proj|kv_a_proj_with_mqa|wq_a|compressor|indexer)\.")
_KEY_VALUE = re.compile(r"\.(k_proj|v_proj|wk|wv)\.")
_TOWER = re.compile(r"(^|\.)(visual|vision_tower|vision_model|vision_encoder|audio_tower)\.")
_KEY_PROJECTION = re.compile(r"(?:self_attn|attention|mixer)\.k_proj\.(weight|weight_packed|scales)")


@lru_cache(maxsize=1024)
def _role(pattern: bytes, rank: int) -> TensorRole:
    """`pattern` is a name with its digits zeroed, so that all layers and experts share one cache entry."""
    name = pattern.decode(errors="replace")
    if name.startswith(("mtp.", "model.mtp")):
        return "draft"
    if name in _OPTIMIZER_STATE or (rank == 4 and name.endswith(_ATTENTION_MASKS)):
        return "unused"
    if _TOWER.search(name):
        return "vision"
    if rank < 2 or _REPLICATED.search(name):
        return "replicated"
    if name in ("shared.weight", "model.shared.weight"):
        return "shared"
    if name.endswith(_ALIASES):
        return "alias"
    if name in ("output.weight", "head.weight") or _HEAD.search(name):
        return "head"
    if _EMBEDDING.search(name):
        return "embedding"
    if ".experts." in name:
        return "expert"
    return "key_value" if _KEY_VALUE.search(name) else "linear"


def group_of(name: str, storage: Storage, shape: Sequence[int]) -> Group:
    """The role, storage type and layer under which a tensor's bytes are summed."""
    layer = _LAYER.match(name)
    if name.endswith("absmax"):  # bitsandbytes keeps its scales in 32 bits whatever the model's dtype.
        storage = "packed"
    pattern = name[-_NAME_TAIL_LENGTH:].encode(errors="replace").translate(_DIGITS_TO_ZERO)
    return Group(_role(pattern, len(shape)), storage, int(layer[1]) if layer else None)


def key_width(name: str, shape: Sequence[int]) -> int:
    """The outputs of a layer's key projection, if this tensor shows them. Quantizers pack only the inputs."""
    layer = _LAYER.match(name)
    part = layer and len(shape) == 2 and _KEY_PROJECTION.fullmatch(name, layer.end())
    if not part or shape[1] == 1:  # bitsandbytes flattens its weights.
        return 0
    return shape[1] if part[1] == "scales" else shape[0]
