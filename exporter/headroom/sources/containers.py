"""Which pod a container belongs to, from the names of the kubelet's log links. No log is opened."""

import os
import re
from pathlib import Path

from headroom.core.pods import PodContainer

_ID = r"[0-9a-f]{64}"
_LINK = re.compile(
    rf"(?P<pod>[a-z0-9.-]+)_(?P<namespace>[a-z0-9-]+)_(?P<container>[a-z0-9-]+)-(?P<id>{_ID})\.log"
)
# As containerd, CRI-O and Docker name a container's cgroup, under either driver. Not CRI-O's monitor.
_CGROUP = re.compile(rf"(?:^|/|:)(?:cri-containerd-|crio-|docker-)?({_ID})(?:\.scope)?(?:/|$)")


def find_containers(directory: Path) -> dict[str, PodContainer]:
    """Every container on the node, by its ID."""
    matches = filter(None, map(_LINK.fullmatch, os.listdir(directory)))
    return {match["id"]: PodContainer(*match.group("namespace", "pod", "container")) for match in matches}


def container_id(cgroup_path: str) -> str | None:
    """The innermost container on the path, since a node may itself be one."""
    found = _CGROUP.findall(cgroup_path.replace("/", "//"))
    return found[-1] if found else None
