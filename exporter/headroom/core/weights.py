"""What is kept of a model: a few sums, however many tensors it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

# What decides whether a tensor is loaded, quantized and split over devices.
TensorRole = Literal[
    "embedding",
    "head",
    "shared",  # The one embedding of an encoder-decoder,
    "alias",  # and the copies of it that some checkpoints store.
    "linear",
    "key_value",
    "replicated",
    "unused",
    "expert",
    "vision",  # The towers that encode images and sound.
    "lookup",  # Per-layer embeddings.
    "draft",  # Layers that only speculative decoding loads.
]
# `packed` is loaded as it is stored. `unknown` is floats of either 16 or 32 bits.
Storage = Literal["float32", "float16", "bfloat16", "packed", "unknown"]
Format = Literal["safetensors", "pytorch", "gguf", "onnx", "neuron", "torchscript"]

FLOAT_BYTES: Mapping[str, int] = {"float32": 4, "float16": 2, "bfloat16": 2}


class Group(NamedTuple):
    """Tensors that are treated alike, so that only the sum of their sizes is kept."""

    role: TensorRole
    storage: Storage
    layer: int | None = None


@dataclass(frozen=True, slots=True)
class LayerCache:
    """The keys and values that one layer keeps. Without heads, it keeps none."""

    heads: int = 0
    key_dim: int = 0
    value_dim: int = 0  # Zero if the keys serve as values too, as in latent attention.
    window: int = 0  # It attends only to this many tokens. Zero: to all.
    tokens_per_entry: int = 1  # Above 1 in compressed attention.


@dataclass(frozen=True, slots=True)
class Shape:
    """What the KV cache and the activations depend on."""

    layers: int
    hidden: int
    heads: int
    kv_heads: int
    kv_width: int  # Elements cached per token, layer and key-value head.
    intermediate: int
    vocabulary: int
    max_context: int | None
    cached_layers: int  # Encoders and state-space layers keep no keys and values.
    sliding_layers: int = 0
    window: int = 0
    has_experts: bool = False
    layer_caches: tuple[LayerCache, ...] = ()  # In order. If empty, the totals above describe them.
    cache_understood: bool = True  # If not, the layers may keep less than they seem to.
    asks_8_bit_cache: bool = False  # The checkpoint does, and some servers oblige.
    state_layers: int = 0  # Mamba and linear attention.
    state_elements: int = 0  # Kept by each of those, for each sequence.
    unstretched_context: int | None = None  # `max_context` for a server that does not apply YaRN's factor.
    expert_intermediate: int = 0
    experts_per_token: int = 0
    is_encoder: bool = False
    windows_are_chunks: bool = False  # Many releases keep every token of such layers.
    family: str = ""  # The `model_type` of its configuration.
    state_is_float32: bool = False  # The checkpoint asks for that.


@dataclass(frozen=True, slots=True)
class Header:
    """What one file of weights says of itself."""

    format: Format
    groups: Mapping[Group, int]  # Bytes as stored.
    file_bytes: int  # The least that the whole file can be.
    shape: Shape | None = None
    key_widths: Mapping[int, int] = field(default_factory=dict)  # The outputs of key projections, by layer.


class Companion(NamedTuple):
    """A file that a server loads beside its model: a draft, a projector or an adapter."""

    stored_bytes: int | None  # None if it cannot be read.
    shape: Shape | None = None


@dataclass(frozen=True, slots=True)
class Model:
    """The sizes of a whole model, in memory and on disk."""

    format: Format | None
    groups: Mapping[Group, int]  # Of the one set of files that a server would load.
    disk_bytes: int  # Of every file in every format, unpacked, once all have arrived.
    missing_bytes: int = 0  # The part of that which is still to arrive.
    largest_file_bytes: int = 0
    shape: Shape | None = None
    dtype: Storage | None = None  # What its configuration asks to be loaded as.
    quantization: str | None = None  # The method by which it is already quantized.
    unknown: str | None = None  # Why `groups` is only a lower bound.
    archived: bool = False
    files: Mapping[str, int] = field(default_factory=dict)  # Sizes by name, of the files that are there.
    unlisted_bytes: int = 0  # Of small files that were left out of `files`, to bound it.
    draft_bytes: int = 0  # Beside `groups`: the layers that only speculative decoding loads.
    companions: tuple[Companion, ...] = ()  # Those that `Launch.companions` names.

    @property
    def stored_bytes(self) -> int:
        return sum(self.groups.values())

    def as_companion(self) -> Companion:
        return Companion(self.stored_bytes, self.shape)
