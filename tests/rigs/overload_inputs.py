"""The inputs that stand still while the daemon is overloaded: huge models, an archive and a tree of links."""

import math
import os
import shutil
from dataclasses import dataclass, fields

from rigs.model_files import write_crowded_zip, write_experts

LAYERS = 61
FILES_PER_FOLDER = 500
MOST_INODES = 1_000_000  # Past this, further entries link to the same files: an inode costs the host 1 KiB.


@dataclass(frozen=True)
class Sizes:
    """The heaviest of each input that ordinary use brings."""

    log_bytes_per_second: int = 50_000_000
    requests_per_second: int = 2_000
    files_per_second: int = 20_000
    folders: int = 60_000
    logins_per_second: int = 5
    tensors: int = 267_266
    archive_members: int = 200_000
    hard_links: int = 990_000
    servers: int = 16

    def times(self, factor):
        return Sizes(*(max(1, round(getattr(self, field.name) * factor)) for field in fields(self)))


def write_inputs(folder, sizes):
    write_model(folder / "huge", sizes.tensors)
    write_model(folder / "served-0", 90_000)
    for number in range(1, sizes.servers):
        shutil.copytree(folder / "served-0", folder / f"served-{number}", copy_function=os.link)
    write_crowded_zip(folder / "model.mar", sizes.archive_members)
    write_linked_tree(folder / "budget", folder / "store", sizes.hard_links)


def write_model(folder, tensors):
    """A mixture of experts with at least that many tensors: each expert has three weights, with scales."""
    write_experts(folder, LAYERS, math.ceil(tensors / (6 * LAYERS)), shards=163)


def write_linked_tree(tree, store, count):
    """Files that are all hard links into a store, as uv, conda and pnpm leave them."""
    for first in range(0, count, FILES_PER_FOLDER):
        links, originals = tree / str(first), store / str(first % MOST_INODES)
        links.mkdir(parents=True)
        originals.mkdir(parents=True, exist_ok=True)
        for number in range(FILES_PER_FOLDER):
            if first < MOST_INODES:
                os.mknod(f"{originals}/{number}")
            os.link(f"{originals}/{number}", f"{links}/{number}")
