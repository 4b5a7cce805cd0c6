"""The `node` section: watching every pod on a Kubernetes node, and where its kubelet evicts."""

from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from headroom.core.reserve import Reserve, parse_reserve

# pkg/kubelet/eviction/defaults_linux.go
DEFAULT_EVICTION_HARD = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}


def parse_threshold(text: str) -> Reserve:
    """As in the kubelet, `100%` turns a signal off."""
    return Reserve() if text.strip() == "100%" else parse_reserve(text)


class NodeApi(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = False  # Watch this node's pods through the Kubernetes API. It needs `identity.node`.
    limits: bool = True  # Make pools of servers' `ephemeral-storage` limits and emptyDirs' `sizeLimit`s.
    events: bool = True  # Write alerts and failure reports as Events.
    url: str | None = None  # https://HOST[:PORT]. If unset, the address that Kubernetes gives every pod.
    credentials_dir: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount")  # Has token and ca.crt.

    def __post_init__(self) -> None:
        if self.url and not _is_https_origin(self.url):
            raise ValueError("url must be https://HOST[:PORT], and nothing more")


def _is_https_origin(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_bare = not (parts.path.strip("/") or parts.query or "@" in parts.netloc)
        return parts.scheme == "https" and bool(parts.hostname) and parts.port != 0 and is_bare
    except ValueError:
        return False


class Node(msgspec.Struct, frozen=True, kw_only=True):
    containers_dir: Path | None = None  # The kubelet's /var/log/containers. Setting it turns this on.
    cgroup_dir: Path = Path("/sys/fs/cgroup")  # The host's, not a container's view of its own.
    # Thresholds to assume where the kubelet's own cannot be read, as in its `evictionHard`. Any that are left
    # out have its defaults.
    eviction_hard: dict[str, str] = {}
    sidecar: str | None = None  # A server whose pod runs a container of this name is left to that sidecar.
    api: NodeApi = NodeApi()  # Limits and termination reasons from the Kubernetes API, and Events to it.

    def __post_init__(self) -> None:
        for signal, text in self.eviction_hard.items():
            if signal not in DEFAULT_EVICTION_HARD:
                raise ValueError(f"eviction_hard takes {', '.join(DEFAULT_EVICTION_HARD)}")
            try:
                parse_threshold(text)
            except ValueError as error:
                raise ValueError(f"eviction_hard has a bad {signal}: {error}") from None
