"""Fetches Debian's kernel for the guest, once: `python tests/rigs/guest_kernel.py`. Needs apt, not root.

The package is unpacked, not installed. It is the generic flavour, since the cloud one has no 9p.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "headroom-tests" / "kernel"
MODULES = (
    "virtio_pci",
    "virtio_blk",
    "virtio_net",
    "9pnet_virtio",
    "9p",
    "overlay",
    "crc32c_generic",
    "ext4",
    "autofs4",
)


def in_loading_order(names, available, ordered):
    for name in names:
        path = available[name.replace("-", "_")]
        if path not in ordered:
            depends = re.search(rb"\0depends=([^\0]*)", path.read_bytes())[1].decode()
            in_loading_order(filter(None, depends.split(",")), available, ordered)
            ordered.append(path)
    return ordered


def fetch(folder=CACHE, modules=MODULES):
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    package = re.search(r"linux-image-\d\S+", depends)[0]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        subprocess.run(["apt-get", "download", package], cwd=work, check=True)
        subprocess.run(["dpkg-deb", "--extract", *work.glob("*.deb"), work], check=True)
        available = {path.stem.replace("-", "_"): path for path in work.rglob("*.ko")}
        (folder / "modules").mkdir(parents=True, exist_ok=True)
        for position, path in enumerate(in_loading_order(modules, available, [])):
            shutil.copy(path, folder / "modules" / f"{position:02}-{path.name}")
        shutil.copy(*work.glob("boot/vmlinuz-*"), folder / "vmlinuz")


if __name__ == "__main__" and not (CACHE / "vmlinuz").exists():
    fetch()
