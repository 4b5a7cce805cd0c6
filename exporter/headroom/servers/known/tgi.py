"""Hugging Face's Text Generation Inference."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from headroom.core.facts.models import KvCache
from headroom.core.facts.requests import LimitPitfall
from headroom.core.launch import BatchLimits, Launch, Loader, Plan
from headroom.core.releases import ANY_RELEASE, Releases
from headroom.core.signature import Signature
from headroom.servers.command_line import parse_command
from headroom.servers.declaration import KvCacheMetrics, ModelServer
from headroom.servers.families.sharded_launcher import PROGRAMS, QUANTIZERS, role_of
from headroom.servers.limits import AXUM_DEFAULT, FlagLimit
from headroom.servers.metrics_page import MetricsPage, port_setting
from headroom.servers.settings import DTYPES, LARGE_LORA_RANK, Settings, parse_tokens

NAME = "tgi"
_RESERVED_TOKENS, _CAPACITY_TOKENS = "tgi_batch_current_max_tokens", "tgi_batch_max_total_tokens"


def _read_launch(settings: Settings) -> Launch:
    shards = settings.count("--num-shard", "NUM_SHARD", "WORLD_SIZE")
    prefill = parse_tokens(settings.get("--max-batch-prefill-tokens", "MAX_BATCH_PREFILL_TOKENS"))
    total = parse_tokens(settings.get("--max-total-tokens", "MAX_TOTAL_TOKENS"))
    longest_input = settings.get(
        "--max-input-tokens", "--max-input-length", "MAX_INPUT_TOKENS", "MAX_INPUT_LENGTH"
    )
    adapters = [name for name in (settings.get("--lora-adapters", "LORA_ADAPTERS") or "").split(",") if name]
    wiggle_room = settings.number("TGI_WIGGLE_ROOM", most=1)
    plan = Plan(
        server=NAME,
        dtype=DTYPES.get(settings.get("--dtype", "DTYPE")),
        quantize=QUANTIZERS.get(settings.get("--quantize", "QUANTIZE")),
        tensor_parallel=shards or 1,
        context=total or parse_tokens(longest_input),  # It ignores --max-batch-total-tokens.
        batch_tokens=prefill,
        whole_windows=True,
        fraction=settings.number("--cuda-memory-fraction", "CUDA_MEMORY_FRACTION", most=1),
        kv_item_bytes=1 if settings.get("--kv-cache-dtype", "KV_CACHE_DTYPE") else None,
        prompt_tokens=parse_tokens(longest_input),
        held_back=None if wiggle_room is None else 1 - wiggle_room,
        adapter_ranks=LARGE_LORA_RANK * len(adapters),
        prefill_logits=settings.has("--enable-prefill-logprobs", "ENABLE_PREFILL_LOGPROBS"),
    )
    args = parse_command(settings.argv).args
    of_shard = args[1] if len(args) > 1 and args[0] == "serve" else None
    return Launch(
        plan,
        of_shard or settings.get("--model-id", "MODEL_ID"),
        settings.get("--revision", "REVISION") or "main",
        settings.get("--huggingface-hub-cache"),
        shards_over_all_gpus=not shards and settings.get("--sharded", "SHARDED") != "false",
    )


@lru_cache(maxsize=16)
def _loader(releases: Releases, family: str) -> Loader:
    """What these releases do, of those that can load this family of models."""
    masks_images = family == "gemma3"  # Until flashinfer took its mask, that meant torch's plain attention.
    releases = releases.narrowed(Releases((3, 2, 0))) if masks_images else releases
    return Loader(
        halves_float32=True,
        needs_device=True,
        streams=True,
        preallocates=True,
        context="prefill",
        quantize_remedies={"int8": "--quantize eetq", "nf4": "--quantize bitsandbytes-nf4"},
        parallel_remedy="--num-shard {}",
        context_remedy="--max-total-tokens {}, with any --max-input-tokens below that",
        fraction_remedy="--cuda-memory-fraction {}",
        workers_remedy=None,
        least_batch=BatchLimits(512, 1),
        batch_by_capacity=((0, BatchLimits(4096, 1)),),
        held_back=0.05 if releases.within((2, 4, 0)) == "never" else 0.1,
        batch_tokens_remedy="--max-batch-prefill-tokens {}",
        of_releases=_loader,
        releases=releases,
        prefill_logits=releases.within(before=(3, 0, 0)),
        prefill_scores=releases.within(before=(3, 3, 0)) if masks_images else "never",
    )


def _read_kv_cache(values: Mapping[str, Sequence[float]]) -> KvCache | None:
    capacity = sum(values[_CAPACITY_TOKENS])  # The other gauge appears with the first request.
    return KvCache(sum(values[_RESERVED_TOKENS]) / capacity, preemptions=None) if capacity else None


_LOG_SIGNATURES = (
    Signature(
        name="tgi-total-tokens",
        program="TGI",
        cause="kv_cache",
        cues="enough memory, cache blocks",
        pattern=r"Not enough memory to handle `?max_total_tokens|Out of available cache blocks",
        priority=406,
        remedy="Lower --max-total-tokens.",
    ),
    Signature(
        name="tgi-warmup",
        program="TGI",
        cause="gpu_oom",
        cues="enough memory",
        pattern=r"Not enough memory to handle~tokens",
        certainty="likely",
        priority=902,
        remedy="Lower --max-batch-prefill-tokens. TGI prints this for other warm-up errors too, so "
        "read the traceback above it.",
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="TGI",
    processes={PROGRAMS: lambda command, parent: role_of(NAME, command)},
    read_launch=_read_launch,
    children_name_model=True,
    loader=_loader(ANY_RELEASE, ""),
    request_limit=FlagLimit(
        title="TGI",
        role="tgi-router",  # The launcher passes the setting on.
        flag="--payload-limit",
        variable="PAYLOAD_LIMIT",
        default=2_000_000,
        pitfall=LimitPitfall(
            AXUM_DEFAULT, "Upgrade TGI to 2.4.1 or later: before that, its limit was fixed at 2 MiB."
        ),
    ),
    kv_cache=KvCacheMetrics((_RESERVED_TOKENS, _CAPACITY_TOKENS), _read_kv_cache),
    metrics_page=MetricsPage("tgi-router", port_setting("--port", "-p", "PORT", default=3000)),
    log_signatures=_LOG_SIGNATURES,
    images={r"(.*/)?text-generation-inference": ("text-generation-launcher",)},
    release_images=r"(.*/)?huggingface/text-generation-inference",
)
