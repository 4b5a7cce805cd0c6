"""Chooses, among all of a model's files, those that a server would load."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from headroom.core.weights import Format
from headroom.weights.errors import MalformedError
from headroom.weights.files import INDEX_SUFFIX, File, format_of

_PREFERENCE: tuple[Format, ...] = ("neuron", "safetensors", "pytorch", "gguf", "onnx")
_USUAL_STEMS = ("model", "pytorch_model", "diffusion_pytorch_model")
_ADAPTER = "adapter_model"
_SHARD = re.compile(r"[-_](\d{1,6})-of-(\d{1,6})$")
# Meta's checkpoints have a file for each rank, and a model traced for Neuron one for each graph.
_PART = re.compile(r"^consolidated\.\d+$|neuron")
_VERSION = re.compile(r"(?:checkpoint-)?(\d{1,9})")
# These mark a pipeline or a model repository, in which every model is loaded.
_COLLECTIONS = ("model_index.json", "config.pbtxt")


@dataclass(slots=True)
class Checkpoint:
    """The shards of one set of weights, with their index."""

    folder: str
    format: Format
    stem: str
    shards: list[File] = field(default_factory=list)
    index: File | None = None
    shard_count: int = 1  # As the shards' names state it.
    doubt: str | None = None  # Why more than this may be loaded.

    @property
    def complete(self) -> bool:
        return len(self.shards) >= self.shard_count


def _checkpoints(files: Sequence[File]) -> list[Checkpoint]:
    found: dict[tuple[str, Format, str], Checkpoint] = {}
    for file in files:
        if (kind := format_of(file.name)) is None:
            continue
        folder, base = posixpath.split(file.name)
        stem = posixpath.splitext(base.removesuffix(INDEX_SUFFIX).replace(".onnx.data", ".onnx"))[0]
        numbered = _SHARD.search(stem)
        key = folder, kind, _SHARD.sub("", stem)
        checkpoint = found.setdefault(key, Checkpoint(*key))
        if base.endswith(INDEX_SUFFIX):
            checkpoint.index = file
        else:
            checkpoint.shards.append(file)
            checkpoint.shard_count = int(numbered[2]) if numbered else checkpoint.shard_count
    return list(found.values())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:4]) + (", ..." if len(names) > 4 else "")


def _ambiguous(names: Sequence[str]) -> MalformedError:
    return MalformedError(f"holds {len(names)} models ({_listed(names)}); name the one to load")


def _in_one_folder(checkpoints: list[Checkpoint], prefer: Format | None) -> list[Checkpoint]:
    checkpoints = [c for c in checkpoints if c.stem != _ADAPTER] or checkpoints
    best = min(checkpoints, key=lambda c: (c.format != prefer, not c.complete, _PREFERENCE.index(c.format)))
    rivals = [c for c in checkpoints if c.format == best.format]
    if usual := [c for c in rivals if c.stem in _USUAL_STEMS or c.index]:
        return [min(usual, key=lambda c: (not c.complete, c.stem not in _USUAL_STEMS))]
    # `encoder_fp16` beside `encoder` is the same weights again.
    stems = {c.stem for c in rivals}
    parts = [c for c in rivals if not any(c.stem[: m.start()] in stems for m in re.finditer(r"[._]", c.stem))]
    models = [c.stem for c in parts if "mmproj" not in c.stem]
    if models == [_ADAPTER]:
        return [replace(parts[0], doubt="this is an adapter, so check its base model")]
    if len(models) < 2 or best.format == "neuron" or all(_PART.search(stem) for stem in models):
        return parts
    if best.format == "gguf":
        raise _ambiguous(models)
    largest = max(parts, key=lambda c: sum(shard.size for shard in c.shards))
    return [
        replace(largest, doubt=f"{_listed(models)} may be parts or alternatives, so name the file to load")
    ]


def _without_older_versions(folders: list[str]) -> list[str]:
    newest: dict[str, tuple[int, str]] = {}
    for folder in folders:
        parent, base = posixpath.split(folder)
        version = _VERSION.fullmatch(base)
        key, entry = (f"{parent}/", (int(version[1]), folder)) if version else (folder, (0, folder))
        newest[key] = max(newest.get(key, entry), entry)
    return [folder for _, folder in newest.values()]


def select(files: Sequence[File], prefer: Format | None = None) -> list[Checkpoint]:
    """The checkpoints that would be loaded. Raise MalformedError if the choice is ambiguous."""
    by_folder: dict[str, list[Checkpoint]] = defaultdict(list)
    for checkpoint in _checkpoints(files):
        by_folder[checkpoint.folder].append(checkpoint)
    folders = _without_older_versions(list(by_folder))
    if any(posixpath.basename(file.name) in _COLLECTIONS for file in files):
        folders = [folder for folder in folders if folder] or folders
    elif folders:
        # Folders below a model, such as `onnx` and `original`, hold its weights in other formats.
        depth = {folder: folder.count("/") + bool(folder) for folder in folders}
        least = min(depth.values())
        folders = [folder for folder in folders if depth[folder] == least]
        if len(folders) > 1:
            raise _ambiguous(folders)
    return [checkpoint for folder in folders for checkpoint in _in_one_folder(by_folder[folder], prefer)]
