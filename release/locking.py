"""Rewrites the locks with the newest versions that pyproject.toml allows."""

import subprocess
import sys
from pathlib import Path

from release import ROOT, debian, image

# By lock, what it is resolved from. The first holds for every supported Python, and is shipped in the wheel.
PYTHON_LOCKS = {
    "requirements.txt": ["pyproject.toml", "--python-version=3.10"],
    "tools.txt": ["--group=release", "--python-version=3.10"],
}


def lock(folder: Path) -> None:
    options = ["--quiet", "--no-config", "--universal", "--generate-hashes", "--upgrade"]
    options.append("--custom-compile-command=scripts/release lock")
    for name, source in PYTHON_LOCKS.items():
        command = [sys.executable, "-m", "uv", "pip", "compile", *options, *source]
        subprocess.run([*command, f"--output-file={folder / name}"], cwd=ROOT, check=True)
    debian.lock(image.PACKAGES, list(image.MACHINES), folder / "debian.json")
