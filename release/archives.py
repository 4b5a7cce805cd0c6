"""Writes tar files whose bytes depend only on their members' names, modes and contents."""

import gzip
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path

# Zip files cannot hold an earlier year, so wheels have it too. Some programs take 0 for "missing".
TIMESTAMP = 315532800


def tar(members: Mapping[str, Path | bytes], owners: Mapping[str, tuple[int, int]] | None = None) -> bytes:
    """A tar of `members`, by name. They belong to root unless `owners` gives a user and a group."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, source in sorted(members.items()):
            entry, content = _entry(name, source)
            entry.uid, entry.gid = (owners or {}).get(name, (0, 0))
            entry.mtime, entry.size = TIMESTAMP, len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def compress(content: bytes) -> bytes:
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as file:
        file.write(content)
    return buffer.getvalue()


def tree(folder: Path) -> dict[str, Path]:
    """Everything under `folder`, by its path from there. Links are not followed."""
    return {str(path.relative_to(folder)): path for path in folder.rglob("*")}


def _entry(name: str, source: Path | bytes) -> tuple[tarfile.TarInfo, bytes]:
    entry = tarfile.TarInfo(name)
    if isinstance(source, bytes):
        entry.mode = 0o755 if source.startswith(b"#!") else 0o644
        return entry, source
    if source.is_symlink():
        entry.type, entry.linkname, entry.mode = tarfile.SYMTYPE, str(source.readlink()), 0o777
        return entry, b""
    entry.mode = source.stat().st_mode & 0o7777
    if source.is_dir():
        entry.type = tarfile.DIRTYPE
        return entry, b""
    return entry, source.read_bytes()
