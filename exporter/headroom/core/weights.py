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


@dataclass(frozen=True, slots=True)
class Header:
    """What one file of weights says of itself."""

    format: Format
    groups: Mapping[Group, int]  # Bytes as stored.
    file_bytes: int  # The least that the whole file can be.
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

    @property
    def stored_bytes(self) -> int:
        return sum(self.groups.values())
