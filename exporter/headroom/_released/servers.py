"""The tables of servers in the first release, as views of `servers.registry`."""

import re

from headroom.servers import registry

_LONG_TITLES = {
    "tgi": "Text Generation Inference",
    "tei": "Text Embeddings Inference",
    "triton": "Triton Inference Server",
}

SERVERS = {name: _LONG_TITLES.get(name, server.title) for name, server in registry.SERVERS.items()}
LOADERS = {name: server.loader for name, server in registry.SERVERS.items()}
SERVER_LIMITS = {
    name: server.request_limit for name, server in registry.SERVERS.items() if server.request_limit
}
FRONT_WORKERS = re.compile(
    f"(?:{'|'.join(re.escape(limit.role) for limit in SERVER_LIMITS.values() if limit.role)})" r"(?:-\d+)*"
)
