"""Installs Kubernetes' own programs from conda-forge, once: `python tests/rigs/kubernetes_tools.py`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PREFIX = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headroom-tests" / "kubernetes"
PACKAGES = {
    "actionlint": "actionlint=1.7.12",
    "docker-compose": "docker-compose",
    "etcd": "etcd",
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server=1.34",
    "kubectl": "kubernetes-client=1.34",
    "kubelet": "kubernetes-node=1.34",
    "shellcheck": "shellcheck=0.11",
}


def tool(name):
    path = PREFIX / "bin" / name
    if not path.exists():
        pytest.skip(f"no {name}: run python tests/rigs/kubernetes_tools.py")
    return path


def install():
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer is None:
        print("The Kubernetes tests will be skipped: they need micromamba or conda on PATH.")
        return
    shutil.rmtree(PREFIX, ignore_errors=True)
    options = ["--yes", "--quiet", "--prefix", PREFIX, "--override-channels", "--channel", "conda-forge"]
    subprocess.run([installer, "create", *options, *PACKAGES.values()], check=True)


if __name__ == "__main__" and not all((PREFIX / "bin" / name).exists() for name in PACKAGES):
    install()
