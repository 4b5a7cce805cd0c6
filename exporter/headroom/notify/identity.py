"""The labels that say which pod or host an alert comes from."""

import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from headroom.config.identity import Identity

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# EC2's Nitro instances hold their id here, for any user, and in containers too.
ASSET_TAG_FILE = Path("/sys/devices/virtual/dmi/id/board_asset_tag")


def identity_labels(
    identity: Identity,
    environment: Mapping[str, str] = os.environ,
    namespace_file: Path = NAMESPACE_FILE,
    asset_tag_file: Path = ASSET_TAG_FILE,
) -> dict[str, str]:
    """The configured labels, with the pod and namespace or the host, and EC2's id, detected if not given."""
    pod, namespace, host = identity.pod, identity.namespace, identity.host
    if "KUBERNETES_SERVICE_HOST" in environment and not host:
        pod = pod or socket.gethostname()
        with suppress(OSError):  # A pod need not mount its service account.
            namespace = namespace or namespace_file.read_text().strip()
    elif not pod:
        host = host or socket.gethostname()
    instance_id = _ec2_instance_id(asset_tag_file) if identity.instance_id is None else identity.instance_id
    labels = {
        "namespace": namespace,
        "pod": pod,
        "node": identity.node,
        "host": host,
        "instance_id": instance_id,
    }
    return {name: value for name, value in (labels | identity.labels).items() if value}


def _ec2_instance_id(asset_tag_file: Path) -> str | None:
    try:
        tag = asset_tag_file.read_text(errors="replace").strip()
    except OSError:
        return None
    return tag if re.fullmatch(r"i-(?:[0-9a-f]{8}|[0-9a-f]{17})", tag) else None
