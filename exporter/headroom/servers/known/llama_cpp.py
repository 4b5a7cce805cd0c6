"""llama.cpp's own server, and that of its Python bindings."""

from dataclasses import replace

from headroom.core.launch import BatchLimits, Launch
from headroom.core.signature import Signature
from headroom.core.units import MIB, TIB
from headroom.servers.command_line import parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.ggml import GGML_LOADER, read_ggml_launch
from headroom.servers.settings import Settings, parse_byte_count

NAME = "llama.cpp"

_DEFAULT_PROMPT_CACHE_BYTES = 8192 * MIB
_BINDINGS_DEFAULT_CONTEXT_TOKENS = 2048


def _read_launch(settings: Settings) -> Launch:
    launch = read_ggml_launch(NAME, settings)
    if parse_command(settings.argv).program == "llama_cpp.server":
        context = launch.plan.context or (
            None if launch.plan.whole_context else _BINDINGS_DEFAULT_CONTEXT_TOKENS
        )
        return replace(launch, plan=replace(launch.plan, context=context))
    limit = settings.get("-cram", "--cache-ram", "LLAMA_ARG_CACHE_RAM")
    mebibytes = TIB // MIB if limit == "-1" else parse_byte_count(limit)
    prompts = _DEFAULT_PROMPT_CACHE_BYTES if mebibytes is None else min(mebibytes * MIB, TIB)
    return replace(launch, plan=replace(launch.plan, prompt_cache_bytes=prompts))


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
    read_launch=_read_launch,
    loader=replace(
        GGML_LOADER,
        context_remedy="--ctx-size {}",
        parallel_remedy="--split-mode layer, with {} visible",
        layers_remedy="--n-gpu-layers {}",
        batch_by_capacity=((0, BatchLimits(512, 4)),),
        prompt_cache_remedy="--cache-ram {}",
    ),
    log_signatures=_LOG_SIGNATURES,
    images={r"(.*/)?llama\.cpp": ("llama-server",)},
)
