"""The sizes of the files that the Hub's client has begun to download, from the listing that it saves."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec

MAX_LISTING_BYTES = 4 * 2**20
_MAX_LISTINGS = 8  # There is one for each commit that was ever downloaded.
_DIGEST = re.compile(r"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")


class _ListedFile(msgspec.Struct):
    size: int
    blob_id: str
    lfs_sha256: str | None = None


class _Listing(msgspec.Struct):
    files: dict[str, _ListedFile]


def _sizes_by_digest(trees: Path) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for path in islice(trees.glob("*.json"), _MAX_LISTINGS):
        with suppress(OSError, ValueError, RecursionError):
            if path.is_file() and path.stat().st_size <= MAX_LISTING_BYTES:
                listed = msgspec.json.decode(path.read_bytes(), type=_Listing).files.values()
                sizes.update({file.lfs_sha256 or file.blob_id: file.size for file in listed})
    return sizes


def begun_bytes_to_come(folder: Path, arrived: Mapping[str, int]) -> int:
    """What is missing of the unfinished files, given how much of each has arrived, by name.

    Files that are listed and not begun do not count, since the client may have been told to leave them out.
    """
    is_snapshot = folder.parent.name == "snapshots"
    sizes = _sizes_by_digest(
        (folder.parent.parent if is_snapshot else folder / ".cache/huggingface") / "trees"
    )
    attempts: Iterable[tuple[str, int]] = (
        (digest, size) for name, size in arrived.items() for digest in _DIGEST.findall(Path(name).name)
    )
    furthest = dict(sorted(attempts))  # An attempt that was killed leaves its file behind.
    return sum(max(0, sizes.get(digest, 0) - size) for digest, size in furthest.items())
