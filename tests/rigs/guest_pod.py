"""Runs a manifest's containers in the guest with crun, a real container runtime.

This stands in for the kubelet: it turns users, capabilities, limits, variables and volumes into the runtime's
terms. Every image is the guest's own root, and the network is the guest's. There is no seccomp or AppArmor.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from functools import reduce
from pathlib import Path

import headroom
from headroom.core.units import parse_size
from rigs.guest_daemon import GuestDaemon
from rigs.waiting import wait_for

HEADROOM_IMAGE_USER = 65532
NODE = "node-1"
ALLOCATABLE_STORAGE = 95_551_679_124  # What the downward API gives for a container with no limit.
# What containerd grants unless told otherwise.
DEFAULT_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("NET_RAW", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}


def prepare_node(guest):
    """Let any user reach this Python and this checkout, in the guest only."""
    needed = (Path(sys.executable), Path(sys.executable).resolve(), Path(headroom.__file__))
    folders = sorted({str(parent) for path in needed for parent in path.parents})
    guest.run(f"set -e; chmod o+rx {shlex.join(folders)}; mkdir -p /var/log/containers")
    # Cached outside any pod, as a pulled image is. A pod at its limit would otherwise drop its sidecar's
    # code, and reading that back over 9p stalls it until after the kill.
    guest.run(f"cat {shlex.join(_mapped_by_the_daemon())} > /dev/null")


def _mapped_by_the_daemon():
    script = "import headroom.tools.sidecar.watch; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], text=True)
    return sorted(set(re.findall(r" (/.*)", maps)))


def _mount(kind, destination, *options, source=None):
    return {"type": kind, "source": source or kind, "destination": destination, "options": list(options)}


def _bind(source, destination, read_only=False):
    return _mount("bind", destination, "rbind", "ro" if read_only else "rw", source=source)


class GuestPod:
    def __init__(self, guest, pod, namespace, config_maps=()):
        self.guest, self.spec, self.name = guest, pod["spec"], pod["metadata"]["name"]
        self._pod = pod | {"metadata": pod["metadata"] | {"namespace": namespace}}
        self._namespace, self._started, self._restarts = namespace, [], 0
        self._folder = f"/scratch/pods/{self.name}"
        self._volumes = f"{self._folder}/volumes/kubernetes.io~empty-dir"  # As the kubelet lays them out.
        uid = self._id("")[:32]
        # One version with each of the kubelet's cgroup drivers.
        self._cgroup, self._leaf = {
            2: (
                f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{uid}.slice",
                "cri-containerd-{}.scope",
            ),
            1: (f"/kubepods/burstable/pod{uid}", "{}"),
        }[guest.cgroup_version]
        script = [
            f"set -e; mkdir -p {self._folder}/sandbox-shm; cd {self._folder}",
            "mount -t tmpfs -o size=64M shm sandbox-shm",
            f"install -m 666 /dev/null termination-log; mkdir -p {self._volumes}; cd {self._volumes}",
        ]
        for volume in self.spec["volumes"]:
            script += self._volume_commands(volume, {c["metadata"]["name"]: c["data"] for c in config_maps})
        guest.run("\n".join(script))
        self._shared = None
        if self.spec.get("shareProcessNamespace"):
            self._start({"name": "pause"}, ["sleep", "infinity"], 65535)
            self._shared = guest.run(
                f"until test -s {self._folder}/pause.pid; do sleep 1; done; cat {self._folder}/pause.pid"
            )

    def container(self, name):
        return next(
            c for c in self.spec.get("initContainers", []) + self.spec["containers"] if c["name"] == name
        )

    def start_server(self, memory, devices):
        """Its programs are looked for in /exchange. `devices` are the names that a device plugin gave it."""
        server = self.container("server") | {"resources": {"limits": {"memory": str(memory)}}}
        self._start(server, server["command"] + server["args"], 0, devices=devices)

    def restart_server(self, memory):
        """As the kubelet does after a kill: a new container, with the pod's volumes as they were."""
        self.guest.run(f"crun delete --force {self._id('server')}; rm -f {self._log_link('server')}")
        self._restarts += 1
        self.start_server(memory, ())

    def limit_memory(self, size):
        """The kubelet limits a pod to the sum of its containers' limits, and /dev/shm too. Version 2 only."""
        self.guest.run(f"mount -o remount,size={size} {self._volumes}/shm")
        self.guest.run(f"echo {size} > /sys/fs/cgroup{self._cgroup}/memory.max")

    def run_in_server(self, script):
        return self.guest.run(f"crun exec {self._id('server')} sh -c {shlex.quote(script)}")

    def start_headroom(self, environment):
        port = self.guest.ports.pop()
        # The guest has no Services, so a sidecar asks no DaemonSet unless the test gives it an address.
        environment = (
            {"HEADROOM_POD_DAEMONSET_URL": ""} | environment | {"HEADROOM_LISTEN": f"0.0.0.0:{port}"}
        )
        container = self.container("headroom")
        argv = container.get("command", []) + container.get("args", [])
        job = self._start(container, argv or ["headroom", "serve"], HEADROOM_IMAGE_USER, environment)
        return ContainerDaemon(job, port)

    def delete(self):
        for name in reversed(self._started):
            self.guest.run(f"crun delete --force {self._id(name)}; rm -f {self._log_link(name)}")
        self._started = []

    def _id(self, name):
        restarts = self._restarts if name == "server" else 0
        return hashlib.sha256(f"{self.name}/{name}/{restarts}".encode()).hexdigest()

    def _log_link(self, name):
        return f"/var/log/containers/{self.name}_{self._namespace}_{name}-{self._id(name)}.log"

    def _volume_commands(self, volume, config_maps):
        name, empty = volume["name"], volume.get("emptyDir", {})
        if "hostPath" in volume:
            return [f"ln -s {volume['hostPath']['path']} {name}"]
        commands = [f"mkdir -m 777 {name}"]
        if empty.get("medium") == "Memory":
            commands.append(f"mount -t tmpfs -o size={parse_size(empty['sizeLimit'])} tmpfs {name}")
        files = config_maps[volume["configMap"]["name"]] if "configMap" in volume else {}
        return commands + [f"printf %s {shlex.quote(text)} > {name}/{file}" for file, text in files.items()]

    def _value(self, variable):
        if "value" in variable:
            return variable["value"]
        if field := variable["valueFrom"].get("resourceFieldRef"):
            limits = self.container(field["containerName"])["resources"]["limits"]
            limit = limits.get(field["resource"].removeprefix("limits."))
            return parse_size(limit) if limit else ALLOCATABLE_STORAGE
        path = variable["valueFrom"]["fieldRef"]["fieldPath"]
        return NODE if path == "spec.nodeName" else reduce(dict.get, path.split("."), self._pod)

    def _process(self, container, argv, image_user, environment):
        security = self.spec.get("securityContext", {}) | container.get("securityContext", {})
        user = security.get("runAsUser", image_user)
        assert user or not security.get("runAsNonRoot")
        asked = security.get("capabilities", {})
        kept = set() if asked.get("drop") == ["ALL"] else DEFAULT_CAPABILITIES
        capabilities = [f"CAP_{name}" for name in kept | set(asked.get("add", ()))]
        variables = {"PATH": f"/exchange:{Path(sys.executable).parent}:{os.defpath}"}
        variables |= {variable["name"]: self._value(variable) for variable in container.get("env", ())}
        variables |= environment
        return {
            "args": argv,
            "cwd": "/",
            "env": [f"{name}={value}" for name, value in variables.items()],
            "user": {"uid": user, "gid": security.get("runAsGroup", image_user)},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
            "noNewPrivileges": not security.get("allowPrivilegeEscalation", True),
        }

    def _mounts(self, container):
        mounts = [
            _mount("proc", "/proc"),
            _mount("tmpfs", "/dev", "mode=755"),
            _mount("sysfs", "/sys", "ro"),
            _mount("cgroup", "/sys/fs/cgroup", "ro"),
            _bind(f"{self._folder}/sandbox-shm", "/dev/shm"),
            _bind(f"{self._folder}/termination-log", "/dev/termination-log"),
            _bind("/exchange", "/exchange"),
            *(
                _bind(f"{self._volumes}/{mount['name']}", mount["mountPath"], mount.get("readOnly"))
                for mount in container.get("volumeMounts", ())
            ),
        ]
        return list({mount["destination"]: mount for mount in mounts}.values())  # The pod's replace defaults.

    @property
    def _oom_group(self):
        return {"unified": {"memory.oom.group": "1"}} if self.guest.cgroup_version == 2 else {}

    def _namespaces(self):
        # Runtimes give a container a cgroup namespace only under version 2.
        namespaces = [{"type": "mount"}] + [{"type": "cgroup"}] * (self.guest.cgroup_version == 2)
        if not self.spec.get("hostPID"):
            namespaces.append(
                {"type": "pid"} | ({"path": f"/proc/{self._shared}/ns/pid"} if self._shared else {})
            )
        return namespaces

    def _start(self, container, argv, image_user, environment=None, devices=()):
        name, identifier = container["name"], self._id(container["name"])
        limit = container.get("resources", {}).get("limits", {}).get("memory")
        read_only = container.get("securityContext", {}).get("readOnlyRootFilesystem", False)
        config = {
            "ociVersion": "1.0.2",
            "process": self._process(container, argv, image_user, environment or {}),
            "root": {"path": "root", "readonly": read_only},
            "mounts": self._mounts(container),
            "linux": {
                "namespaces": self._namespaces(),
                "cgroupsPath": f"{self._cgroup}/{self._leaf.format(identifier)}",
                "resources": {"memory": {"limit": parse_size(limit)}} | self._oom_group if limit else {},
                "devices": [
                    {"path": f"/dev/{device}", "type": "c", "major": 1, "minor": 3} for device in devices
                ],
            },
        }
        self._started.append(name)
        link = "" if name == "pause" else f"ln -s /var/log/pods/{identifier} {self._log_link(name)}"
        return self.guest.start(f"""set -e
            mkdir -p /scratch/{identifier}/{{root,upper,work}}; cd /scratch/{identifier}
            mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
            printf %s {shlex.quote(json.dumps(config))} > config.json
            {link}
            exec crun run --pid-file {self._folder}/{name}.pid {identifier}""")


class ContainerDaemon(GuestDaemon):
    def __init__(self, job, port):
        self.url, self.job, self._log_file = f"http://127.0.0.1:{port}", job, job.with_suffix(".err")
        wait_for(self._log_file.exists, "the job to start")

        def is_listening():
            assert not job.with_suffix(".status").exists(), self.log
            return "listening on" in self.log

        self.wait_for(is_listening, "the daemon to listen")
