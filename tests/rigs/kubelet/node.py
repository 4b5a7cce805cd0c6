"""A one-node cluster: the kubelet and its pods in QEMU, and the control plane on this machine's loopback.

The guest can reach two ports of this machine, and nothing else: the API server's and the observer's.
"""

import base64
import contextlib
import filecmp
import json
import secrets
import shutil
import socket
import subprocess
import tarfile
from pathlib import Path

import yaml

from release import archives
from rigs.guest import kvm_works
from rigs.kubelet import disks
from rigs.kubernetes import Cluster
from rigs.waiting import free_port, wait_for

MEMORY_MIB = 4096
SLOW_SECONDS = 3600  # For anything that the emulated node does.
CONTROLLERS = (
    "daemonset,garbagecollector,nodelifecycle,persistentvolume-binder,root-ca-cert-publisher,serviceaccount"
)


class ClusterWithControllers(Cluster):
    def _start(self):
        super()._start()
        common = "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"
        self._spawn("kube-scheduler", *common)
        self._spawn(
            "kube-controller-manager",
            *common,
            *(f"--controllers={CONTROLLERS}", "--root-ca-file=certs/apiserver.crt"),
            "--node-monitor-grace-period=24h",  # So that the guest can be paused.
        )


class KubeletNode:
    """All that it knows is in `folder`, so another process can use a node that one keeps running."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.exchange = self.folder / "exchange"  # Writable on both sides; /exchange in the guest.
        self.cluster = ClusterWithControllers(self.folder)
        self._loaded = self.folder / "loaded.tar"

    @property
    def observer_port(self):
        return int((self.folder / "observer-port").read_text())

    @contextlib.contextmanager
    def running(self, image):
        """Boot, with the image of that archive."""
        self.exchange.mkdir()
        shutil.copy(image, self._loaded)
        (self.folder / "observer-port").write_text(str(free_port()))
        with self.cluster:
            kubeconfig = json.loads((self.folder / "kubeconfig").read_text())
            api_port = kubeconfig["clusters"][0]["cluster"]["server"].rpartition(":")[2]
            authority = base64.b64encode((self.folder / "certs/apiserver.crt").read_bytes()).decode()
            server = {"server": f"https://{disks.API_ADDRESS}", "certificate-authority-data": authority}
            kubeconfig["clusters"][0]["cluster"] = server
            disks.make(self.folder, json.dumps(kubeconfig), image)
            with subprocess.Popen(
                self._qemu_command(api_port), cwd=self.folder, start_new_session=True
            ) as qemu:
                try:
                    self._start_kubelet()
                    yield self
                finally:
                    qemu.kill()

    def run(self, script):
        """Run a shell script in the guest, and return its output. It must succeed."""
        job = self.exchange / f"job-{secrets.token_hex(4)}"
        job.with_suffix(".sh").write_text(script)
        with socket.socket(socket.AF_UNIX) as agent:  # QEMU takes one client at a time.
            agent.connect(str(self.folder / "agent"))
            agent.sendall(f"{job.name}\n".encode())
            wait_for(job.with_suffix(".out").exists, script, SLOW_SECONDS)
        wait_for(job.with_suffix(".status").exists, script, SLOW_SECONDS)
        output = job.with_suffix(".out").read_text(errors="replace")
        assert job.with_suffix(".status").read_text() == "0\n", f"{script}\n{output}"
        return output

    def sleep(self, seconds):
        """By the guest's clock."""
        self.run(f"sleep {seconds}")

    def load(self, image):
        """Replace the image with another build. Only the layers that differ are sent."""
        if filecmp.cmp(image, self._loaded, shallow=False):
            return
        with tarfile.open(self._loaded) as old, tarfile.open(image) as new:
            known = {name for name in old.getnames() if name.startswith("blobs/")}
            members = {name: new.extractfile(name).read() for name in set(new.getnames()) - known}
        (self.exchange / "image.tar").write_bytes(archives.tar(members))
        self.run("ctr --namespace k8s.io images import /exchange/image.tar")
        shutil.copy(image, self._loaded)

    def kubectl(self, *arguments, objects=()):
        done = self.cluster.kubectl(*arguments, stdin=yaml.dump_all(objects))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def _start_kubelet(self):
        console = self.folder / "console"
        wait_for((self.exchange / "booted").exists, "the guest", SLOW_SECONDS, explain=console.read_text)
        self.run(
            "until [ -S /run/containerd/containerd.sock ]; do sleep 1; done\n"
            "kubelet --config /etc/kubelet.yaml --kubeconfig /etc/kubeconfig"
            f" --node-ip {disks.NODE_ADDRESS} -v 1 > /exchange/kubelet.log 2>&1 &"
        )
        for condition in ("create", "condition=Ready"):
            self.kubectl("wait", f"--for={condition}", f"node/{disks.NAME}", f"--timeout={SLOW_SECONDS}s")

    def _qemu_command(self, api_port):
        settings = "console=ttyS0 quiet panic=-1 norandmaps mitigations=off init_on_alloc=0 nowatchdog"
        # The emulated clock counts instructions, so a slow or busy host slows the whole node's time with it.
        processor = ["-accel", "kvm"] if kvm_works() else ["-accel", "tcg,tb-size=1024", "-icount", "shift=0"]
        ports = {f"{disks.API_ADDRESS}:443": api_port, f"{disks.OBSERVER_ADDRESS}:80": self.observer_port}
        forwards = "".join(f",guestfwd=tcp:{at}-cmd:busybox nc 127.0.0.1 {to}" for at, to in ports.items())
        return [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-pidfile", "qemu.pid"),
            *(*processor, "-m", str(MEMORY_MIB)),
            *("-kernel", disks.CACHE / "vmlinuz", "-initrd", "initramfs.cpio", "-append", settings),
            *("-serial", "file:console", "-serial", "unix:agent,server=on,wait=off"),
            *("-virtfs", "local,security_model=none,mount_tag=exchange,path=exchange"),
            *("-netdev", f"user,id=net,restrict=on,ipv6=off,net={disks.NETWORK}{forwards}"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
            *("-drive", "file=root.img,format=raw,if=virtio,cache=unsafe"),
            *("-drive", "file=var.img,format=raw,if=virtio,cache=unsafe"),
        ]
