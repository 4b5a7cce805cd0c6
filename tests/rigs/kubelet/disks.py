"""Makes the node's disks: Debian's containerd and runc, and conda-forge's kubelet, on a root of their own."""

import json
import shutil
import subprocess
from pathlib import Path

from release import archives, debian
from release.oci import ImageArchive
from rigs import guest_kernel
from rigs.kubernetes_tools import tool

CACHE = guest_kernel.CACHE.with_name("kubelet")
PACKAGES = (
    *("base-files", "busybox", "catatonit", "containerd", "containernetworking-plugins", "mount", "runc"),
    *("libblkid1", "libc6", "libmount1", "libpcre2-8-0", "libseccomp2", "libselinux1", "libsmartcols1"),
)
NAME = "node1"
# QEMU's network is the Services' own, so the API server is at its usual address with no kube-proxy.
NETWORK, API_ADDRESS, OBSERVER_ADDRESS, NODE_ADDRESS = "10.0.0.0/24", "10.0.0.1", "10.0.0.100", "10.0.0.15"
VAR_SIZE = "3G"  # One disk for images, logs and emptyDirs, as on most nodes.

EARLY_INIT = """#!/busybox sh
set -e
/busybox mkdir -p /bin /new /dev
/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t devtmpfs dev /dev
mount -t ext4 /dev/vda /new
exec switch_root /new /init
"""

INIT = f"""#!/bin/sh
set -e
export PATH=/usr/bin:/usr/sbin GOGC=400
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs dev /dev
mkdir /dev/pts /dev/shm
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t tmpfs run /run
mount -t ext4 /dev/vdb /var
mount -t 9p -o trans=virtio,msize=512000 exchange /exchange
mount --make-rshared /
mkdir -p /var/lib /var/log/containers
hostname {NAME}
ip link set lo up
ip link set eth0 up
ip address add {NODE_ADDRESS}/24 dev eth0
echo 1 > /proc/sys/net/ipv4/conf/eth0/proxy_arp
ulimit -n 65536
containerd > /exchange/containerd.log 2>&1 &
exec < /dev/ttyS1
touch /exchange/booted
while read -r name; do
    job=/exchange/$name
    (set +e; sh -e $job.sh < /dev/null > $job.out 2>&1; echo $? > $job.tmp; mv $job.tmp $job.status) &
done
"""

# Run on this machine, in the node's root: the guest would take minutes to unpack them.
IMPORT_IMAGES = """
mount -t proc proc /proc
mount -t tmpfs run /run
mount -t tmpfs dev /dev
busybox mknod /dev/null c 1 3
printf 'version = 2\\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]' > /run/config.toml
containerd --config /run/config.toml 2> /dev/null &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 1; done
for image in /pause.tar /image.tar; do ctr --namespace k8s.io images import $image; done
kill $!
wait
"""

CONTAINERD = """version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
"""

POD_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.0.0.128/25", "routes": [{"dst": "0.0.0.0/0"}]},
        }
    ],
}

# The eviction thresholds are left at their defaults.
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "makeIPTablesUtilChains": False,
    "runtimeRequestTimeout": "10m",
    "evictionPressureTransitionPeriod": "30s",  # How soon it takes pods again.
    "volumeStatsAggPeriod": "10s",  # How soon it sees that an emptyDir has grown.
    "clusterDNS": ["10.0.0.10"],
}


def make(folder, kubeconfig, image):
    """Write root.img, var.img and initramfs.cpio, given the kubelet's kubeconfig and an image archive."""
    if not (CACHE / "vmlinuz").exists():
        guest_kernel.fetch(CACHE, (*guest_kernel.MODULES, "veth"))
    if not (CACHE / "debian.json").exists():
        debian.lock(PACKAGES, ["amd64"], CACHE / "debian.json")
    root, early = folder / "root", folder / "initramfs"
    debian.unpack(debian.fetch(CACHE / "debian.json", "amd64", CACHE / "packages"), root)
    shutil.copy(tool("kubelet"), root / "usr/bin")
    for command in (
        "cat",
        "chmod",
        "cp",
        "df",
        "du",
        "find",
        "grep",
        "head",
        "hostname",
        "ip",
        "ls",
        "mkdir",
    ):
        (root / "usr/bin" / command).symlink_to("busybox")
    for command in ("mv", "ps", "rm", "sh", "sleep", "tail", "top", "touch"):
        (root / "usr/bin" / command).symlink_to("busybox")
    (root / "exchange").mkdir()
    (root / "pause.tar").write_bytes(_pause_image(root / "usr/bin/catatonit"))
    files = {
        root / "init": INIT,
        root / "etc/cni/net.d/10-pods.conflist": json.dumps(POD_NETWORK),
        root / "etc/containerd/config.toml": CONTAINERD,
        root / "etc/kubeconfig": kubeconfig,
        root / "etc/kubelet.yaml": json.dumps(KUBELET),
        root / "etc/group": "root:x:0:\n",
        root / "etc/hosts": f"127.0.0.1 localhost\n{NODE_ADDRESS} {NAME}\n",
        root / "etc/machine-id": "0123456789abcdef" * 2,
        root / "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
        root / "etc/resolv.conf": "",
        early / "init": EARLY_INIT,
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    shutil.copy(image, root / "image.tar")
    namespaces = "unshare", "--mount", "--net", "--pid", "--fork"
    subprocess.run([*namespaces, "chroot", root, "sh", "-ec", IMPORT_IMAGES], check=True)
    (root / "var").rename(folder / "var")
    (root / "var").mkdir()
    shutil.copytree(CACHE / "modules", early / "modules")
    shutil.copy(shutil.which("busybox"), early)
    pack = "find . | busybox cpio -o -H newc > ../initramfs.cpio"
    subprocess.run(pack, shell=True, cwd=early, check=True, capture_output=True)
    mkfs = shutil.which("mkfs.ext4") or "/sbin/mkfs.ext4"
    root_options = ["-d", root, "-N", "20000", "-O", "^has_journal", folder / "root.img", "32G"]
    for options in (root_options, ["-d", folder / "var", "-m", "0", folder / "var.img", VAR_SIZE]):
        subprocess.run([mkfs, "-q", *options], check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(root)
    shutil.rmtree(folder / "var")


def _pause_image(catatonit: Path):
    image = ImageArchive("localhost/pause:1")
    settings = {"Entrypoint": ["/pause", "-P"], "User": "65535:65535"}
    image.add("amd64", [archives.tar({"pause": catatonit})], settings)
    return image.to_bytes()
