"""The labels that say which pod or host an alert comes from."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from headroom.config.identity import Identity

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def identity_labels(
    identity: Identity, environment: Mapping[str, str] = os.environ, namespace_file: Path = NAMESPACE_FILE
) -> dict[str, str]:
    """The configured labels, with the pod and namespace, or else the host, detected where not given."""
    pod, namespace, host = identity.pod, identity.namespace, identity.host
    if "KUBERNETES_SERVICE_HOST" in environment and not host:
        pod = pod or socket.gethostname()
        with suppress(OSError):  # A pod need not mount its service account.
            namespace = namespace or namespace_file.read_text().strip()
    elif not pod:
        host = host or socket.gethostname()
    labels = {"namespace": namespace, "pod": pod, "node": identity.node, "host": host} | identity.labels
    return {name: value for name, value in labels.items() if value}
