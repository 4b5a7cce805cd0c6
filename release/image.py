"""Builds the image from Debian's packages and PyPI's wheels. It needs no root and no container engine."""

import platform
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from release import archives, debian
from release.oci import ImageArchive

NAME = "localhost/headroom"  # As the manifests call it, until it is pushed somewhere.
PYTHON = "python3.13"
MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
# What Python and NVIDIA's library link to, and a shell. Nothing is here only to run a package's scripts.
PACKAGES = (
    *("base-files", "busybox", "ca-certificates", "libc-bin", "libc6", "libgcc-s1", "gcc-14-base", "tzdata"),
    *(f"{PYTHON}-minimal", f"lib{PYTHON}-minimal", f"lib{PYTHON}-stdlib", "netbase"),
    *("libbz2-1.0", "libexpat1", "libffi8", "liblzma5", "libsqlite3-0", "libssl3t64", "libuuid1", "libzstd1"),
    *("libncursesw6", "libreadline8t64", "libtinfo6", "zlib1g"),
)
UNUSED = (
    *(f"usr/share/{name}" for name in ("bash-completion", "info", "lintian", "locale", "man")),
    *(f"usr/lib/{PYTHON}/{name}" for name in ("sitecustomize.*", "test")),
    f"usr/lib/{PYTHON}/lib-dynload/_dbm.*",  # The only user of Berkeley DB.
)
PREFIX = "opt/headroom"
SITE_PACKAGES = f"{PREFIX}/lib/{PYTHON}/site-packages"
STATE = "var/lib/headroom"
USER = 65532
SETTINGS = {
    "User": f"{USER}:{USER}",
    "Env": [f"PATH=/{PREFIX}/bin:/usr/local/bin:/usr/sbin:/usr/bin", "LANG=C.UTF-8", "HEADROOM_LISTEN=:9849"],
    "ExposedPorts": {"9849/tcp": {}},
    "Entrypoint": ["headroom"],
    "Cmd": ["serve"],
}
LAUNCHER = f"#!/{PREFIX}/bin/python3\nimport sys\n\nfrom headroom.cli import main\n\nsys.exit(main())\n"


def this_architecture() -> str:
    return next(name for name, machine in MACHINES.items() if machine == platform.machine())


class ImageBuilder:
    """The layers are Debian, the dependencies and headroom, so that most upgrades pull only the last."""

    def __init__(self, locks: Path, work: Path, cache: Path) -> None:
        self._locks, self._work, self._cache = locks, work, cache
        # Bytecode and BusyBox's commands are the same everywhere, so this machine's variant makes them.
        self._native = work / "native"
        self._unpack(this_architecture(), self._native)

    def build(self, wheel: Path, version: str, architectures: Sequence[str]) -> bytes:
        image = ImageArchive(f"{NAME}:{version}")
        labels = {"title": "headroom", "version": version, "licenses": "Apache-2.0"}
        settings = SETTINGS | {"Labels": {f"org.opencontainers.image.{k}": v for k, v in labels.items()}}
        for architecture in architectures:
            layers = (
                self._base(architecture),
                self._dependencies(architecture),
                self._own(architecture, wheel),
            )
            image.add(architecture, layers, settings)
        return image.to_bytes()

    def _unpack(self, architecture: str, root: Path) -> None:
        debian.unpack(debian.fetch(self._locks / "debian.json", architecture, self._cache), root)

    def _base(self, architecture: str) -> bytes:
        root = self._work / architecture / "base"
        self._unpack(architecture, root)
        for path in (path for pattern in UNUSED for path in root.glob(pattern)):
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        for path in list((root / "usr/share/doc").rglob("*")):
            if path.is_file() and path.name != "copyright":
                path.unlink()
        self._configure(root)
        self._compile(root, f"usr/lib/{PYTHON}")
        # The state's group lets root write there without CAP_DAC_OVERRIDE.
        return archives.tar(archives.tree(root), owners={STATE: (USER, 0)})

    def _configure(self, root: Path) -> None:
        """Do what the packages' own scripts would have."""
        (root / "usr/bin/python3").symlink_to(PYTHON)
        for command in self._run_native("busybox", "--list").split():
            if not (root / "usr/bin" / command).exists():
                (root / "usr/bin" / command).symlink_to("busybox")
        certificates = sorted((root / "usr/share/ca-certificates/mozilla").iterdir())
        bundle = "".join(path.read_text().strip() + "\n" for path in certificates)
        _write(root / "etc/ssl/certs/ca-certificates.crt", bundle)
        (root / "usr/lib/ssl").mkdir(exist_ok=True)
        (root / "usr/lib/ssl/cert.pem").symlink_to("/etc/ssl/certs/ca-certificates.crt")
        (root / "usr/lib/ssl/certs").symlink_to("/etc/ssl/certs")
        shutil.copy(root / "usr/share/libc-bin/nsswitch.conf", root / "etc")
        _write(root / "etc/passwd", f"root:x:0:0::/root:/bin/sh\nheadroom:x:{USER}:{USER}::/:/bin/sh\n")
        _write(root / "etc/group", f"root:x:0:\nheadroom:x:{USER}:\n")
        for name, mode in {STATE: 0o775, "tmp": 0o1777, "var/tmp": 0o1777}.items():
            (root / name).mkdir(exist_ok=True)
            (root / name).chmod(mode)

    def _dependencies(self, architecture: str) -> bytes:
        root = self._work / architecture / "dependencies"
        self._install(architecture, root, "--require-hashes", f"--requirement={self._locks}/requirements.txt")
        return archives.tar(archives.tree(root))

    def _own(self, architecture: str, wheel: Path) -> bytes:
        root = self._work / architecture / "headroom"
        self._install(architecture, root, "--no-index", "--find-links", wheel.parent, "headroom-exporter")
        _write(root / PREFIX / "pyvenv.cfg", "home = /usr/bin\ninclude-system-site-packages = false\n")
        _write(root / PREFIX / "bin/headroom", LAUNCHER)
        (root / PREFIX / "bin/headroom").chmod(0o755)
        (root / PREFIX / "bin/python3").symlink_to(f"/usr/bin/{PYTHON}")
        return archives.tar(archives.tree(root))

    def _install(self, architecture: str, root: Path, *wanted: str | Path) -> None:
        target = root / SITE_PACKAGES
        options = [
            *("--quiet", "--no-config", "--no-deps", "--only-binary=:all:", "--link-mode=copy"),
            *("--no-installer-metadata", f"--python-version={PYTHON.removeprefix('python')}"),
            *(f"--python-platform={MACHINES[architecture]}-manylinux_2_39", f"--target={target}"),
        ]
        subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options, *wanted], check=True)
        # Commands name this machine's Python, and the records hold their hashes.
        shutil.rmtree(target / "bin", ignore_errors=True)
        for path in (*target.glob("*.dist-info/RECORD"), *target.glob(".lock")):
            path.unlink()
        self._compile(root, SITE_PACKAGES)

    def _compile(self, root: Path, folder: str) -> None:
        """A read-only container would otherwise compile what it imports at each start."""
        options = "-q", "--invalidation-mode=unchecked-hash", "-s", str(root), "-p", "/"
        self._run_native(PYTHON, "-m", "compileall", *options, str(root / folder))

    def _run_native(self, program: str, *arguments: str) -> str:
        """Run one of the image's programs here, with the image's own libraries."""
        libraries = self._native / f"usr/lib/{platform.machine()}-linux-gnu"
        [loader] = libraries.glob("ld-linux-*")
        command = [loader, "--library-path", libraries, self._native / "usr/bin" / program, *arguments]
        environment = {"PYTHONHOME": str(self._native / "usr"), "PYTHONHASHSEED": "0", "LANG": "C.UTF-8"}
        return subprocess.check_output(list(map(str, command)), env=environment, text=True)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
