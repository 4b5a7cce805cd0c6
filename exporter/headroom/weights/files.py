"""One file of a model, wherever it lives, and which parser its name calls for."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from headroom.core.weights import Format, Header
from headroom.weights import gguf, pytorch, safetensors
from headroom.weights.errors import MalformedError, TruncatedError
from headroom.weights.safetensors import Index
from headroom.weights.shape import Configuration, read_configuration
from headroom.weights.stream import read_exactly

INDEX_SUFFIX = ".index.json"
CONFIGURATION = "config.json"

Content = Header | Index | Configuration | None

_FORMATS: dict[str, Format] = {
    ".safetensors": "safetensors",
    ".bin": "pytorch",
    ".pt": "pytorch",
    ".pth": "pytorch",
    ".ckpt": "pytorch",
    ".gguf": "gguf",
    ".onnx": "onnx",
    ".onnx_data": "onnx",
    ".neff": "neuron",
    ".neuron": "neuron",
}
_NOT_WEIGHTS = re.compile(r"\.|training_args|optimizer|scheduler|scaler|rng_state|openvino_|tokenizer")
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True, slots=True)
class File:
    """A model's file on disk, in an archive or on the Hub, with a function that parses its header."""

    name: str  # Relative to the model, with slashes.
    size: int
    read: Callable[[], Content]  # Raises MalformedError. Only the files that would be loaded are read.


def no_content() -> Content:
    """The `read` of a file that has no header."""
    return None


def format_of(name: str) -> Format | None:
    """The format of a file of weights or of their index, by its name."""
    base = posixpath.basename(name).lower().removesuffix(INDEX_SUFFIX).replace(".onnx.data", ".onnx")
    return None if _NOT_WEIGHTS.match(base) else _FORMATS.get(posixpath.splitext(base)[1])


def is_parsed(name: str) -> bool:
    """Whether a file of this name is weights, their index or their configuration."""
    return format_of(name) is not None or posixpath.basename(name) == CONFIGURATION


def parse(name: str, file: IO[bytes], size: int, *, streamed: bool = False) -> Content:
    """Read a file's header. `streamed` says that only the start of the file can be read cheaply."""
    start = file.read(len(_LFS_POINTER))
    file.seek(0)
    if not start:
        raise TruncatedError("it is empty")
    if start == _LFS_POINTER:
        raise MalformedError("a Git LFS pointer, not the file itself; run `git lfs pull`")
    if start.lower().startswith((b"<!doctype", b"<html", b"<?xml ")):
        raise MalformedError("a web page, probably the error from a failed download")
    if name.endswith(INDEX_SUFFIX):
        return safetensors.stream_index(file, size)
    if posixpath.basename(name) == CONFIGURATION:
        return read_configuration(read_exactly(file, size))
    kind = "gguf" if start.startswith(gguf.MAGIC) else format_of(name)
    if kind == "safetensors":
        return safetensors.read_header(file)
    if kind == "gguf":
        return gguf.read_header(file, size)
    if kind == "pytorch":
        return pytorch.read_header(file, size, streamed=streamed)
    return pytorch.by_size(kind, size) if kind else None
