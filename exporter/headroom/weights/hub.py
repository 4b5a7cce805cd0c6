"""A model on the Hugging Face Hub, from its listing and the first bytes of its files."""

import posixpath
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from headroom.core.errors import InputError
from headroom.core.weights import Format, Model
from headroom.weights.assembly import assemble
from headroom.weights.errors import MalformedError
from headroom.weights.files import Content, File, format_of, parse
from headroom.weights.selection import select
from headroom.weights.stream import MAX_FILES

_BLOCK_BYTES = 256 * 1024
_OTHER_FRAMEWORKS = (".h5", ".msgpack", ".ot", ".tflite", ".mlmodel", ".bin", ".pt", ".pth")


def _downloaded(files: list[File], prefer: Format | None) -> list[File]:
    """Servers fetch one format, with the small files beside it."""
    chosen = select(files, prefer)
    weights = [file for checkpoint in chosen for file in (*checkpoint.shards, checkpoint.index) if file]
    folders = {checkpoint.folder for checkpoint in chosen}
    return weights + [
        file
        for file in files
        if posixpath.dirname(file.name) in folders
        if format_of(file.name) is None and not file.name.endswith(_OTHER_FRAMEWORKS)
    ]


def read_hub_model(
    hub_id: str, cached: Path, *, revision: str = "main", prefer: Format | None = None
) -> Model:
    """Read a model by its Hub id. What is in `cached`, its folder in the local cache, counts as arrived."""
    try:
        from huggingface_hub import HfApi, HfFileSystem
        from huggingface_hub.hf_api import RepoFile
    except ImportError:
        raise InputError(
            f"{hub_id}: no such file or folder; to read it from the Hub, install headroom-exporter[hub]"
        ) from None

    def read(name: str, size: int) -> Content:
        with HfFileSystem().open(
            f"{hub_id}/{name}", "rb", revision=revision, block_size=_BLOCK_BYTES
        ) as file:
            return parse(name, file, size)

    try:
        tree = list(islice(HfApi().list_repo_tree(hub_id, recursive=True, revision=revision), MAX_FILES + 1))
        if len(tree) > MAX_FILES:
            raise MalformedError(f"holds more than {MAX_FILES:,} files")
        listed = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
        files = [File(name, entry.size, partial(read, name, entry.size)) for name, entry in listed.items()]
        model = assemble(hub_id, _downloaded(files, prefer), prefer=prefer)
    except InputError:
        raise
    except MalformedError as error:
        raise InputError(f"{hub_id}: {error}") from None
    except Exception as error:  # The client's errors come from whichever HTTP library its version uses.
        cause = type(error).__name__  # Their text can hold a signed URL.
        raise InputError(f"{hub_id}: no such file or folder, and the Hub did not give it ({cause})") from None
    blobs = {name: entry.lfs.sha256 if entry.lfs else entry.blob_id for name, entry in listed.items()}
    missing = sum(size for name, size in model.files.items() if not (cached / "blobs" / blobs[name]).exists())
    return replace(model, missing_bytes=missing)
