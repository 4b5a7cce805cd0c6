"""llama.cpp's own server, and that of its Python bindings."""

from collections.abc import Sequence
from dataclasses import replace

from headroom.core.facts.requests import ConfiguredLimit
from headroom.core.launch import BatchLimits, Launch, Variant
from headroom.core.signature import Signature
from headroom.core.units import MIB, TIB
from headroom.servers.command_line import parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.ggml import GGML_LOADER, read_ggml_launch
from headroom.servers.settings import Environment, ReadFile, Settings, parse_byte_count

NAME = "llama.cpp"

_DEFAULT_PROMPT_CACHE_BYTES = 8192 * MIB
_BINDINGS_DEFAULT_CONTEXT_TOKENS = 2048
_SMALLER_CACHE_TYPE = "--cache-type-k q8_0 --cache-type-v q8_0 --flash-attn on"
_LOWER_CONTEXT = "Lower -c (--ctx-size, or num_ctx): the whole KV cache is allocated at the start."
_DEFAULT_CHECKPOINTS = 32
_DEFAULT_QUANTIZATIONS = ("Q4_K_M", "Q8_0")


def _with_hub_model(launch: Launch, settings: Settings) -> Launch:
    """`-hf REPOSITORY[:QUANTIZATION]`, which is downloaded into a Hugging Face cache."""
    repository, _, tag = (settings.get("-hf", "-hfr", "--hf-repo", "LLAMA_ARG_HF_REPO") or "").partition(":")
    if not repository:
        return launch
    is_default = tag in ("", "latest")
    variant = Variant(
        tags=_DEFAULT_QUANTIZATIONS if is_default else (tag,),
        or_any=is_default,
        file=settings.get("-hff", "--hf-file", "LLAMA_ARG_HF_FILE") or launch.model,
        with_projector=not settings.has("--no-mmproj", "--no-mmproj-auto", "-mm", "--mmproj"),
    )
    return replace(launch, model=repository, variant=variant, cache=settings.get("LLAMA_CACHE"))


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
    checkpoints = parse_byte_count(
        settings.get("-ctxcp", "--ctx-checkpoints", "--swa-checkpoints", "LLAMA_ARG_CTX_CHECKPOINTS")
    )
    plan = replace(
        launch.plan,
        prompt_cache_bytes=prompts,
        checkpoints_per_slot=_DEFAULT_CHECKPOINTS if checkpoints is None else checkpoints,
        divides_context=not settings.has("-kvu", "--kv-unified", "LLAMA_ARG_KV_UNIFIED"),
    )
    return _with_hub_model(replace(launch, plan=plan), settings)


class _BuiltInLimit:
    """That of llama-server's HTTP library. The bindings' server has none."""

    role = "llama-server"

    def read(
        self, argv: Sequence[str], environment: Environment, read_file: ReadFile
    ) -> ConfiguredLimit | None:
        if parse_command(argv).program != "llama-server":
            return None
        advice = (
            "No flag raises it: send less, or build llama-server with CPPHTTPLIB_PAYLOAD_MAX_LENGTH={size}."
        )
        return ConfiguredLimit(100 * MIB, "llama-server's default", advice)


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
    Signature(
        name="llama-kv-buffer",
        program="llama.cpp",
        cause="kv_cache",
        cues="for kv cache",
        pattern=r"failed to allocate buffer for kv cache",
        priority=409,
        remedy=f"{_LOWER_CONTEXT} Or store the cache in 8 bits: {_SMALLER_CACHE_TYPE}.",
        remedy_is_whole=True,
    ),
    Signature(
        name="llama-host-buffer",
        program="llama.cpp",
        cause="host_oom",
        cues="cpu buffer",
        pattern=r"(?:cpu_buffer_type_alloc_buffer: failed to allocate|failed to allocate CPU) buffer "
        r"of size <requested>",
        certainty="likely",
        priority=999,
        remedy=f"{_LOWER_CONTEXT} If the weights did not load, use smaller ones or more RAM.",
        remedy_is_whole=True,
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
        checkpoints_remedy="--ctx-checkpoints {}",
        cache_type_remedy=_SMALLER_CACHE_TYPE,
    ),
    request_limit=_BuiltInLimit(),
    log_signatures=_LOG_SIGNATURES,
    images={r"(.*/)?llama\.cpp": ("llama-server",)},
)
