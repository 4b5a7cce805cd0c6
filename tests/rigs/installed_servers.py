"""Installs other people's servers, once each: `python tests/rigs/installed_servers.py [NAME...]`.

To add one, add an entry to `ENVIRONMENTS`. A test then asks for `program(NAME, "its-command")`.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headroom-tests"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


class NoInstallerError(Exception):
    pass


@dataclass(frozen=True)
class Conda:
    """Programs from conda-forge."""

    packages: tuple

    def install(self, prefix):
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            raise NoInstallerError("micromamba or conda")
        options = ["--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
        subprocess.run([installer, "create", *options, *self.packages], check=True)


@dataclass(frozen=True)
class Pip:
    """A virtual environment. It also sees the packages of the one that it `extends`, such as "torch"."""

    packages: tuple
    extends: str | None = None

    def install(self, prefix):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
        if self.extends:
            install(self.extends)
            (_site_packages(prefix) / "extends.pth").write_text(f"{_site_packages(CACHE / self.extends)}\n")
        pip = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *self.packages], check=True)


@dataclass(frozen=True)
class HubModel:
    """A model's configuration, tokenizer and safetensors weights, in a plain folder."""

    repository: str

    def install(self, prefix):
        from huggingface_hub import snapshot_download

        snapshot_download(
            self.repository, local_dir=prefix, allow_patterns=["*.json", "*.txt", "*.safetensors"]
        )


def _pinned(name):
    """Every package of an environment, since these servers break on their dependencies' new releases."""
    lines = (Path(__file__).with_name("pins") / f"{name}.txt").read_text().splitlines()
    return Pip(("--no-deps", *(line for line in lines if not line.startswith("#"))))


ENVIRONMENTS = {
    "torch": Pip(("torch==2.13.0", "transformers==5.27.1")),
    "minilm": HubModel(MINILM),
    "fastapi": Pip(("fastapi==0.169.1", "uvicorn==0.58.0"), extends="torch"),
    "llama.cpp": Conda(("llama.cpp=9222=cpu*",)),
    "ollama": Conda(("ollama=0.24.0=cpu*",)),
    "python-servers": _pinned("python-servers"),
    "mlserver": _pinned("mlserver"),
    "mms": Pip(("multi-model-server==1.1.11", "setuptools==80.9.0"), extends="torch"),
}


def folder(name):
    """Where an entry is installed. Skips the test if it is not."""
    if not _is_installed(name):
        pytest.skip(f"no {name}: run python tests/rigs/installed_servers.py {name}")
    return CACHE / name


def program(name, command):
    return folder(name) / "bin" / command


def install(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_installed(name):
            shutil.rmtree(CACHE / name, ignore_errors=True)
            ENVIRONMENTS[name].install(CACHE / name)
            _receipt(name).write_text(repr(ENVIRONMENTS[name]))


def _receipt(name):
    return CACHE / name / ".installed"


def _is_installed(name):
    return _receipt(name).exists() and _receipt(name).read_text() == repr(ENVIRONMENTS[name])


def _site_packages(prefix):
    return Path(sysconfig.get_path("purelib", "posix_prefix", {"base": prefix}))


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ENVIRONMENTS:
        try:
            install(wanted)
        except NoInstallerError as needed:
            print(f"The tests of {wanted} will be skipped: they need {needed} on PATH.")
