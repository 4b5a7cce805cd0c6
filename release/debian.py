"""Locks Debian packages with apt, which checks the archive's signature, and fetches them by their hashes."""

import hashlib
import json
import shlex
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

from release import ReleaseError

MIRROR = "http://deb.debian.org"
SNAPSHOTS = "https://snapshot.debian.org/archive"  # Keeps the versions that the mirror has dropped.
SUITES = {"debian": "trixie", "debian-security": "trixie-security"}
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def lock(packages: Sequence[str], architectures: Sequence[str], path: Path) -> None:
    """Write the newest version of each package to `path`. It leaves this machine's own apt alone."""
    if not KEYRING.exists():
        raise ReleaseError("locking needs apt, and the package debian-archive-keyring")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "lists/partial").mkdir(parents=True)
        (work / "status").touch()
        sources = [f"deb [signed-by={KEYRING}] {MIRROR}/{at} {suite} main\n" for at, suite in SUITES.items()]
        (work / "sources.list").write_text("".join(sources))
        options = {
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": work / "lists",
            "Dir::State::status": work / "status",
            "Dir::Cache": work,
            "APT::Architectures": ",".join(architectures),
            "APT::Sandbox::User": "root",  # Its own user cannot enter the temporary folder.
            "Acquire::Languages": "none",
        }
        apt = ["apt-get", *(f"-o={key}={value}" for key, value in options.items())]
        subprocess.run([*apt, "update", "-qq", "--error-on=any"], check=True)
        files = {}
        for architecture in architectures:
            command = [*apt, f"-o=APT::Architecture={architecture}", "download", "--print-uris", *packages]
            listed = subprocess.check_output(command, cwd=work, text=True)
            files[architecture] = {
                unquote(url).removeprefix(f"{MIRROR}/"): digest.removeprefix("SHA256:")
                for url, _, _, digest in sorted(map(shlex.split, listed.splitlines()))
            }
    snapshot = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    path.write_text(json.dumps({"snapshot": snapshot, "sha256": files}, indent=2) + "\n")


def fetch(lock_file: Path, architecture: str, cache: Path) -> list[Path]:
    """The locked packages' files, downloaded into `cache` unless they are there."""
    locked = json.loads(lock_file.read_text())
    files: Mapping[str, str] = locked["sha256"][architecture]
    cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda path: _fetch_one(path, files[path], locked["snapshot"], cache), files))


def unpack(packages: Iterable[Path], root: Path) -> None:
    """Extract packages without running their scripts, and list them where vulnerability scanners look."""
    listed = root / "var/lib/dpkg/status.d"
    listed.mkdir(parents=True, exist_ok=True)
    for package in packages:
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
        control = subprocess.check_output(["dpkg-deb", "--field", package])
        (listed / package.name.partition("_")[0]).write_bytes(control)


def _fetch_one(path: str, digest: str, snapshot: str, cache: Path) -> Path:
    file = cache / Path(path).name
    if not file.exists() or hashlib.sha256(file.read_bytes()).hexdigest() != digest:
        archive, _, within = path.partition("/")
        content = _download([f"{MIRROR}/{path}", f"{SNAPSHOTS}/{archive}/{snapshot}/{within}"])
        if hashlib.sha256(content).hexdigest() != digest:
            raise ReleaseError(f"{file.name} does not have the locked hash")
        file.write_bytes(content)
    return file


def _download(urls: Sequence[str]) -> bytes:
    errors = []
    for url in urls:
        try:
            with urllib.request.urlopen(url, timeout=120) as response:
                return bytes(response.read())
        except OSError as error:
            errors.append(f"{url}: {error}")
    raise ReleaseError(f"{'; '.join(errors)}. If Debian has replaced it, run `scripts/release lock`")
