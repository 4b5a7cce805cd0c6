"""The address at which people can reach this daemon's status page and runbooks."""

import ipaddress
import os
import re
import shlex
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from headroom.config.delivery import URL_PLACEHOLDER
from headroom.config.schema import Address
from headroom.core.pools import PoolId
from headroom.core.text import printable


class InstanceLinks(msgspec.Struct, frozen=True):
    """Builds the links of one daemon's alerts."""

    base_url: str
    tunnel_command: str | None = None  # What makes the links work elsewhere, if they point at loopback.

    def annotations(self, pool: PoolId | None) -> dict[str, str]:
        """The link to the status page, at the pool's card if there is one."""
        card = ""
        if pool:
            fields = {"kind": pool.kind, "pool": pool.name} | pool.unit_label
            card = "#" + urlencode(fields, errors="replace")
        tunnel = {"tunnel": self.tunnel_command} if self.tunnel_command else {}
        return {"status_url": f"{self.base_url}/{card}", **tunnel}


def instance_links(
    external_url: str | None,
    listening_url: str | None,
    identity: Mapping[str, str],
    environment: Mapping[str, str] = os.environ,
) -> InstanceLinks | None:
    """Links from `external_url`, or else from where the daemon listens. None if it has neither."""
    host_name = identity.get("host") or socket.gethostname()
    if external_url:
        values = {"host": host_name, **identity}
        filled = re.sub(URL_PLACEHOLDER, lambda name: quote(values.get(name[1], ""), safe=""), external_url)
        return InstanceLinks(filled.rstrip("/"))
    if not listening_url:
        return None
    parts = urlsplit(listening_url)
    address, port = ipaddress.ip_address(parts.hostname or "::"), parts.port or 0
    in_pod = "KUBERNETES_SERVICE_HOST" in environment
    if address.is_unspecified:
        host = socket.gethostname()
        if in_pod:
            with suppress(OSError, UnicodeError):  # Only the pod's own hosts file knows its name.
                host = socket.gethostbyname(host)
        return InstanceLinks(f"{parts.scheme}://{Address(host, port)}")
    if not address.is_loopback:
        return InstanceLinks(listening_url)
    if in_pod and "pod" in identity:
        namespace = ["-n", identity["namespace"]] if "namespace" in identity else []
        command = ["kubectl", "port-forward", *namespace, identity["pod"], str(port)]
    else:
        command = ["ssh", "-N", "-L", f"{parts.netloc}:{parts.netloc}", host_name]
    return InstanceLinks(listening_url, printable(shlex.join(command)))
