"""vLLM: an API server, which starts engines, which start a worker per GPU. It has no request size limit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import yaml

from headroom.core.errors import InputError
from headroom.core.facts.models import KvCache
from headroom.core.launch import Launch, Loader, Plan, Quantization
from headroom.core.signature import Signature
from headroom.core.units import GIB
from headroom.core.yaml_reader import YamlReader
from headroom.servers.command_line import SPAWNED, CommandLine, parse_command
from headroom.servers.declaration import KvCacheMetrics, ModelServer, Role
from headroom.servers.settings import DTYPES, Settings, cache_item_bytes, parse_tokens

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
    flags = [f"--{key}={node.value}" for key, node in keys.items() if isinstance(node, yaml.ScalarNode)]
    return replace(settings, argv=[*flags, *settings.argv])


def _quantizer(method: str | None) -> Quantization | None:
    if method and method.startswith(("bitsandbytes", "nvfp4", "mxfp4")):
        return "nf4"
    return "fp8" if method and ("fp8" in method or "int8" in method) else None


def _read_launch(settings: Settings) -> Launch:
    args = parse_command(settings.argv).args
    named = args[1] if len(args) > 1 and args[0] == "serve" and not args[1].startswith("-") else None
    settings = _with_config_file(settings)
    length = settings.get("--max-model-len")
    cache_type = settings.get("--kv-cache-dtype")
    cache_item = None if cache_type in (None, "auto") else cache_item_bytes(cache_type)
    if (cache_shards := settings.count("--decode-context-parallel-size", "-dcp") or 1) > 1:
        cache_item = (cache_item or 2) / cache_shards  # Each shard keeps its part of every context.
    share = settings.number("--gpu-memory-utilization", most=1)
    if settings.get("--kv-cache-memory-bytes"):
        share = None  # A cache of a stated size overrides it.
    plan = Plan(
        server=NAME,
        dtype=DTYPES.get(settings.get("--dtype")),
        quantize=_quantizer(settings.get("--quantization", "-q")),
        tensor_parallel=settings.count("--tensor-parallel-size", "-tp") or 1,
        pipeline_parallel=settings.count("--pipeline-parallel-size", "-pp") or 1,
        workers=settings.count("--data-parallel-size", "-dp") or 1,
        context=1 if length in ("-1", "auto") else parse_tokens(length),
        # The default is 0.9, 0.92 or 1 by release, and only the largest is safe to page on.
        fraction=share or 1.0,
        kv_item_bytes=cache_item,
        offloaded_bytes=int((settings.number("--cpu-offload-gb", most=2**20) or 0) * GIB),
    )
    model = named or settings.get("--model")
    return Launch(plan, model, settings.get("--revision") or "main", settings.get("--download-dir"))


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
        remedy="Something else holds part of this GPU (see `nvidia-smi`). Stop it, or lower "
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
    loader=Loader(
        halves_float32=True,
        needs_device=True,
        streams=True,
        preallocates=True,
        launcher_may_load=True,
        replicas_share_experts=True,
        context="model",
        fraction=0.9,
        fraction_excludes_cuda_context=True,
        quantize_remedies={"fp8": "--quantization fp8", "nf4": "--quantization bitsandbytes"},
        parallel_remedy="--tensor-parallel-size {}",
        context_remedy="--max-model-len {}",
        fraction_remedy="--gpu-memory-utilization {}",
        workers_remedy=None,
    ),
    kv_cache=KvCacheMetrics((*_USAGE_RATIOS, _PREEMPTIONS), _read_kv_cache),
    log_signatures=_LOG_SIGNATURES,
    images={r"(.*/)?vllm-openai(-\w+)?": ("vllm", "serve")},
)
