"""llama.cpp's own server, and that of its Python bindings."""

from dataclasses import replace
from functools import partial

from headroom.core.signature import Signature
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.ggml import GGML_LOADER, read_ggml_launch

NAME = "llama.cpp"

_LOG_SIGNATURES = (
    Signature(
        name="kv-preemption",
        program="llama.cpp",
        cause="kv_cache",
        cues="the kv cache, a kv cache",
        pattern=r"failed to find (?:free|a) ~KV cache~retry",
        recovered=True,
        priority=113,
    ),
    Signature(
        name="llama-slot",
        program="llama.cpp",
        cause="kv_cache",
        cues="kv slot, too big, decode the batch, memory slot",
        pattern=r"NoKvSlot|failed to find a memory slot|too big compared to KV size"
        r"|failed to decode the batch, n_batch = 1, ret = 1\b",
        priority=408,
        remedy="Raise --ctx-size, or lower --parallel: the slots share one cache.",
    ),
)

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
    log_signatures=_LOG_SIGNATURES,
    images={r"(.*/)?llama\.cpp": ("llama-server",)},
)
