"""The `identity` section: the labels that say where a pushed alert comes from."""

import re

import msgspec

MAX_LABELS = 32
MAX_VALUE_LENGTH = 256
LABEL_NAME = r"[a-zA-Z_][a-zA-Z0-9_]*"
_OF_ALERTS = ("alertname", "severity", "origin", "kind", "pool", "unit", "cause", "endpoint", "source")


class Identity(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left out is looked up: the pod and its namespace in Kubernetes, the host elsewhere."""

    # In Kubernetes, the host name if unset. With hostNetwork that is the node's, so set it.
    pod: str | None = None
    namespace: str | None = None  # In Kubernetes, the service account's if unset, where that is mounted.
    node: str | None = None  # Set it from the pod's spec.nodeName.
    host: str | None = None  # Outside Kubernetes, the host name if unset.
    labels: dict[str, str] = {}  # Up to 32 more. Use one to tell apart two daemons on a host.
    # On EC2's Nitro instances, the instance's id if unset, from DMI. Empty text leaves the label out.
    instance_id: str | None = None

    def __post_init__(self) -> None:
        if len(self.labels) > MAX_LABELS:
            raise ValueError(f"labels takes at most {MAX_LABELS} entries")
        for name, value in self.labels.items():
            if not re.fullmatch(LABEL_NAME, name) or name.startswith("__"):
                raise ValueError(f"labels cannot hold {name[:64]!r}: use letters, digits and underscores")
            if name in _OF_ALERTS:
                raise ValueError(f"labels cannot hold {name}, which alerts set themselves")
            if len(value) > MAX_VALUE_LENGTH:
                raise ValueError(f"labels has more than {MAX_VALUE_LENGTH} characters in {name}")
