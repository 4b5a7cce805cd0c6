"""safetensors: an 8-byte length, then that much JSON. A sharded model has an index beside its shards.

Both name every tensor, and a mixture of experts has hundreds of thousands, so both are read as streams.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Annotated, Any

import msgspec

from headroom.core.text import decode_chunks
from headroom.core.units import format_size
from headroom.core.weights import Group, Header, Storage
from headroom.weights.errors import MalformedError
from headroom.weights.roles import group_of, key_width
from headroom.weights.stream import (
    MAX_FILES,
    MAX_JSON_VALUE_BYTES,
    MAX_NAME_LENGTH,
    read_chunks,
    read_exactly,
)

MAX_INDEX_DEPTH = 64
MAX_EMBEDDINGS_PER_SHARD = 8

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**60)]
_FLOATS: dict[str, Storage] = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_LAST_ENTRY_END = re.compile(rb'.*\}\s*(,)\s*"', re.DOTALL)


class _TensorEntry(msgspec.Struct, gc=False):
    dtype: str
    shape: list[_Count]
    data_offsets: tuple[_Count, _Count]


_decode_entries = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_tensor = msgspec.json.Decoder(_TensorEntry).decode


@dataclass(frozen=True, slots=True)
class Index:
    """What a shard index says of a model whose shards may not have arrived."""

    total_bytes: int | None
    embeddings: dict[str, tuple[Group, ...]]  # Every shard, with the vocabulary-sized tensors in it.


def _check_value_size(size: int) -> None:
    if size > MAX_JSON_VALUE_BYTES:
        raise ValueError(f"it is damaged, or has a value above {format_size(MAX_JSON_VALUE_BYTES)}")


def _entry_batches(chunks: Iterable[bytes]) -> Iterator[dict[str, msgspec.Raw]]:
    """Decode one JSON object of objects in batches, which is several times faster than event by event.

    The text is cut after what looks like the end of an entry. Only a true end gives valid JSON once closed.
    """
    pending = bytearray()
    for chunk in chunks:
        start = len(pending)
        pending += chunk
        if start and (end := _LAST_ENTRY_END.match(pending, start)):
            comma = end.start(1)
            try:
                yield _decode_entries(pending[:comma] + b"}")
                pending[: comma + 1] = b"{"
            except msgspec.DecodeError:
                pass  # Cut inside a value, or damaged: what follows will tell.
        _check_value_size(len(pending))
    yield _decode_entries(pending)


def read_header(file: IO[bytes]) -> Header:
    """Sum a safetensors file's tensors by group. Raise MalformedError if its header is invalid."""
    length = int.from_bytes(read_exactly(file, 8), "little")
    groups: Counter[Group] = Counter()
    key_widths: dict[int, int] = {}
    data_bytes = 0
    try:
        for entries in _entry_batches(read_chunks(file, length)):
            entries.pop("__metadata__", None)
            for name, entry in entries.items():
                tensor = _decode_tensor(entry)
                start, end = tensor.data_offsets
                if end < start:
                    raise MalformedError("a tensor in its header ends before it starts")
                group = group_of(name, _FLOATS.get(tensor.dtype, "packed"), tensor.shape)
                groups[group] += end - start
                is_key = group.role == "key_value" and (width := key_width(name, tensor.shape))
                if is_key and group.layer is not None:
                    key_widths[group.layer] = max(width, key_widths.get(group.layer, 0))
                if end > data_bytes:
                    data_bytes = end
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"not a safetensors header: {error}") from None
    if groups.total() > data_bytes:
        raise MalformedError("the tensors in its header overlap")
    return Header("safetensors", groups, 8 + length + data_bytes, key_widths=key_widths)


def _json_events(chunks: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    """Yield ijson's events. Raise ValueError if the text is not JSON."""
    import ijson

    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, use_float=True)
    value_bytes = 0
    try:
        for text in decode_chunks(chunks):
            parser.send(text.encode())
            value_bytes = 0 if events else value_bytes + len(text)
            _check_value_size(value_bytes)
            yield from events
            events.clear()
        parser.close()
    except ijson.JSONError as error:
        raise ValueError(str(error).partition("\n")[0]) from None  # Its further lines quote the file.
    finally:
        with suppress(ijson.JSONError):  # Left half way, it would complain when collected.
            parser.close()


def _section_values(events: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, str, object]]:
    """Yield the section, key and value of each scalar in an object of objects."""
    depth, section, key = 0, "", ""
    for event, value in events:
        if event == "map_key":
            if depth == 1:
                section, key = value, ""
            else:
                key = value
        elif event in ("start_map", "start_array"):
            if (depth := depth + 1) > MAX_INDEX_DEPTH:
                raise ValueError(f"it is nested more than {MAX_INDEX_DEPTH} deep")
        elif event in ("end_map", "end_array"):
            depth -= 1
        elif depth == 2 and key:
            yield section, key, value


def _add_tensor(embeddings: dict[str, tuple[Group, ...]], name: str, shard: object) -> None:
    if not isinstance(shard, str) or len(shard) > MAX_NAME_LENGTH:
        raise ValueError("its weight_map has a value that is not a file's name")
    if shard not in embeddings:
        if len(embeddings) >= MAX_FILES:
            raise MalformedError(f"its weight_map names more than {MAX_FILES:,} shards")
        embeddings[shard] = ()
    if "layer" not in name and name.endswith(".weight") and "pos" not in name and "_type" not in name:
        group = group_of(name, "unknown", (0, 0))
        has_room = len(embeddings[shard]) < MAX_EMBEDDINGS_PER_SHARD
        if has_room and group.role in ("embedding", "head", "shared", "alias"):
            embeddings[shard] += (group,)


def stream_index(file: IO[bytes], size: int) -> Index:
    """Read a shard index of `size` bytes. PyTorch's shards have one of the same form."""
    total_bytes = None
    embeddings: dict[str, tuple[Group, ...]] = {}
    try:
        for section, key, value in _section_values(_json_events(read_chunks(file, size))):
            if section == "weight_map":
                _add_tensor(embeddings, key, value)
            elif (section, key) == ("metadata", "total_size") and value is not None:
                total_bytes = msgspec.convert(value, _Count, strict=False)
    except ValueError as error:
        raise MalformedError(f"not a shard index, or a truncated one: {error}") from None
    if not embeddings:
        raise MalformedError("its weight_map names no shards")
    return Index(total_bytes, embeddings)


def read_index(text: bytes) -> Index:
    """Read a shard index that is already in memory."""
    return stream_index(io.BytesIO(text), len(text))
