"""The setting that moves or bounds a cache, by the directory that it is in or the server that keeps it."""

import re

from headroom.servers.registry import DECLARED, SERVERS

_DOCKER = (
    "Docker's own storage is full: `docker system df` shows what `docker system prune` would free, and "
    "data-root in daemon.json moves it."
)
_CONTAINERD = (
    "The image store is full: `crictl rmi --prune` or `docker image prune` frees unused images, and `root` "
    "in containerd's config.toml moves it."
)
# By a regular expression for a path, or for the words that its owner puts in an error. The first counts.
_BY_PLACE = (
    *(server.model_store for server in DECLARED if server.model_store),
    (r"/var/lib/containerd|io\.containerd\.", _CONTAINERD),
    (r"/var/lib/docker|failed to register layer|Error processing tar file|Error response from daemon",
     _DOCKER),
    (r"/huggingface/|/models--|huggingface_hub|CAS service", "Point HF_HOME at a volume with room."),
    (r"/torchinductor_", "Point TORCHINDUCTOR_CACHE_DIR at a volume with room."),
    (r"neuron-compile-cache", "Point NEURON_COMPILE_CACHE_URL at a volume with room."),
    (r"/\.cache/torch/", "Point TORCH_HOME at a volume with room."),
    (r"/\.cache/pip|/pip-(?:unpack|install|build)|Could not install packages",
     "Give pip --no-cache-dir, and point TMPDIR at a volume with room."),
    (r"/var/log/journal", "Bound the journal with SystemMaxUse in journald.conf."),
    (r"/\.cache/", "Point XDG_CACHE_HOME, which most caches there follow, at a volume with room."),
    (r"(?<![\w/])/tmp/", "Point TMPDIR at a volume with room."),
)  # fmt: skip


def storage_remedy(text: str) -> str | None:
    """For a directory that is filling, or an error that may name one. Nothing of `text` is repeated."""
    return next((remedy for place, remedy in _BY_PLACE if re.search(place, text + "/")), None)


def memory_cache_remedy(server: str | None) -> str | None:
    """For a worker that is growing in host memory, if its server keeps a cache there."""
    flag = SERVERS[server].loader.prompt_cache_remedy if server and server in SERVERS else None
    return (
        f"Its prompt cache grows with each new prompt: bound it with {flag.format('MIB')}." if flag else None
    )
