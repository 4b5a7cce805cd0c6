"""The setting that closes each kind of gap, in each place that headroom runs."""

from collections.abc import Mapping
from typing import Literal

from headroom.core.check_result import IN_UNIT_SET, Place
from headroom.sources.vendor import VendorNeed
from headroom.sources.vendor_registry import VENDORS

Need = Literal[
    "processes",
    "hidepid",
    "inspect",
    "host_memory",
    "cgroups",
    "tmp",
    "home",
    "mounts",
    "later_mounts",
    "sysfs",
    "find_file",
    "read_file",
    "state",
]

_CAPABILITIES = (
    IN_UNIT_SET + "AmbientCapabilities= and CapabilityBoundingSet= to CAP_SYS_PTRACE CAP_DAC_READ_SEARCH, "
    "and PrivateUsers=no"
)
_AS_ROOT = "make root the image's USER, as SageMaker expects"

# Where a place is not listed, the shell's fix holds.
FIXES: Mapping[Need | VendorNeed, Mapping[Place, str]] = {
    "processes": {
        "shell": "run headroom in the server's PID namespace, or wrap the server: headroom run -- COMMAND",
        "unit": IN_UNIT_SET + "PrivatePIDs=no",
        "container": "docker run --pid=host (pid: host), or wrap the server: headroom run -- COMMAND",
        "sidecar": "set shareProcessNamespace: true in the pod's spec",
        "daemonset": "set hostPID: true in the pod's spec",
    },
    "hidepid": {
        "shell": "run as root, or join the group named by gid= in /proc's mount options",
        "unit": IN_UNIT_SET + "ProtectProc=default and AmbientCapabilities=CAP_SYS_PTRACE",
    },
    "inspect": {
        "shell": "run as the server's user, or with sudo",
        "unit": _CAPABILITIES,
        "container": "docker run --user 0 --cap-add SYS_PTRACE --cap-add DAC_READ_SEARCH "
        "--security-opt apparmor=unconfined",
        "sidecar": "give the sidecar the server's runAsUser, runAsGroup and capabilities; "
        "if the server is root, add the root-server component",
        "daemonset": "helm --set inspectServers=true",
        "sagemaker": "run the server as root, as SageMaker expects",
    },
    "host_memory": {"shell": "point paths.proc at a whole procfs", "unit": IN_UNIT_SET + "ProcSubset=all"},
    "cgroups": {
        "shell": "mount the memory cgroup under /sys/fs/cgroup",
        "unit": IN_UNIT_SET + "ProtectControlGroups=yes, not private or strict",
        "container": "docker run --cgroupns=host (cgroup: host)",
        "daemonset": "mount the hostPaths /sys/fs/cgroup and /var/log/containers, "
        "at node.cgroup_dir and node.containers_dir",
    },
    "tmp": {
        "shell": "run it in the host's mount namespace: nsenter -t 1 -m",
        "unit": IN_UNIT_SET + "PrivateTmp=no and DynamicUser=no",
    },
    "home": {
        "shell": "run it in the host's mount namespace: nsenter -t 1 -m",
        "unit": IN_UNIT_SET + "ProtectHome=read-only",
    },
    "mounts": {
        "shell": "run it in the host's mount namespace: nsenter -t 1 -m",
        "unit": IN_UNIT_SET + "InaccessiblePaths=, TemporaryFileSystem= and RootDirectory= to nothing",
        "container": "docker run -v /:/host:ro, or list what is not wanted in volumes.exclude",
    },
    "later_mounts": {
        "shell": "start it under `unshare --propagation slave`, or in the host's mount namespace",
        "unit": IN_UNIT_SET + "MountFlags= to nothing",
    },
    **{need: fixes for vendor in VENDORS.values() for need, fixes in vendor.fixes.items()},
    "sysfs": {
        "shell": "mount sysfs, or point paths.sys at it",
        "unit": IN_UNIT_SET + "InaccessiblePaths= and TemporaryFileSystem= to nothing",
    },
    "find_file": {
        "shell": "correct the path",
        "unit": "correct the path; one under /home or /tmp needs ProtectHome=read-only or PrivateTmp=no",
        "container": "mount its folder at the same path: docker run -v DIR:DIR:ro",
        "sidecar": "add its volume to the sidecar's volumeMounts, at the same path",
        "daemonset": "add it to the chart's volumes and volumeMounts",
    },
    "read_file": {
        "shell": "run as a user who can read it",
        "unit": IN_UNIT_SET + "AmbientCapabilities=CAP_DAC_READ_SEARCH and ProtectHome=read-only",
        "container": "docker run --user with its owner's ID, or --user 0 --cap-add DAC_READ_SEARCH",
        "sidecar": "give the sidecar the server's runAsUser and runAsGroup, or the pod an fsGroup",
        "daemonset": "helm --set inspectServers=true",
        "sagemaker": _AS_ROOT,
    },
    "state": {
        "shell": "give --state-dir a folder that this user can write to",
        "unit": IN_UNIT_SET + "StateDirectory=headroom and Environment=HEADROOM_STATE_DIR=/var/lib/headroom",
        "container": "docker run -v headroom:/var/lib/headroom -e HEADROOM_STATE_DIR=/var/lib/headroom",
        "sidecar": "mount an emptyDir in the sidecar, and point HEADROOM_STATE_DIR at it",
        "daemonset": "mount an emptyDir, and point HEADROOM_STATE_DIR at it",
    },
}


def fix_for(need: Need | VendorNeed, place: Place) -> str:
    return FIXES[need].get(place, FIXES[need]["shell"])
