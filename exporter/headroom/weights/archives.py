"""`model.tar.gz` and `.mar`, read in one pass without unpacking anything."""

import gzip
import os
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, cast

from headroom.core.units import GIB, format_size
from headroom.weights.errors import MalformedError, TruncatedError
from headroom.weights.files import Content, File, is_parsed, no_content, parse
from headroom.weights.pytorch import ZIP_MAGIC
from headroom.weights.stream import MAX_FILES, MAX_NAME_LENGTH, bounded
from headroom.weights.zips import open_zip

# Weights compress to no less than a third. Small archives are cheap to read whatever they hold.
MAX_EXPANSION_RATIO = 100
ALWAYS_ALLOWED_BYTES = 2 * GIB
MAX_PARSED_MEMBERS = 2000

_GZIP_MAGIC = b"\x1f\x8b"
_Member = tuple[str, int, Callable[[], IO[bytes] | None]]


def _tar_members(file: IO[bytes]) -> Iterator[_Member]:
    with tarfile.open(fileobj=bounded(file), mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every one.
            name = member.name if member.isfile() else ""
            yield name, member.size, partial(archive.extractfile, member)


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for info in archive.infolist():
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MalformedError("uses a compression other than deflate, which servers do not unpack")
        is_folder = info.filename.endswith("/")  # `is_dir` fails on an empty name.
        yield "" if is_folder else info.filename, info.file_size, partial(archive.open, info)


def _within_limits(members: Iterator[_Member], packed_bytes: int) -> Iterator[_Member]:
    """Yield the regular files, each once the archive is known to be within the limits so far."""
    total, parsed = 0, 0
    for count, (name, size, opener) in enumerate(members, 1):
        if len(name) > MAX_NAME_LENGTH:
            raise MalformedError(f"a member's name is longer than {MAX_NAME_LENGTH:,} characters")
        total += size
        parsed += is_parsed(name)
        if size < 0 or total > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION_RATIO * packed_bytes):
            raise MalformedError(
                f"an archive bomb, or truncated: its {format_size(packed_bytes)} claim to unpack to "
                f"{format_size(total)} or more"
            )
        if count > MAX_FILES or parsed > MAX_PARSED_MEMBERS:
            raise MalformedError(
                f"an archive bomb: over {MAX_FILES:,} members, or {MAX_PARSED_MEMBERS:,} files of weights"
            )
        if name:
            yield name, size, opener


def _return_or_raise(result: Content | MalformedError) -> Content:
    if isinstance(result, MalformedError):
        raise result
    return result


def _read_member(name: str, size: int, opener: Callable[[], IO[bytes] | None]) -> File:
    """Parse a member now, since a stream cannot go back. An error is raised only if the file is needed."""
    read = no_content
    if is_parsed(name) and (member := opener()):
        try:
            read = partial(_return_or_raise, parse(name, member, size, streamed=True))
        except MalformedError as error:
            error.__context__ = None  # It would keep the parser's buffers.
            read = partial(_return_or_raise, error.with_traceback(None))
    return File(posixpath.normpath(name).lstrip("/"), size, read)


def _list_zip(file: IO[bytes], packed_bytes: int) -> list[File]:
    with open_zip(file, MAX_FILES) as archive:
        for _ in _within_limits(_zip_members(archive), packed_bytes):
            pass  # The directory shows whether a limit is passed, before any member is inflated.
        return [_read_member(*member) for member in _zip_members(archive) if member[0]]


def list_archive(file: IO[bytes]) -> list[File]:
    """The regular files in a tar, tar.gz or zip archive, with their headers already read."""
    packed_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(32)
    file.seek(0)
    if magic.startswith(b"version https://git-lfs") or not magic:
        parse("", file, packed_bytes)  # Raises, with the cause.
    try:
        if magic.startswith(ZIP_MAGIC):
            return _list_zip(file, packed_bytes)
        if magic.startswith(_GZIP_MAGIC):
            # Buffered by tarfile's reader, a member's start can be read twice without rewinding the stream.
            file = cast(IO[bytes], gzip.GzipFile(fileobj=file))
        return [_read_member(*member) for member in _within_limits(_tar_members(file), packed_bytes)]
    except (EOFError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise TruncatedError(f"not a whole tar or zip archive ({error})") from None
    except (gzip.BadGzipFile, zlib.error, RuntimeError, ValueError, OverflowError) as error:
        raise MalformedError(f"a damaged archive: {error}") from None
