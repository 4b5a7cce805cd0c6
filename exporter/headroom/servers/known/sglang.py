"""SGLang: an HTTP server, which starts a scheduler per GPU and a detokenizer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from headroom.core.facts.models import KvCache
from headroom.core.launch import Launch, Loader, Plan
from headroom.core.signature import Signature
from headroom.core.units import GIB
from headroom.servers.command_line import CommandLine, parse_command
from headroom.servers.declaration import KvCacheMetrics, ModelServer, Role
from headroom.servers.flags import spelled_out, unread_flags
from headroom.servers.metrics_page import MetricsPage, port_setting
from headroom.servers.settings import DTYPES, LARGE_LORA_RANK, Settings, cache_item_bytes, parse_tokens

NAME = "sglang"

_SERVER = Role(NAME, "sglang-server", launcher=True)
_DRAFT_FLAG = "--speculative-draft-model-path"
_DEFAULT_LORA_SLOTS = 8
_RANK = re.compile(r"_([A-Z]{2})([0-9]{1,4})")
_USAGE_RATIO = "sglang:token_usage"
_RETRACTIONS = "sglang:num_retracted_requests_total"
# Those that are read below, then those that sound as if they bore on memory and cannot lower the need.
_FLAGS = (
    "--model-path", "--revision", "--download-dir", "--dtype", "--quantization", "--context-length",
    "--tp-size", "--tensor-parallel-size", "--pp-size", "--pipeline-parallel-size", "--dp-size",
    "--data-parallel-size", "--nnodes", "--mem-fraction-static", "--kv-cache-dtype", "--cpu-offload-gb",
    "--max-running-requests", "--chunked-prefill-size", "--enable-dp-attention", "--enable-lora",
    "--lora-paths", "--max-lora-rank", "--max-loras-per-batch", "--max-device-loras",
    "--speculative-algorithm", "--speculative-draft-model-path",

    "--ep-size", "--expert-parallel-size", "--enable-ep-moe", "--enable-dp-lm-head", "--enable-memory-saver",
    "--mamba-ssm-dtype", "--mamba-full-memory-ratio", "--swa-full-tokens-ratio", "--moe-dense-tp-size",
)  # fmt: skip


def _entry_point(command: CommandLine, parent: Role | None) -> Role | None:
    return None if command.program == NAME and "serve" not in command.args[:1] else _SERVER


def _scheduler(command: CommandLine, parent: Role | None) -> Role:
    slot = "-".join(axis.lower() + rank for axis, rank in _RANK.findall(command.program[:64]))
    return Role(NAME, "sglang-scheduler", slot or None)


def _reserve_bytes(capacity: int) -> int:
    """About what the default --mem-fraction-static leaves for activations and CUDA graphs."""
    return 12 * GIB if capacity > 60 * GIB else 7 * GIB if capacity > 35 * GIB else 4 * GIB


def _adapter_ranks(settings: Settings) -> int:
    if not settings.has("--enable-lora", "--lora-paths"):
        return 0
    slots = settings.count("--max-device-loras", "--max-loras-per-batch") or _DEFAULT_LORA_SLOTS
    return slots * (settings.count("--max-lora-rank") or LARGE_LORA_RANK)


def _read_launch(settings: Settings) -> Launch:
    args = parse_command(settings.argv).args
    named = args[1] if len(args) > 1 and args[0] == "serve" and not args[1].startswith("-") else None
    settings = replace(settings, argv=spelled_out(args, _FLAGS))
    cache_type, method = settings.get("--kv-cache-dtype"), settings.get("--quantization") or ""
    unread = unread_flags(settings.argv, _FLAGS) + (("--config",) if settings.has("--config") else ())
    replicas = settings.count("--dp-size", "--data-parallel-size") or 1
    model, algorithm = named or settings.get("--model-path"), settings.get("--speculative-algorithm") or ""
    draft = settings.get(_DRAFT_FLAG) if algorithm else None
    draft = None if draft == model else draft
    plan = Plan(
        server=NAME,
        dtype=DTYPES.get(settings.get("--dtype")),
        quantize="nf4" if "fp4" in method or "bitsandbytes" in method else "fp8" if "8" in method else None,
        tensor_parallel=settings.count("--tp-size", "--tensor-parallel-size") or 1,
        pipeline_parallel=settings.count("--pp-size", "--pipeline-parallel-size") or 1,
        workers=1 if settings.has("--enable-dp-attention") else replicas,  # Those divide the same GPUs.
        machines=settings.count("--nnodes") or 1,
        context=parse_tokens(settings.get("--context-length")),
        fraction=settings.number("--mem-fraction-static", most=1),
        kv_item_bytes=None if cache_type in (None, "auto") else cache_item_bytes(cache_type),
        offloaded_bytes=int((settings.number("--cpu-offload-gb", most=2**20) or 0) * GIB),
        sequences=settings.count("--max-running-requests"),
        batch_tokens=parse_tokens(settings.get("--chunked-prefill-size")),
        captures_graphs=not settings.has("--disable-cuda-graph"),
        has_unread_settings=bool(unread),
        adapter_ranks=_adapter_ranks(settings),
        loads_draft_layers=algorithm.upper() in ("EAGLE", "NEXTN") and not draft,
    )
    return Launch(
        plan,
        model,
        settings.get("--revision") or "main",
        settings.get("--download-dir"),
        unknown_flags=(*unread, _DRAFT_FLAG) if draft else unread,
        draft_model=draft,
        draft_flag=_DRAFT_FLAG,
    )


def _read_kv_cache(values: Mapping[str, Sequence[float]]) -> KvCache | None:
    usage = values[_USAGE_RATIO]  # The counter has no series until a request is retracted.
    return KvCache(max(usage), int(sum(values[_RETRACTIONS]))) if usage else None


_LOG_SIGNATURES = (
    Signature(
        name="kv-preemption",
        program="SGLang",
        cause="kv_cache",
        cues="kv cache pool",
        pattern=r"KV cache pool is full",
        recovered=True,
        priority=112,
    ),
    Signature(
        name="sglang-retract",
        program="SGLang",
        cause="kv_cache",
        cues="decode out of memory",
        pattern=r"Decode out of memory happened",
        recovered=True,
        priority=122,
    ),
    Signature(
        name="sglang-pool",
        program="SGLang",
        cause="kv_cache",
        cues="enough memory, fill out of memory, decode out of memory, no gpu memory",
        pattern=r"Not enough memory\. Please try to increase|(?:Prefill|Decode) out of memory"
        r"|no GPU memory for the KV",
        priority=405,
        remedy="Raise --mem-fraction-static, or lower --max-running-requests.",
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="SGLang",
    processes={
        r"sglang(\.launch_server)?": _entry_point,
        r"sglang::scheduler.*": _scheduler,
        r"sglang::detokenizer": Role(NAME, "sglang-detokenizer", launcher=True),
        r"sglang::detokenizer_router": Role(NAME, "sglang-detokenizer-router", launcher=True),
        r"sglang::tokenizer_worker\b.*": Role(NAME, "sglang-tokenizer", launcher=True),
        r"sglang::data_parallel_controller": Role(NAME, "sglang-controller", launcher=True),
    },
    read_launch=_read_launch,
    loader=Loader(
        halves_float32=True,
        needs_device=True,
        streams=True,
        preallocates=True,
        context="pool",
        quantize_remedies={"fp8": "--quantization fp8"},
        parallel_remedy="--tp-size {}",
        context_remedy="--context-length {}",
        fraction_remedy="--mem-fraction-static {}",
        workers_remedy=None,
        pads_mxfp4=True,
        keeps_whole_chunks="maybe",
        request_table_rows=2048,
        reserve_bytes=_reserve_bytes,
    ),
    kv_cache=KvCacheMetrics((_USAGE_RATIO, _RETRACTIONS), _read_kv_cache),
    metrics_page=MetricsPage(
        _SERVER.name, port_setting("--port", default=30000), how_to_enable="start it with --enable-metrics"
    ),
    log_signatures=_LOG_SIGNATURES,
)
