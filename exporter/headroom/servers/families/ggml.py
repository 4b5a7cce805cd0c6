"""Servers that run GGUF files on ggml, and take the same flags for it."""

from dataclasses import replace

from headroom.core.launch import Launch, Loader, Plan
from headroom.servers.command_line import parse_command
from headroom.servers.flags import has_flag
from headroom.servers.settings import Settings, cache_item_bytes, parse_count, parse_tokens

GGML_LOADER = Loader(
    streams=True,
    splits_by_layer=True,
    native=True,
    context="prefill",
    prefers="gguf",
    dtype_remedy=None,
    quantize_remedies={},
    fraction_remedy=None,
    workers_remedy=None,
)

# The ways to put tensors or the cache somewhere other than this machine's GPUs.
_OFFLOAD_FLAGS = (
    "-ot", "--override-tensor", "-cmoe", "--cpu-moe", "-ncmoe", "--n-cpu-moe", "-ncffn", "--n-cpu-ffn",
    "-nkvo", "--no-kv-offload", "--rpc",
)  # fmt: skip
_OFFLOAD_VARIABLES = [
    f"LLAMA_ARG_{name}"
    for name in ("OVERRIDE_TENSOR", "CPU_MOE", "N_CPU_MOE", "N_CPU_FFN", "KV_OFFLOAD", "NO_KV_OFFLOAD", "RPC")
]


def read_ggml_launch(server: str, settings: Settings) -> Launch:
    settings = replace(settings, argv=parse_command(settings.argv).args)  # Python has its own -m.
    layers = settings.get("-ngl", "--gpu-layers", "--n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS")
    on_host = layers == "0" or settings.get("-dev", "--device", "LLAMA_ARG_DEVICE") == "none"
    keys = settings.get("-ctk", "--cache-type-k", "--kv-cache-type", "LLAMA_ARG_CACHE_TYPE_K")
    values = settings.get("-ctv", "--cache-type-v", "--kv-cache-type", "LLAMA_ARG_CACHE_TYPE_V")
    elsewhere = has_flag(settings.argv, *_OFFLOAD_FLAGS) or bool(settings.get(*_OFFLOAD_VARIABLES))
    plan = Plan(
        server=server,
        context=parse_tokens(settings.get("-c", "--ctx-size", "--n-ctx", "LLAMA_ARG_CTX_SIZE")),
        kv_item_bytes=(cache_item_bytes(keys) + cache_item_bytes(values)) / 2,
        device_layers=0 if on_host else parse_count(layers),
        spills=elsewhere or layers in (None, "auto", "-1"),
    )
    return Launch(plan, settings.get("-m", "--model", "LLAMA_ARG_MODEL"), shards_over_all_gpus=True)
