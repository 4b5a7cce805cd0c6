"""vLLM: an API server, which starts engines, which start a worker per GPU. It has no request size limit."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import yaml

from headroom.core.errors import InputError
from headroom.core.facts.models import KvCache
from headroom.core.launch import BatchLimits, Launch, Loader, Plan, Quantization
from headroom.core.releases import ANY_RELEASE, Release, Releases
from headroom.core.signature import Signature
from headroom.core.units import GIB
from headroom.core.weights import FLOAT_BYTES
from headroom.core.yaml_reader import YamlReader
from headroom.servers.command_line import SPAWNED, CommandLine, parse_command
from headroom.servers.declaration import KvCacheMetrics, ModelServer, Role
from headroom.servers.flags import flag_names, spelled_out, unread_flags
from headroom.servers.installed import installed_releases
from headroom.servers.metrics_page import MetricsPage, port_setting
from headroom.servers.settings import DTYPES, Settings, cache_item_bytes, parse_count, parse_tokens

NAME = "vllm"

_TITLE = re.compile(r"(\w+)::(?:Vllm)?(APIServer|EngineCore|Worker|DPCoordinator)(.{0,64})")
_RANK = re.compile(r"[_ ]([A-Z]{0,3})([0-9]{1,4})(?![0-9])")
_SERVER = Role(NAME, "vllm-server", launcher=True)
_ENGINE = Role(NAME, "vllm-engine")
_WORKER = Role(NAME, "vllm-worker")
_ROLES_BY_TITLE = {
    "APIServer": Role(NAME, "vllm-api", launcher=True),
    "DPCoordinator": Role(NAME, "vllm-coordinator", launcher=True),
    "EngineCore": _ENGINE,
    "Worker": _WORKER,
}

_USAGE_RATIOS = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc")  # The second is the older name.
_PREEMPTIONS = "vllm:num_preemptions_total"

# Those that are read below, then those that sound as if they bore on memory and cannot lower the need.
_FLAGS = (
    "--model", "--config", "--revision", "--download-dir", "--dtype", "--quantization", "--max-model-len",
    "--kv-cache-dtype", "--kv-cache-memory-bytes", "--gpu-memory-utilization", "--device-memory-utilization",
    "--tensor-parallel-size", "--pipeline-parallel-size", "--data-parallel-size", "--nnodes",
    "--data-parallel-size-local", "--decode-context-parallel-size", "--cpu-offload-gb", "--max-num-seqs",
    "--max-num-batched-tokens", "--limit-mm-per-prompt", "--language-model-only", "--enable-lora",
    "--max-loras", "--max-lora-rank", "--speculative-config", "--disable-hybrid-kv-cache-manager",
    "--load-format", "--enforce-eager",

    "--enable-expert-parallel", "--data-parallel-address", "--data-parallel-rpc-port",
    "--data-parallel-start-rank", "--max-parallel-loading-workers", "--override-generation-config",
    "--kv-cache-metrics", "--kv-events-config", "--kv-offloading-size", "--kv-offloading-backend",
    "--calculate-kv-scales", "--mamba-cache-dtype", "--mamba-ssm-cache-dtype", "--mm-encoder-tp-mode",
    "--lora-dtype", "--fully-sharded-loras",
)  # fmt: skip
_COMPILATION_FLAGS = ("--compilation-config", "-cc", "-O", "--optimization-level", "--attention-")
_FREES_CHUNKS_VARIABLE = "VLLM_ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE"
# Which releases can have a flag, and the earliest that can load a family of models, going by their wheels.
_RELEASES_BY_FLAG = {
    "--speculative-model": Releases(before=(0, 8, 5)),
    "--num-scheduler-steps": Releases(before=(0, 10, 1)),
    "--disable-log-requests": Releases(before=(0, 17, 0)),
    "--swap-space": Releases(before=(0, 18, 0)),
    "--enable-expert-parallel": Releases((0, 8, 0)),
    "--speculative-config": Releases((0, 8, 1)),
    "--async-scheduling": Releases((0, 10, 0)),
    "--kv-cache-memory-bytes": Releases((0, 10, 2)),
    "--attention-backend": Releases((0, 13, 0)),
    "--language-model-only": Releases((0, 17, 0)),
}
_FIRST_FOR_FAMILY: Mapping[
    str, Release
] = {  # By how the family's name starts. The first that matches counts.
    "deepseek_v4": (0, 20, 0),
    "gemma4": (0, 18, 1),
    "qwen3_5": (0, 17, 0),
    "qwen3_vl": (0, 11, 0),
    "qwen3_next": (0, 10, 2),
    "gpt_oss": (0, 10, 1),
    "glm4_moe": (0, 10, 0),
    "qwen3": (0, 8, 1),
    "llama4": (0, 8, 1),
    "gemma3": (0, 8, 0),
    "qwen2_5_vl": (0, 7, 1),
}
_KSERVE_PROGRAM = "huggingfaceserver"
_KSERVE_FLAGS = {"--model-id": "--model", "--model-revision": "--revision", "--max-length": "--max-model-len"}
_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,6})?)([kKmMgG]?)")
_MEDIA_LIMIT = re.compile(r"(image|video|audio)\W{1,4}([0-9]{1,4})")
_DEFAULT_LORA_RANK = 16
_UNSIZED_QUANTIZERS = ("torchao", "rtn", "deepspeedfp")  # While loading, to a width that is set elsewhere.

_CACHE_REMEDY = (
    "Lower --max-model-len, or raise --gpu-memory-utilization. --kv-cache-dtype fp8 halves the cache."
)


def _untitled_child(command: CommandLine, parent: Role | None) -> Role | None:
    """In releases that set no titles, only descent tells an engine from a worker."""
    return {_SERVER.name: _ENGINE, _ENGINE.name: _WORKER}.get(parent.name) if parent else None


def _entry_point(command: CommandLine, parent: Role | None) -> Role | None:
    if command.program in ("vllm", "vllm.entrypoints.cli.main") and "serve" not in command.args[:1]:
        return None
    return _untitled_child(command, parent) if parent and parent.server == NAME else _SERVER


def _titled(command: CommandLine, parent: Role | None) -> Role | None:
    title = _TITLE.fullmatch(command.program)
    # VLLM_PROCESS_NAME_PREFIX replaces the prefix.
    if not title or not (title[1] == "VLLM" or (parent and parent.server == NAME)):
        return None
    ranks = _RANK.findall(title[3])
    slot = ranks[0][1] if len(ranks) == 1 else "-".join(axis.lower() + rank for axis, rank in ranks)
    return replace(_ROLES_BY_TITLE[title[2]], slot=slot or None)


def _scalar(node: yaml.Node) -> str:
    return str(node.value) if isinstance(node, yaml.ScalarNode) else ""


def _with_config_file(settings: Settings) -> Settings:
    """`--config` holds flags as YAML keys, and the command line overrides them."""
    path = settings.get("--config")
    try:
        document = YamlReader().parse(settings.read_file(path), path) if path else None
    except InputError:
        return settings
    if not isinstance(document, yaml.MappingNode):
        return settings
    # If a key is repeated, its last value counts.
    keys = {key.value: value for key, value in document.value if isinstance(key, yaml.ScalarNode)}
    values = {key: node.value for key, node in keys.items() if isinstance(node, yaml.ScalarNode)}
    flags = [
        f"--{key}={value}" for key, value in values.items() if value.lower() not in ("false", "no", "off")
    ]
    for key, node in keys.items():
        if isinstance(node, yaml.MappingNode):  # As its dotted flags. What lies deeper is only named.
            flags += [f"--{key}.{_scalar(name)}={_scalar(value)}" for name, value in node.value]
    return replace(settings, argv=[*flags, *settings.argv])


def _quantizer(method: str | None) -> Quantization | None:
    if method and method.startswith(("bitsandbytes", "nvfp4", "mxfp4")):
        return "nf4"
    return "fp8" if method and ("fp8" in method or "int8" in method) else None


def _parse_size(text: str | None) -> int | None:
    """Bytes, in which `8g` is decimal and `8G` binary."""
    if not (size := _SIZE.fullmatch(text or "")):
        return None
    power = " kmg".index(size[2].lower() or " ")
    return int(float(size[1]) * (1024 if size[2].isupper() else 1000) ** power) or None


def _media_items(settings: Settings) -> int | None:
    """The limit is JSON, `image=2,video=1`, or a flag for each kind: `--limit-mm-per-prompt.image 2`."""
    if settings.has("--language-model-only"):
        return 0
    flag = "--limit-mm-per-prompt"
    dotted = (f"{kind}={settings.get(f'{flag}.{kind}')}" for kind in ("image", "video", "audio"))
    limits = dict(_MEDIA_LIMIT.findall(",".join([settings.get(flag) or "", *dotted])))
    return sum(map(int, limits.values())) if limits else None


def _speculation(settings: Settings) -> Mapping[str, object]:
    try:
        stated = json.loads(settings.get("--speculative-config", "-sc") or "{}")
    except (ValueError, RecursionError):
        stated = None
    dotted = {
        key: settings.get(f"--speculative-config.{key}", f"--spec-{key}") for key in ("method", "model")
    }
    return dotted | stated if isinstance(stated, dict) else dotted


def _cache_item_bytes(settings: Settings) -> float | None:
    cache_type = settings.get("--kv-cache-dtype")
    item = None if cache_type in (None, "auto") else cache_item_bytes(cache_type)
    if cache_type and "quant" in cache_type:
        item = min(map(cache_item_bytes, cache_type.split("v")))  # Keys and values may differ: `k8v4`.
    shards = settings.count("--decode-context-parallel-size", "-dcp") or 1
    return (item or 2) / shards if shards > 1 else item  # Each shard keeps its part of every context.


def _adapter_ranks(settings: Settings) -> int:
    rank = settings.count("--max-lora-rank") or _DEFAULT_LORA_RANK
    return rank * (settings.count("--max-loras") or 1) if settings.has("--enable-lora") else 0


def _releases(settings: Settings) -> Releases:
    shown = (_RELEASES_BY_FLAG[flag] for flag in flag_names(settings.argv) if flag in _RELEASES_BY_FLAG)
    return reduce(Releases.narrowed, shown, ANY_RELEASE)


def _read_kserve_launch(settings: Settings) -> Launch:
    """KServe's Hugging Face runtime runs vLLM or, on request or without a GPU, transformers."""
    renamed = [f"{ours}={value}" for theirs, ours in _KSERVE_FLAGS.items() if (value := settings.get(theirs))]
    folder = settings.get("--model-dir") or "/mnt/models"
    launch = _read_engine_launch(replace(settings, argv=[*settings.argv, f"--model={folder}", *renamed]))
    plain = Plan(dtype=launch.plan.dtype, dtype_hidden=True)
    if settings.get("--backend") not in (None, "auto", NAME):
        return replace(launch, plan=plain)
    return replace(launch, plan_without_devices=plain)


def _read_launch(settings: Settings) -> Launch:
    is_kserve = parse_command(settings.argv).program == _KSERVE_PROGRAM
    return _read_kserve_launch(settings) if is_kserve else _read_engine_launch(settings)


def _read_engine_launch(settings: Settings) -> Launch:
    args, installed = parse_command(settings.argv).args, installed_releases(NAME, settings)
    named = args[1] if len(args) > 1 and args[0] == "serve" and not args[1].startswith("-") else None
    settings = _with_config_file(replace(settings, argv=spelled_out(settings.argv, _FLAGS)))
    length, cache_bytes = (
        settings.get("--max-model-len"),
        _parse_size(settings.get("--kv-cache-memory-bytes")),
    )
    # A cache of a stated size overrides the share.
    share = (
        1.0
        if cache_bytes
        else settings.number("--gpu-memory-utilization", "--device-memory-utilization", most=1)
    )
    replicas = settings.count("--data-parallel-size", "-dp") or 1
    local = min(replicas, parse_count(settings.get("--data-parallel-size-local", "-dpl")) or replicas)
    speculation, unread = _speculation(settings), unread_flags(settings.argv, _FLAGS)
    if settings.get("--quantization", "-q") in _UNSIZED_QUANTIZERS:
        unread += ("--quantization",)
    plan = Plan(
        server=NAME,
        dtype=DTYPES.get(settings.get("--dtype")),
        quantize=_quantizer(settings.get("--quantization", "-q") or settings.get("--load-format")),
        tensor_parallel=settings.count("--tensor-parallel-size", "-tp") or 1,
        pipeline_parallel=settings.count("--pipeline-parallel-size", "-pp") or 1,
        workers=local,
        remote_workers=replicas - local,
        machines=(settings.count("--nnodes", "-n") or 1) if local == replicas else 1,
        context=1 if length in ("-1", "auto") else parse_tokens(length),
        fraction=share,
        kv_item_bytes=_cache_item_bytes(settings),
        cache_bytes=cache_bytes,
        offloaded_bytes=int((settings.number("--cpu-offload-gb", most=2**20) or 0) * GIB),
        sequences=settings.count("--max-num-seqs"),
        batch_tokens=parse_tokens(settings.get("--max-num-batched-tokens")),
        whole_windows=settings.has("--disable-hybrid-kv-cache-manager"),
        media_items=_media_items(settings),
        adapter_ranks=_adapter_ranks(settings),
        loads_draft_layers="mtp" in str(speculation["method"]),
        joins_cluster=settings.get("--distributed-executor-backend") == "ray",
        captures_graphs=not settings.has("--enforce-eager"),
        has_unread_settings=bool(unread),
        releases=installed.narrowed(_releases(settings)),
        whole_chunks={"0": True, "1": False}.get(settings.get(_FREES_CHUNKS_VARIABLE) or ""),
        state_item_bytes=FLOAT_BYTES.get(settings.get("--mamba-ssm-cache-dtype") or ""),
        graphs_are_default=not any(
            word.replace("_", "-").startswith(_COMPILATION_FLAGS) for word in settings.argv
        ),
    )
    draft = speculation["model"] or settings.get("--speculative-model")
    # With `mtp`, a model that is named is most often the same checkpoint again.
    if not isinstance(draft, str) or "ngram" in draft or plan.loads_draft_layers:
        draft = None
    return Launch(
        plan,
        named or settings.get("--model"),
        settings.get("--revision") or "main",
        settings.get("--download-dir"),
        unknown_flags=(*unread, "--speculative-config") if draft else unread,
        draft_model=draft,
        draft_flag="--speculative-config",
    )


def _quantize_remedies(releases: Releases) -> Mapping[Quantization, str]:
    """bitsandbytes is in 0.20, and is no longer built into 0.30."""
    if releases.within((0, 30, 0)) == "always":
        return {"fp8": "--quantization fp8"}
    doubt = "" if releases.within(before=(0, 21, 0)) == "always" else ", if this release still has it"
    return {"fp8": "--quantization fp8", "nf4": f"--quantization bitsandbytes{doubt}"}


@lru_cache(maxsize=16)
def _loader(releases: Releases, family: str) -> Loader:
    """What these releases do, of those that can load this family of models."""
    first = next((since for prefix, since in _FIRST_FOR_FAMILY.items() if family.startswith(prefix)), None)
    releases = releases.narrowed(Releases(first)) if first else releases
    may_be_v0 = releases.within(before=(0, 11, 0)) != "never"  # The old engine, which stayed as a fallback.
    raised_share, measures_cache = (releases.within(since) != "never" for since in ((0, 20, 0), (0, 34, 0)))
    # Neither the old engine nor a cache that is sized by measuring, which may not be possible, asks for it.
    needs_share_free = releases.doing(always=Releases((0, 11, 0), (0, 34, 0)), maybe=Releases((0, 9, 1)))
    # The oldest may cut the context to the window instead.
    whole_windows = releases.doing(always=Releases((0, 8, 0), (0, 9, 1)), maybe=Releases(before=(0, 9, 1)))
    whole_chunks = releases.doing(always=Releases((0, 10, 1), (0, 14, 0)), maybe=Releases(before=(0, 14, 0)))
    if releases.within(before=(0, 10, 0)) == "always":
        whole_chunks = "always"
    # Earlier ones fail an assertion if a graph has more sequences than there are blocks, but for these two.
    caps_graphs = releases.within((0, 18, 0), (0, 19, 1)) == "always"
    state_blocks = "never" if caps_graphs else releases.doing(always=Releases((0, 20, 0)), maybe=ANY_RELEASE)
    return Loader(
        halves_float32=True,
        needs_device=True,
        streams=True,
        preallocates=True,
        launcher_may_load=True,
        replicas_share_experts=True,
        context="model",
        fraction=1.0
        if measures_cache
        else 0.92
        if raised_share
        else 0.9,  # Only the largest is safe to page on.
        usual_fraction=0.92 if raised_share else 0.9,
        fraction_excludes_cuda_context=True,
        quantize_remedies=_quantize_remedies(releases),
        parallel_remedy="--tensor-parallel-size {}",
        context_remedy="--max-model-len {}",
        fraction_remedy="--gpu-memory-utilization {}",
        workers_remedy=None,
        sequences_remedy="--max-num-seqs {}",
        batch_tokens_remedy="--max-num-batched-tokens {}",
        least_batch=BatchLimits(2048, 256),
        batch_by_capacity=((70 * GIB, BatchLimits(8192, 1024)), (160 * GIB, BatchLimits(16384, 1024))),
        least_batch_capacities=((70 * GIB, 82 * GIB), (115 * GIB, 130 * GIB)),  # The A100 and the GB10.
        profiles_sampler=True,
        pads_mxfp4=True,
        of_releases=_loader,
        releases=releases,
        needs_share_free=needs_share_free,
        keeps_whole_windows=whole_windows,
        keeps_whole_chunks=whole_chunks,
        needs_state_blocks=state_blocks,
        pools_compressor_state="always" if family == "deepseek_v4" else "maybe",
        most_steps_in_flight=1 if releases.within((0, 21, 0)) == "never" else 2,
        sorts_logits=releases.within(before=(0, 17, 0)),
        profiles_whole_prompt="maybe" if may_be_v0 else "never",
        profiles_whole_video="maybe" if may_be_v0 and family in ("qwen2_vl", "qwen2_5_vl") else "never",
        charges_cuda_context=releases.within(before=(0, 6, 6)),
    )


def _read_kv_cache(values: Mapping[str, Sequence[float]]) -> KvCache | None:
    usage, preemptions = [value for name in _USAGE_RATIOS for value in values[name]], values[_PREEMPTIONS]
    return KvCache(max(usage), int(sum(preemptions)) if preemptions else None) if usage else None


_LOG_SIGNATURES = (
    Signature(
        name="kv-preemption",
        program="vLLM",
        cause="kv_cache",
        cues="kv cache space",
        pattern=r"not enough KV cache space",
        recovered=True,
        priority=111,
    ),
    Signature(
        name="vllm-context",
        program="vLLM",
        cause="kv_cache",
        cues="stored in kv cache",
        pattern=r"tokens that can be stored in (?:the )?KV cache",
        priority=401,
        remedy=_CACHE_REMEDY,
    ),
    Signature(
        name="vllm-blocks",
        program="vLLM",
        cause="kv_cache",
        cues="exceeds the capacity",
        pattern=r"exceeds the capacity of block_manager",
        priority=402,
    ),
    Signature(
        name="vllm-cache-size",
        program="vLLM",
        cause="kv_cache",
        cues="kv cache is needed, available kv cache memory",
        pattern=r"KV cache is needed|larger than the available KV cache memory",
        figures=(r"<requested> KV cache is needed", r"available KV cache memory \(<free>"),
        more_lines=2,
        priority=403,
        remedy=_CACHE_REMEDY,
    ),
    Signature(
        name="vllm-no-blocks",
        program="vLLM",
        cause="kv_cache",
        cues="cache blocks, no free blocks",
        pattern=r"No available memory for the cache blocks|Out of memory! No free blocks",
        priority=404,
        remedy="Raise --gpu-memory-utilization, or lower --max-num-seqs and --max-model-len: the "
        "weights and the activations leave nothing for the cache.",
    ),
    Signature(
        name="vllm-swap",
        program="vLLM",
        cause="kv_cache",
        cues="lack of cpu swap space",
        pattern=r"due to the lack of CPU swap space",
        priority=407,
        remedy="Raise --swap-space, or ask for fewer sequences a request.",
    ),
    Signature(
        name="vllm-swap-size",
        program="vLLM",
        cause="host_oom",
        cues="too large swap space",
        pattern=r"Error: Too large swap space",
        figures=(r"space\. <requested>", r"out of the <capacity>"),
        priority=801,
        remedy="Lower --swap-space: it is taken from the host's RAM once for each GPU.",
    ),
    Signature(
        name="vllm-startup",
        program="vLLM",
        cause="gpu_oom",
        cues="free memory on device",
        pattern=r"Free memory on device~is less than desired",
        figures=(r"device cuda:<device>", r"utilization \([\d.]{1,8}, <requested>", r"\(<free>/<capacity>\)"),
        priority=901,
        remedy="Something else holds part of this GPU (`headroom status` shows what). Stop it, or lower "
        "--gpu-memory-utilization.",
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="vLLM",
    processes={
        r"vllm(\.entrypoints\.(cli\.main|(openai\.)?api_server))?": _entry_point,
        r"ray::RayWorker(Wrapper|Vllm)\b.*": _WORKER,
        r"\w+::.*": _titled,
        SPAWNED: _untitled_child,
    },
    read_launch=_read_launch,
    loader=_loader(ANY_RELEASE, ""),
    kv_cache=KvCacheMetrics((*_USAGE_RATIOS, _PREEMPTIONS), _read_kv_cache),
    metrics_page=MetricsPage(_SERVER.name, port_setting("--port", default=8000)),
    log_signatures=_LOG_SIGNATURES,
    images={
        r"(.*/)?vllm-openai(-\w+)?": ("vllm", "serve"),
        r"(.*/)?huggingfaceserver": ("python", "-m", _KSERVE_PROGRAM),
    },
    release_images=r"(.*/)?vllm/vllm-openai(-\w+)?",
    start_program=_KSERVE_PROGRAM,
)
