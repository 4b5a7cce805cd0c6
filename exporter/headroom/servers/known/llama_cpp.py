"""llama.cpp's own server, and that of its Python bindings."""

from dataclasses import replace
from functools import partial

from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.ggml import GGML_LOADER, read_ggml_launch

NAME = "llama.cpp"

SERVER = ModelServer(
    name=NAME,
    title="llama.cpp",
    processes={
        r"llama-server|llama_cpp\.server": lambda command, parent: Role(
            NAME, "llama-server", command.port("--port")
        )
    },
    read_launch=partial(read_ggml_launch, NAME),
    loader=replace(
        GGML_LOADER,
        context_remedy="--ctx-size {}",
        parallel_remedy="--split-mode layer, with {} visible",
        layers_remedy="--n-gpu-layers {}",
    ),
    log_remedies={"llama-slot": "Raise --ctx-size, or lower --parallel: the slots share one cache."},
)
