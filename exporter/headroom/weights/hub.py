"""A model on the Hugging Face Hub, from its listing and the first bytes of its files."""

import os
import posixpath
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from headroom.core.errors import InputError
from headroom.core.launch import Variant
from headroom.core.weights import Format, Model
from headroom.weights.assembly import assemble
from headroom.weights.errors import MalformedError
from headroom.weights.files import CONFIGURATION, Content, File, format_of, is_parsed, no_content, parse
from headroom.weights.selection import select
from headroom.weights.variants import files_of_variant

_PARALLEL_READS = 16
_USUAL_FILES = (CONFIGURATION, "model.safetensors")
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
    hub_id: str,
    cached: Path,
    *,
    revision: str = "main",
    prefer: Format | None = None,
    variant: Variant | None = None,
) -> Model:
    """Read a model by its Hub id. What is in `cached`, its folder in the local cache, counts as arrived."""
    from headroom.weights.hub_client import FIRST_BLOCK_BYTES, HubError, HubRepository  # TLS is slow to load.

    pool = ThreadPoolExecutor(_PARALLEL_READS)
    try:
        repository = HubRepository(hub_id, revision, os.environ)
        # Most models have these, so asking for them beside the listing saves a round trip.
        early = {name: pool.submit(repository.read, name, 0, FIRST_BLOCK_BYTES) for name in _USUAL_FILES}
        listed = {entry.path: entry for entry in repository.files()}

        def read(name: str) -> Content:
            first_block = early[name].result() if name in early else b""
            return parse(name, repository.open(listed[name], first_block), listed[name].size)

        offered = [File(name, entry.size, partial(read, name)) for name, entry in listed.items()]
        files = _downloaded(list(files_of_variant(offered, variant)), prefer)
        reading = [
            replace(file, read=pool.submit(file.read).result if is_parsed(file.name) else no_content)
            for file in files
        ]
        model = assemble(hub_id, reading, prefer=prefer)
    except MalformedError as error:
        raise InputError(f"{hub_id}: {error}") from None
    except HubError as error:
        raise InputError(f"{hub_id}: no such file or folder, and the Hub did not give it ({error})") from None
    finally:
        pool.shutdown(cancel_futures=True)
    if variant:  # Its files are named without their folders.
        listed = {posixpath.basename(name): entry for name, entry in listed.items()}
    blobs = cached / "blobs"
    missing = sum(size for name, size in model.files.items() if not os.path.exists(blobs / listed[name].blob))
    return replace(model, missing_bytes=missing)
