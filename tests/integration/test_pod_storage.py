"""A pod's storage, counted through its server, on a real overlay with the kubelet's layout of volumes."""

import shutil
import subprocess
import time

import pytest

from headroom.core.units import MIB
from headroom.sources.kubernetes.writable_layer import SETUP_SECONDS
from rigs.waiting import wait_for

STORAGE, CACHE = "pod:ephemeral-storage", "pod:emptyDir/cache"


@pytest.fixture
def server(namespace, tmp_path):
    """A process in a container of its own. Yields its PID, its root and its writable layer."""
    disk = namespace.tmpfs(tmp_path / "disk", 400 * MIB)
    namespace.run(
        "sh",
        "-ec",
        f"""cd {disk}; mkdir -p image/opt/lib image/var/cache image/dev image/cache upper work root
        mkdir -p pods/{tmp_path.name}/volumes/kubernetes.io~empty-dir/cache
        cp {shutil.which("busybox")} image/busybox
        for file in opt/lib/a opt/lib/b var/cache/c; do yes | head -c 8M > image/$file; done""",
    )
    time.sleep(SETUP_SECONDS + 1)  # So that the image's directories are not taken for the runtime's.
    script = f"""cd {disk}; mount -t overlay -o lowerdir=image,upperdir=upper,workdir=work overlay root
        mount --bind pods/{tmp_path.name}/volumes/kubernetes.io~empty-dir/cache root/cache
        mount -t tmpfs tmpfs root/dev; ln -s /proc/self/fd root/dev/fd; exec chroot root /busybox cat"""
    with subprocess.Popen(
        namespace.command("unshare", "-m", "sh", "-ec", script), stdin=subprocess.PIPE
    ) as process:
        root = f"/proc/{process.pid}/root"
        wait_for(
            lambda: (
                subprocess.run(["test", "-L", f"{root}/dev/fd", "-a", "-d", f"{root}/cache"]).returncode == 0
            ),
            "the container",
        )
        yield process, root, namespace.path(disk / "upper")


@pytest.mark.timeout(300)
@pytest.mark.parametrize("is_worker", [True, False], ids=["a worker", "an entry point"])
def test_counts_the_layer_and_the_volumes_and_reports_the_eviction(
    serve, namespace, server, tmp_path, is_worker
):
    process, root, upper = server
    state = namespace.tmpfs(tmp_path / "disk/state", 8 * MIB)
    pod = {"enabled": True, "ephemeral_storage": "60Mi", "size_limits": {"cache": "20Mi"}}
    namespace.run(
        "mkdir", "-p", tmp_path / f"disk/pods/{tmp_path.name}/containers/headroom", tmp_path / "own"
    )
    namespace.bind(
        tmp_path / f"disk/pods/{tmp_path.name}/containers/headroom", tmp_path / "own"
    )  # It is of the same pod.
    arguments = ["--termination-log", state / "message", *["--pid", process.pid] * is_worker]
    sidecar = serve(*arguments, config={"pod": pod}, namespace=namespace, command="sidecar")

    def used(pool):
        return (sidecar.metric("headroom_used_bytes", pool=pool) or 0) / MIB

    def write(script):
        subprocess.run(["sh", "-ec", script.replace("ROOT", root)], check=True)

    write("echo more >> ROOT/opt/lib/a; mkdir -p ROOT/var/cache/x/y; fallocate -l 5M ROOT/var/cache/x/y/z")
    write("ln ROOT/var/cache/x/y/z ROOT/link; fallocate -l 10M ROOT/cache/a; fallocate -l 9M ROOT/dev/memory")

    sidecar.wait_for(lambda: used(STORAGE) >= 23, "a copied file, a new one and the volume")
    layer = int(subprocess.check_output(["du", "-sB1", upper]).split()[0]) / MIB  # As the runtime counts it.
    assert (used(STORAGE), used(CACHE)) == (pytest.approx(layer + 10, abs=0.1), 10)
    assert sidecar.status()["failures"] == []

    write("fallocate -l 11M ROOT/cache/b")

    sidecar.wait_for(lambda: sidecar.alerts(alert="HeadroomRanOut", cause="evicted", pool=CACHE), "the page")
    process.stdin.close()
    assert sidecar.stop() == 0
    message = namespace.path(state / "message").read_text()
    assert message.startswith(f"The pod was evicted: volume {CACHE} was over its sizeLimit of 20.0 MiB.")
    assert "du -xh -d 2 /cache" in message
