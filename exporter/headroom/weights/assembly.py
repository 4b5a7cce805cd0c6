"""Adds up a model's files, allowing for those that have not arrived."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from headroom.core.errors import InputError
from headroom.core.units import format_size
from headroom.core.weights import FLOAT_BYTES, Format, Group, Header, Model, Shape, Storage, TensorRole
from headroom.weights.errors import MalformedError, TruncatedError
from headroom.weights.files import CONFIGURATION, Content, File
from headroom.weights.layers import with_key_widths
from headroom.weights.safetensors import Index
from headroom.weights.selection import Checkpoint, select
from headroom.weights.shape import Configuration

_DRAFT = Group("draft", "packed")


class NoWeightsError(InputError):
    """The path holds no model weights, or none yet."""


def _without_unloaded(
    groups: Mapping[Group, int], config: Configuration, shape: Shape | None
) -> Counter[Group]:
    """Leave out second copies of tied weights, and mark the layers kept for speculative decoding."""
    roles = {group.role for group in groups}
    dropped = {"unused", "alias"} if "shared" in roles else {"unused"}
    if config.tied and roles & {"embedding", "shared"}:
        dropped.add("head")
    kept: Counter[Group] = Counter()
    for group, size in groups.items():
        if shape and group.layer is not None and group.layer >= shape.layers:
            kept[_DRAFT] += size
        elif group.role not in dropped:
            kept[_DRAFT if group.role == "draft" else group._replace(layer=None)] += size
    return kept


def _estimate_missing_shards(
    size: int, embeddings: Sequence[Group], seen: Counter[Group], config: Configuration
) -> Counter[Group]:
    """Describe the shards that are known only from their index."""
    commonest = seen.most_common(1)[0][0].storage if seen else None
    floats: Storage = commonest if commonest and commonest in FLOAT_BYTES else config.dtype or "unknown"
    groups: Counter[Group] = Counter()
    if config.shape and floats in FLOAT_BYTES:
        each = config.shape.vocabulary * config.shape.hidden * FLOAT_BYTES[floats]
        for group in embeddings:
            groups[group._replace(storage=floats)] += min(each, size - groups.total())
    rest: TensorRole = "expert" if config.shape and config.shape.has_experts else "linear"
    groups[Group(rest, "packed" if config.quantization else floats)] += size - groups.total()
    return groups


@dataclass
class _Assembly:
    """The running totals of a model's files. `unknown` says why they may be incomplete."""

    origin: str
    files: Mapping[str, File]
    arriving: bool
    groups: Counter[Group] = field(default_factory=Counter)
    headers: list[Header] = field(default_factory=list)
    missing_bytes: int = 0
    largest_file_bytes: int = 0
    unknown: str | None = None
    all_headers_read: bool = True

    def shape(self, config: Configuration) -> Shape | None:
        return next((header.shape for header in self.headers if header.shape), config.shape)

    def _reject(self, file: File, error: MalformedError) -> None:
        message = f"{posixpath.join(self.origin, file.name)}: {error}"
        if not self.arriving:
            raise InputError(message) from None
        self.unknown = self.unknown or message

    def _read(self, file: File | None) -> Content:
        try:
            return file.read() if file else None
        except MalformedError as error:
            assert file is not None
            self._reject(file, error)
            return None

    def configuration(self, folder: str) -> Configuration:
        config = self._read(self.files.get(posixpath.join(folder, CONFIGURATION)))
        return config if isinstance(config, Configuration) else Configuration()

    def _header(self, shard: File) -> Header | None:
        header = self._read(shard)
        if not isinstance(header, Header):
            path = posixpath.join(self.origin, shard.name)
            self.unknown = self.unknown or f"{path} is not in a format whose header can be read"
            return None
        if header.file_bytes > shard.size and not self.arriving:
            sizes = f"it has {format_size(shard.size)} of {format_size(header.file_bytes)}"
            self._reject(shard, TruncatedError(f"{sizes}, {header.file_bytes - shard.size:,} bytes short"))
        self.headers.append(header)
        self.largest_file_bytes = max(self.largest_file_bytes, header.file_bytes)
        return header

    def add(self, checkpoint: Checkpoint, config: Configuration) -> None:
        index = self._read(checkpoint.index)
        unknown_before, shards = self.unknown, checkpoint.shards
        listed: dict[str, tuple[Group, ...]] = {}
        if isinstance(index, Index):
            listed = {posixpath.join(checkpoint.folder, name): e for name, e in index.embeddings.items()}
            named = [self.files[name] for name in listed if name in self.files]
            if named or not (shards and checkpoint.complete):
                shards = named
            else:
                listed = {}  # An index left over from before the model was saved again.
        groups: Counter[Group] = Counter()
        unread_bytes = 0
        for shard in shards:
            if header := self._header(shard):
                groups.update(header.groups)
                self.missing_bytes += max(0, header.file_bytes - shard.size)
                listed.pop(shard.name, None)
            else:
                unread_bytes += shard.size

        if listed and isinstance(index, Index) and index.total_bytes:
            rest = max(0, index.total_bytes - groups.total())
            embeddings = [group for shard in listed.values() for group in shard]
            groups.update(_estimate_missing_shards(rest, embeddings, groups, config))
            if any(name not in self.files for name in listed) or self.arriving:
                self.missing_bytes += max(0, rest - unread_bytes)
            self.largest_file_bytes = max(self.largest_file_bytes, rest // len(listed))
            self.unknown = unknown_before
        elif listed or not (shards and len(shards) >= checkpoint.shard_count):
            self.unknown = (
                self.unknown or f"shards of {checkpoint.stem} are missing, and no index gives their size"
            )
        self.unknown = self.unknown or checkpoint.doubt
        self.all_headers_read &= not listed and not self.unknown
        self.groups.update(_without_unloaded(groups, config, self.shape(config)))


def assemble(
    origin: str, files: Sequence[File], *, prefer: Format | None = None, arriving: bool = False
) -> Model:
    """Sum the headers of the files that would be loaded.

    With `arriving`, a short file is one still being written, and an unreadable one is no error.
    """
    try:
        checkpoints = select(files, prefer)
    except MalformedError as error:
        raise InputError(f"{origin}: {error}") from None
    if not checkpoints:
        raise NoWeightsError(f"{origin}: holds no safetensors, PyTorch, GGUF, ONNX or Neuron weights")
    assembly = _Assembly(origin, {file.name: file for file in files}, arriving)
    configs = {folder: assembly.configuration(folder) for folder in {c.folder for c in checkpoints}}
    for checkpoint in checkpoints:
        assembly.add(checkpoint, configs[checkpoint.folder])

    config = next(iter(configs.values())) if len(configs) == 1 else Configuration()
    main = max(assembly.headers, key=lambda header: header.file_bytes, default=None)
    kind = main.format if main else checkpoints[0].format
    shape, draft_bytes = assembly.shape(config), assembly.groups.pop(_DRAFT, 0)
    if shape and assembly.all_headers_read:
        widths = (pair for header in assembly.headers for pair in header.key_widths.items())
        shape = with_key_widths(shape, dict(sorted(widths)))
    if shape and not config.quantization and kind == "safetensors":
        # ModelOpt describes its quantization, and its cache's, in a file of its own.
        shape = replace(shape, asks_8_bit_cache="hf_quant_config.json" in assembly.files)
    return Model(
        format="neuron" if config.neuron and kind == "torchscript" else kind,
        groups=dict(assembly.groups),
        disk_bytes=sum(file.size for file in files) + assembly.missing_bytes,
        missing_bytes=assembly.missing_bytes,
        largest_file_bytes=assembly.largest_file_bytes,
        shape=shape,
        dtype=config.dtype,
        quantization=config.quantization,
        unknown=assembly.unknown,
        files={file.name: file.size for file in files},
        draft_bytes=draft_bytes,
    )
