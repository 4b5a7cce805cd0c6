"""GGUF, versions 2 and 3: typed metadata, a table of tensors, then their data."""

import math
import re
import struct
from collections import Counter
from typing import IO

from headroom.core.weights import Group, Header, TensorRole
from headroom.weights.config_values import MAX_LAYERS
from headroom.weights.errors import MalformedError, TruncatedError
from headroom.weights.shape import shape_from_gguf
from headroom.weights.stream import (
    CHUNK_BYTES,
    MAX_STREAMED_HEADER_BYTES,
    check_header_size,
    read_chunks,
    read_exactly,
)

MAGIC = b"GGUF"
MAX_ENTRIES = 100_000
MAX_ARRAY_LENGTH = 4_000_000  # Vocabularies are the longest.

_U32, _U64, _STRING, _ARRAY = 4, 10, 8, 9
_SCALARS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("BbHhIif?..Qqd") if code != "."}
_ROLES: dict[str, TensorRole] = {
    "token_embd.weight": "embedding",
    "output.weight": "head",
    "per_layer_token_embd.weight": "lookup",
}
_BLOCK = re.compile(r"blk\.([0-9]{1,4})\.")
_KEPT_TEXT_BYTES = 256
_MAX_RANK = 4
# By ggml type: elements in a block, and its bytes.
_BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 9: (32, 40),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110),
    22: (256, 82), 23: (256, 136), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8),
    29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36), 41: (128, 18),
}  # fmt: skip


class _HeaderReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.position = 0

    def _advance(self, size: int) -> None:
        self.position += size
        check_header_size(self.position, MAX_STREAMED_HEADER_BYTES)

    def take(self, size: int) -> bytes:
        self._advance(size)
        return read_exactly(self._file, size)

    def skip(self, size: int) -> None:
        self._advance(size)
        for _ in read_chunks(self._file, size):
            pass

    def _skip_strings(self, count: int) -> None:
        """Pass over a vocabulary. It is most of a header, so this loop avoids the methods above."""
        read, position = self._file.read, self.position
        for _ in range(count):
            prefix = read(8)
            length = int.from_bytes(prefix, "little")
            position += 8 + length
            if length > CHUNK_BYTES or position > MAX_STREAMED_HEADER_BYTES:
                self.position = position - length
                self.skip(length)
            elif len(prefix) + len(read(length)) < 8 + length:
                raise TruncatedError
        self.position = position

    def integer(self, kind: int) -> int:
        return int.from_bytes(self.take(_SCALARS[kind].size), "little")

    def count(self, what: str, limit: int, kind: int = _U64) -> int:
        count = self.integer(kind)
        if count > limit:
            raise MalformedError(f"its header claims {count:,} {what}, above the limit of {limit:,}")
        return count

    def text(self) -> str:
        """The start of a string: a whole tokenizer may be stored as one."""
        length = self.integer(_U64)
        check_header_size(length, MAX_STREAMED_HEADER_BYTES)
        start = self.take(min(length, _KEPT_TEXT_BYTES))
        self.skip(length - len(start))
        return start.decode(errors="replace")

    def value(self, kind: int) -> object:
        if kind == _STRING:
            return self.text()
        if kind == _ARRAY:
            return self._array()
        if kind not in _SCALARS:
            raise MalformedError(f"its header has a value of unknown type {kind}")
        return _SCALARS[kind].unpack(self.take(_SCALARS[kind].size))[0]

    def _array(self) -> object:
        """A list of numbers if short enough to have one per layer, otherwise its length."""
        kind, length = self.integer(_U32), self.count("array items", MAX_ARRAY_LENGTH)
        if kind == _STRING:
            self._skip_strings(length)
            return length
        if kind not in _SCALARS:
            raise MalformedError(f"its header has an array of unsupported type {kind}")
        if length > MAX_LAYERS:
            self.skip(length * _SCALARS[kind].size)
            return length
        return [item for (item,) in _SCALARS[kind].iter_unpack(self.take(length * _SCALARS[kind].size))]


def _group(name: str) -> Group:
    role: TensorRole = "expert" if "_exps." in name or ".experts." in name else _ROLES.get(name, "linear")
    block = _BLOCK.match(name)
    return Group(role, "packed", int(block[1]) if block else None)


def read_header(file: IO[bytes], size: int) -> Header:
    """Sum a GGUF file's tensors, and read the model's shape. Raise MalformedError if it is invalid."""
    reader = _HeaderReader(file)
    if reader.take(len(MAGIC)) != MAGIC:
        raise MalformedError("not a GGUF file")
    if (version := reader.integer(_U32)) not in (2, 3):
        raise MalformedError(f"GGUF version {version} is not supported, only 2 and 3 in little-endian")
    tensors, entries = reader.count("tensors", MAX_ENTRIES), reader.count("metadata entries", MAX_ENTRIES)
    metadata = {reader.text(): reader.value(reader.integer(_U32)) for _ in range(entries)}

    groups: Counter[Group] = Counter()
    data_bytes, all_known = 0, True
    for _ in range(tensors):
        name = reader.text()
        elements = math.prod(reader.integer(_U64) for _ in range(reader.count("dimensions", _MAX_RANK, _U32)))
        kind, offset = reader.integer(_U32), reader.integer(_U64)
        all_known &= kind in _BLOCKS
        block_elements, block_bytes = _BLOCKS.get(kind, (1, 0))
        stored = elements // block_elements * block_bytes
        groups[_group(name)] += stored
        data_bytes = max(data_bytes, offset + stored)
    if groups.total() > data_bytes:
        raise MalformedError("the tensors in its header overlap")
    if not all_known:  # A newer type: the rest of the file is its data.
        groups[Group("linear", "packed")] += max(0, size - reader.position - groups.total())
    alignment = metadata.get("general.alignment")
    padding = -reader.position % (alignment if isinstance(alignment, int) and alignment > 0 else 32)
    file_bytes = reader.position + (padding + data_bytes if tensors else 0)
    return Header("gguf", groups, file_bytes, shape_from_gguf(metadata))
