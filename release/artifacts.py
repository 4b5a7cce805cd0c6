"""Builds the files of a release."""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from release import ROOT, archives, version
from release.image import ImageBuilder

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headroom-release"


def build(output: Path, architectures: Sequence[str], locks: Path) -> list[Path]:
    """Write every file to `output`. Nothing is written there unless all of them could be built."""
    number = version.read()
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        wheel = build_wheel(work / "wheel")
        image = ImageBuilder(locks, work, CACHE).build(wheel, number, architectures)
        files = {
            wheel.name: wheel.read_bytes(),
            f"headroom-{number}.oci.tar": image,
            f"headroom-{number}.tgz": chart(),
            f"headroom-{number}-systemd.tar.gz": systemd_bundle(wheel, number),
        }
    sums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in files.items())
    files["SHA256SUMS"] = sums.encode()
    output.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (output / name).write_bytes(content)
    return [output / name for name in files]


def build_wheel(folder: Path) -> Path:
    command = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(command, cwd=ROOT, check=True)
    [wheel] = folder.iterdir()
    return wheel


def chart() -> bytes:
    """The chart as `helm package` lays it out, with the files that it links to."""
    files = archives.tree(ROOT / "deploy/helm/headroom")
    members = {f"headroom/{name}": path.read_bytes() for name, path in files.items() if path.is_file()}
    return archives.compress(archives.tar(members))


def systemd_bundle(wheel: Path, number: str) -> bytes:
    """All that install.sh needs, but for the dependencies that the wheel's lock names."""
    files = [wheel, *(ROOT / "deploy/systemd").iterdir()]
    members = {f"headroom-{number}/{path.name}": path.read_bytes() for path in files}
    return archives.compress(archives.tar(members))
