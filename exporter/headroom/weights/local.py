"""A model on this machine: a folder, one file, an archive or a Hugging Face cache."""

import errno
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from headroom.core.errors import InputError
from headroom.core.launch import Variant
from headroom.core.text import decode_text
from headroom.core.weights import Format, Header, Model
from headroom.weights.assembly import NoWeightsError, assemble
from headroom.weights.cache import SizedCache
from headroom.weights.errors import MalformedError
from headroom.weights.files import (
    CONFIGURATION,
    INDEX_SUFFIX,
    Content,
    File,
    format_of,
    is_parsed,
    no_content,
    parse,
)
from headroom.weights.hub_downloads import begun_bytes_to_come
from headroom.weights.stream import MAX_FILES
from headroom.weights.variants import files_of_variant

MAX_DEPTH = 8
MAX_CACHED_ITEMS = 30_000  # Groups in headers and shards in indexes, of about 200 bytes each.
ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar", ".mar", ".zip")
HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")

ArchiveOpener = Callable[[Path], AbstractContextManager[IO[bytes]]]

# What the Hub client, browsers and `aws s3 cp` call a file until it is whole.
_IN_PROGRESS = re.compile(r"\.(incomplete|part|partial|crdownload|tmp)$|\.(safetensors|bin|gguf)\.\w{6,8}$")
_SHARD_NUMBER = re.compile(r"\d+(?=-of-\d+\.)")
_ITEMS_PER_CACHE_ENTRY = 4  # What an entry costs by itself.

_Identity = tuple[int, int, int, int]  # Device, inode, size, ctime.
_parsed_files: SizedCache[Content] = SizedCache(MAX_CACHED_ITEMS)


def _cause(error: OSError) -> str:
    return "a symlink loop" if error.errno == errno.ELOOP else error.strerror or str(error)


def walk(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield every regular file below `folder`, through symlinks, by relative name. Holds no listing."""
    entries_seen = itertools.count(1)

    def visit(name: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, os.stat_result]]:
        path = os.path.join(folder, name)
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                yield name, status
            elif stat.S_ISDIR(status.st_mode) and len(ancestors) <= MAX_DEPTH:
                if (identity := (status.st_dev, status.st_ino)) in ancestors:
                    raise OSError(errno.ELOOP, "")
                with os.scandir(path) as entries:
                    for entry in entries:
                        if next(entries_seen) > MAX_FILES:
                            raise InputError(f"{folder}: holds more than {MAX_FILES:,} files")
                        yield from visit(os.path.join(name, entry.name), (*ancestors, identity))
        except FileNotFoundError:
            pass  # Renamed since it was listed, or a link to a blob that has not arrived.
        except OSError as error:
            if not (name and isinstance(error, PermissionError)):  # Such as lost+found.
                raise InputError(f"{path}: {_cause(error)}") from None

    return visit("", ())


def _identity(status: os.stat_result) -> _Identity:
    """Equal for every link to a file, and different once it is written to."""
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def _parse_file(folder: Path, name: str, identity: _Identity) -> Content:
    path = folder / name
    key = path.name, identity
    if content := _parsed_files.get(key):
        return content
    try:
        with path.open("rb") as file:
            content = parse(path.name, file, identity[2])
    except OSError as error:
        raise MalformedError(_cause(error)) from None
    items = content.groups if isinstance(content, Header) else getattr(content, "embeddings", ())
    _parsed_files.put(key, content, _ITEMS_PER_CACHE_ENTRY + len(items))
    return content


def _file(folder: Path, name: str, status: os.stat_result) -> File:
    if not is_parsed(name):
        return File(name, status.st_size, no_content)
    return File(name, status.st_size, partial(_parse_file, folder, name, _identity(status)))


def hub_cache(environment: Mapping[str, str]) -> Path:
    """Where the Hub client keeps its downloads, in a process with this environment."""
    if named := environment.get("HF_HUB_CACHE") or environment.get("HUGGINGFACE_HUB_CACHE"):
        return Path(named)
    caches = environment.get("XDG_CACHE_HOME") or f"{environment.get('HOME', '/root')}/.cache"
    return Path(environment.get("HF_HOME") or f"{caches}/huggingface", "hub")


def cache_folder(cache: Path, hub_id: str) -> Path:
    """The folder of a Hub model in a Hugging Face cache."""
    return cache / f"models--{hub_id.replace('/', '--')}"


def _children(folder: Path, prefix: str = "") -> Iterator[Path]:
    """Yield the entries of a folder that may not exist. `Path.glob` would first list all, however many."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        for entry in itertools.islice(entries, MAX_FILES):
            if entry.name.startswith(prefix):
                yield folder / entry.name


def _snapshot(folder: Path, revision: str) -> Path:
    """The folder of a revision, if `folder` is a model in a Hugging Face cache or a cache of one model."""
    models = itertools.chain(_children(folder, "models--"), _children(folder / "hub", "models--"))
    cached = list(itertools.islice(models, 2))
    if len(cached) == 1 and not (folder / CONFIGURATION).exists():
        folder = cached[0]
    if not folder.name.startswith("models--") or not any(_children(folder / "snapshots")):
        return folder
    snapshots = _children(folder / "snapshots")
    if (reference := folder / "refs" / revision).is_file():
        with reference.open("rb") as file:
            revision = decode_text(file.read(256)).strip()
    return max(snapshots, key=lambda snapshot: (snapshot.name == revision, snapshot.stat().st_mtime))


def _read_archive(path: Path, prefer: Format | None, opener: ArchiveOpener) -> Model:
    from headroom.weights.archives import list_archive

    try:
        with opener(path) as file:
            return replace(assemble(str(path), list_archive(file), prefer=prefer), archived=True)
    except MalformedError as error:
        raise InputError(f"{path}: {error}") from None


def _related_files(path: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a named file, then its configuration, its other shards and its external data."""
    yield path.name, path.stat()
    if format_of(path.name) is None:
        return
    stem, suffix = os.path.splitext(path.name.removesuffix(INDEX_SUFFIX))
    shards = f"{stem}-0-of-" if path.name.endswith(INDEX_SUFFIX) else _SHARD_NUMBER.sub("0", path.name)
    wanted = (CONFIGURATION, f"{path.name}_data", f"{path.name}.data")
    found = itertools.count(1)
    with os.scandir(path.parent) as entries:
        for entry in entries:
            name = entry.name
            is_shard = name.endswith(suffix) and _SHARD_NUMBER.sub("0", name).startswith(shards)
            if (is_shard or name in wanted) and name != path.name and os.path.isfile(entry):
                if next(found) > MAX_FILES:
                    raise InputError(f"{path}: has more than {MAX_FILES:,} shards")
                yield name, entry.stat()


def _read_named_file(path: Path, arriving: bool) -> Model:
    if format_of(path.name) is not None:
        files = [_file(path.parent, name, status) for name, status in _related_files(path)]
    else:  # A blob that is named by its digest has no suffix, and may still be GGUF.
        status = path.stat()
        read = partial(_parse_file, path.parent, path.name, _identity(status))
        if read() is None:
            raise InputError(
                f"{path}: not safetensors, PyTorch, GGUF, ONNX or Neuron weights, nor an archive"
            )
        files = [File(f"{path.name}.gguf", status.st_size, read)]
    return assemble(str(path.parent), files, arriving=arriving)


def _folder_files(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a folder's files and, for a snapshot in a Hub cache, the blobs that are being downloaded."""
    yield from walk(folder)
    if folder.parent.name == "snapshots":
        for name, status in walk(folder.parent.parent / "blobs"):
            if _IN_PROGRESS.search(name):
                yield f"../../blobs/{name}", status


def _read_folder(
    folder: Path, prefer: Format | None, arriving: bool, opener: ArchiveOpener, variant: Variant | None
) -> Model:
    files, in_progress = [], {}
    for name, status in _folder_files(folder):
        if _IN_PROGRESS.search(name):
            # Downloaders seek ahead, so only the blocks that are allocated have arrived.
            in_progress[name] = min(status.st_size, status.st_blocks * 512)
        else:
            files.append(_file(folder, name, status))
    arrived = sum(in_progress.values())
    begun = begun_bytes_to_come(folder, in_progress) if in_progress else 0
    try:
        model = assemble(str(folder), files_of_variant(files, variant), prefer=prefer, arriving=arriving)
    except NoWeightsError:
        archives = [file.name for file in files if file.name.lower().endswith(ARCHIVE_SUFFIXES)]
        if len(archives) == 1:
            return _read_archive(folder / archives[0], prefer, opener)
        if in_progress:
            first = os.path.normpath(folder / min(in_progress))
            if begun and arriving:
                return Model(None, {}, arrived + begun, begun, unknown=f"{first}: still downloading")
            raise NoWeightsError(f"{first}: still downloading, and no index gives its size") from None
        raise
    return replace(model, missing_bytes=max(begun, model.missing_bytes - arrived))


@contextmanager
def _as_input_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise NoWeightsError(f"{error.filename or path}: no such file or folder") from None
    except OSError as error:
        raise InputError(f"{error.filename or path}: {_cause(error)}") from None
    except MalformedError as error:
        raise InputError(f"{path}: {error}") from None


def _folder_meant_by(path: Path, revision: str) -> Path | None:
    """The folder to read as a whole, or None if `path` names a file of weights or an archive."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        return _snapshot(path, revision)
    if not stat.S_ISREG(mode):
        raise InputError(f"{path}: neither a file nor a folder")
    return path.parent if path.name == CONFIGURATION else None


def read_model(
    path: Path,
    *,
    prefer: Format | None = None,
    revision: str = "main",
    arriving: bool = False,
    open_archive: ArchiveOpener = lambda path: path.open("rb"),
    variant: Variant | None = None,
) -> Model:
    """Read a model's headers, or raise InputError with the file and the cause. `arriving`: see `assemble`."""
    with _as_input_errors(path):
        if folder := _folder_meant_by(path, revision):
            return _read_folder(folder, prefer, arriving, open_archive, variant)
        if path.name.lower().endswith(ARCHIVE_SUFFIXES):
            return _read_archive(path, prefer, open_archive)
        return _read_named_file(path, arriving)


def fingerprint(path: Path, revision: str = "main") -> int:
    """Hash the names and identities of the files that `read_model` would consider, without opening any.

    It changes when they do, and is the same by any path or hard link to them. Valid within one process.
    """
    with _as_input_errors(path):
        folder = _folder_meant_by(path, revision)
        files = _folder_files(folder) if folder else _related_files(path)
        return sum(hash((name, _identity(status), status.st_blocks)) for name, status in files)
