"""Reads the release of a Python server from the environment that its command runs in."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from headroom.core.releases import ANY_RELEASE, Releases, releases_named
from headroom.servers.command_line import parse_command
from headroom.servers.settings import Settings

_MAX_PATH_FOLDERS = 32
_PACKAGE_FOLDERS = [f"lib/python3.{n}/{kind}-packages" for n in range(15, 8, -1) for kind in ("site", "dist")]
_VERSION = re.compile(r"^__version__ = (?:version = )?['\"](.{1,64}?)['\"]", re.MULTILINE)


def _program_folders(settings: Settings) -> Iterator[str]:
    """Where its script or else its interpreter is. A bare name is somewhere on the PATH."""
    script = parse_command(settings.argv).path
    if "/" in (program := script or "".join(settings.argv[:1])):
        yield posixpath.dirname(program)
        return
    folders = filter(None, settings.environment.get("PATH", "").split(":")[:_MAX_PATH_FOLDERS])
    yield from islice((f for f in folders if settings.read_file(f"{f}/{script}")), 1) if script else folders


def installed_releases(package: str, settings: Settings) -> Releases:
    """The release in the package's `_version.py`, if just one is installed beside the program."""
    for folder in _program_folders(settings):
        files = (
            posixpath.join(folder, "..", packages, package, "_version.py") for packages in _PACKAGE_FOLDERS
        )
        texts = (settings.read_file(posixpath.normpath(file)) for file in files)
        if versions := {version for text in texts for version in _VERSION.findall(text)}:
            return (len(versions) == 1 and releases_named(versions.pop())) or ANY_RELEASE
    return ANY_RELEASE
