"""Servers that run GGUF files on ggml, and take the same flags for it."""

from dataclasses import replace

from headroom.core.launch import BatchLimits, Launch, Loader, Plan
from headroom.servers.command_line import parse_command
from headroom.servers.flags import has_flag, unread_flags
from headroom.servers.settings import MAX_COUNT, Settings, cache_item_bytes, parse_count, parse_tokens

GGML_LOADER = Loader(
    streams=True,
    splits_by_layer=True,
    native=True,
    context="shrinks",
    slots=True,
    least_batch=BatchLimits(512, 1),
    prefers="gguf",
    dtype_remedy=None,
    quantize_remedies={},
    fraction_remedy=None,
    workers_remedy=None,
)

# The ways to put tensors or the cache somewhere other than this machine's GPUs, in amounts that are not read.
_OFFLOAD_FLAGS = ("-ot", "--override-tensor", "-ncffn", "--n-cpu-ffn", "-nkvo", "--no-kv-offload", "--rpc")
_OFFLOAD_VARIABLES = [
    f"LLAMA_ARG_{name}" for name in ("OVERRIDE_TENSOR", "N_CPU_FFN", "KV_OFFLOAD", "NO_KV_OFFLOAD", "RPC")
]
_UNDERSTOOD_FLAGS = (
    *_OFFLOAD_FLAGS, "--parallel", "--cache-ram", "--swa-full", "--swa-checkpoints", "--kv-unified",
    "--no-kv-unified", "--kv-cache-type", "--kv-offload", "--no-mmproj-offload", "--no-op-offload",
    "--mmproj-offload",
)  # fmt: skip
_COMPANION_SETTINGS = (
    ("-md", "--model-draft", "--spec-draft-model", "LLAMA_ARG_SPEC_DRAFT_MODEL", "LLAMA_ARG_MODEL_DRAFT"),
    ("-mm", "--mmproj", "LLAMA_ARG_MMPROJ"),
)
_MAX_ADAPTERS = 4
# Files that are fetched or loaded beside the model, and not read. They can only add to the need.
_FURTHER_FILE_FLAGS = (
    "-hfd",
    "-hfrd",
    "--hf-repo-draft",
    "--spec-draft-hf",
    "-mmu",
    "--mmproj-url",
    "--lora-scaled",
)
_GPU_LISTS = (
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GGML_VK_VISIBLE_DEVICES",
    "NVIDIA_VISIBLE_DEVICES",
)
# Each block of 32 elements also has a scale, and in some types a minimum.
_CACHE_BLOCK_BYTES = {"q8_0": 34, "q5_1": 24, "q5_0": 22, "q4_1": 20, "q4_0": 18, "iq4_nl": 18}
OFF = ("off", "0", "false")


def ggml_item_bytes(kind: str | None) -> float:
    """The size of one element of a cache of this type."""
    return _CACHE_BLOCK_BYTES[kind] / 32 if kind in _CACHE_BLOCK_BYTES else cache_item_bytes(kind)


def _host_expert_layers(settings: Settings) -> int:
    if settings.has("-cmoe", "--cpu-moe", "LLAMA_ARG_CPU_MOE"):
        return MAX_COUNT
    return settings.count("-ncmoe", "--n-cpu-moe", "LLAMA_ARG_N_CPU_MOE") or 0


def _companions(settings: Settings) -> tuple[str, ...]:
    adapters = (settings.get("--lora") or "").split(",")[:_MAX_ADAPTERS]
    return tuple(filter(None, (*(settings.get(*names) for names in _COMPANION_SETTINGS), *adapters)))


def _hides_gpus(settings: Settings) -> bool:
    return any(settings.environment.get(name) in ("", "-1", "none") for name in _GPU_LISTS)


def read_ggml_launch(server: str, settings: Settings) -> Launch:
    settings = replace(settings, argv=parse_command(settings.argv).args)  # Python has its own -m.
    layers = settings.get("-ngl", "--gpu-layers", "--n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS")
    on_host = layers == "0" or settings.get("-dev", "--device", "LLAMA_ARG_DEVICE") == "none"
    keys = settings.get("-ctk", "--cache-type-k", "--kv-cache-type", "LLAMA_ARG_CACHE_TYPE_K")
    values = settings.get("-ctv", "--cache-type-v", "--kv-cache-type", "LLAMA_ARG_CACHE_TYPE_V")
    elsewhere = has_flag(settings.argv, *_OFFLOAD_FLAGS) or bool(settings.get(*_OFFLOAD_VARIABLES))
    context = settings.get("-c", "--ctx-size", "--n-ctx", "LLAMA_ARG_CTX_SIZE")
    fits_itself = settings.get("-fit", "--fit", "LLAMA_ARG_FIT") not in OFF
    unread = unread_flags(settings.argv, _UNDERSTOOD_FLAGS)
    plan = Plan(
        server=server,
        context=parse_tokens(context),
        whole_context=context == "0" or not fits_itself,
        kv_item_bytes=(ggml_item_bytes(keys) + ggml_item_bytes(values)) / 2,
        device_layers=0 if on_host else MAX_COUNT if layers == "all" else parse_count(layers),
        spills=elsewhere or (fits_itself and layers in (None, "auto", "-1")),
        sequences=settings.count("-np", "--parallel", "LLAMA_ARG_N_PARALLEL"),
        batch_tokens=parse_tokens(settings.get("-ub", "--ubatch-size", "LLAMA_ARG_UBATCH")),
        whole_windows=settings.has("--swa-full", "LLAMA_ARG_SWA_FULL"),
        stores_attention_scores=settings.get("-fa", "--flash-attn", "LLAMA_ARG_FLASH_ATTN") in OFF,
        host_expert_layers=_host_expert_layers(settings),
        has_unread_settings=bool(unread),
        offloads_on_purpose=elsewhere or _hides_gpus(settings),
    )
    return Launch(
        plan,
        settings.get("-m", "--model", "LLAMA_ARG_MODEL"),
        shards_over_all_gpus=settings.get("-sm", "--split-mode", "LLAMA_ARG_SPLIT_MODE") != "none",
        unknown_flags=(*unread, *filter(settings.has, _FURTHER_FILE_FLAGS)),
        companions=_companions(settings),
    )
