"""NVIDIA's TensorRT-LLM, as `trtllm-serve`: an HTTP server, which starts an MPI process for each rank."""

from collections.abc import Mapping, Sequence

from headroom.core.facts.models import KvCache
from headroom.core.launch import Launch, Loader, Plan
from headroom.servers.command_line import CommandLine, first_operand, parse_command
from headroom.servers.declaration import KvCacheMetrics, ModelServer, Role
from headroom.servers.metrics_page import MetricsPage, port_setting
from headroom.servers.settings import Settings, cache_item_bytes, parse_tokens

NAME = "tensorrt-llm"

_SERVER = Role(NAME, "trtllm-server", launcher=True)
_WORKER = Role(NAME, "trtllm-worker", slot_variable="OMPI_COMM_WORLD_RANK")
_USAGE_RATIO = "trtllm_kv_cache_utilization"
_SWITCHES = ("--trust_remote_code", "--telemetry", "--no-telemetry", "--grpc")
_SETTINGS_FILE_FLAGS = ("--config", "--extra_llm_api_options", "--set")


def _entry_point(command: CommandLine, parent: Role | None) -> Role:
    if "disaggregated" in command.args[:1]:
        return Role(NAME, "trtllm-router", launcher=True)
    return _WORKER if "disaggregated_mpi_worker" in command.args[:1] else _SERVER


def _mpi_process(command: CommandLine, parent: Role | None) -> Role | None:
    return _WORKER if parent and parent.server == NAME else None


def _read_launch(settings: Settings) -> Launch:
    args = parse_command(settings.argv).args
    if args and args[0].startswith("disaggregated"):
        return Launch(Plan(server=NAME))
    args = args[1:] if args and args[0] in ("serve", "embeddings", "mm_embedding_serve") else args
    cache_type = settings.get("--kv_cache_dtype")
    unread = tuple(flag for flag in _SETTINGS_FILE_FLAGS if settings.has(flag))
    plan = Plan(
        server=NAME,
        tensor_parallel=settings.count("--tp_size", "--tensor_parallel_size") or 1,
        pipeline_parallel=settings.count("--pp_size", "--pipeline_parallel_size") or 1,
        context=parse_tokens(settings.get("--max_seq_len")),
        kv_item_bytes=None if cache_type in (None, "auto") else cache_item_bytes(cache_type),
        sequences=settings.count("--max_batch_size"),
        batch_tokens=parse_tokens(settings.get("--max_num_tokens")),
        joins_cluster=True,  # MPI may have put other ranks on other machines.
        has_unread_settings=bool(unread),
    )
    model = first_operand(args, lambda flag: flag in _SWITCHES or flag.startswith("--enable"))
    return Launch(plan, model, settings.get("--hf_revision", "--revision") or "main", unknown_flags=unread)


def _read_kv_cache(values: Mapping[str, Sequence[float]]) -> KvCache | None:
    return KvCache(max(values[_USAGE_RATIO]), preemptions=None) if values[_USAGE_RATIO] else None


SERVER = ModelServer(
    name=NAME,
    title="TensorRT-LLM",
    processes={
        r"trtllm-serve|tensorrt_llm\.commands\.serve": _entry_point,
        r"mpi4py\.futures\.server": _mpi_process,
        r"tensorrt_llm\.llmapi\.mgmn_(leader|worker)_node": _WORKER,
    },
    read_launch=_read_launch,
    loader=Loader(
        halves_float32=True,
        needs_device=True,
        streams=True,
        launcher_may_load=True,
        # Its cache takes a share of what the weights leave, not of the device, so no share can be too small.
        preallocates=True,
        context="pool",
        dtype_remedy=None,
        quantize_remedies={},
        parallel_remedy="--tp_size {}",
        context_remedy="--max_seq_len {}",
        fraction_remedy=None,
        workers_remedy=None,
        sequences_remedy="--max_batch_size {}",
        batch_tokens_remedy="--max_num_tokens {}",
    ),
    kv_cache=KvCacheMetrics((_USAGE_RATIO,), _read_kv_cache),
    # Its /metrics is JSON, and hands each record out only once.
    metrics_page=MetricsPage(
        _SERVER.name,
        port_setting("--port", default=8000),
        path="/prometheus/metrics",
        how_to_enable="set return_perf_metrics and enable_iter_perf_stats in its --config",
    ),
)
