"""KServe's Python server, as one of its own runtimes or in a user's script. HTTP has no size limit."""

from dataclasses import replace

from headroom.core.launch import Launch, Plan
from headroom.servers.command_line import SPAWNED, CommandLine, parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.metrics_page import MetricsPage, parse_port
from headroom.servers.settings import DTYPES, Settings, parse_count

NAME = "kserve"
DEFAULT_PORT = 8080

_MASTER = "kserve-master"
_HUGGING_FACE = "huggingfaceserver"
_RUNTIMES = {
    f"{kind}server" for kind in ("huggingface", "sklearn", "xgb", "lgb", "pmml", "paddle", "predictive")
}
# kserve.ModelServer reads these from any script's command line. Other scripts have flags like the last few.
_OWN_FLAGS = (
    "--predictor_host", "--predictor_protocol", "--enable_docs_url", "--enable_latency_logging",
    "--max_asyncio_workers", "--configure_logging", "--grpc_max_receive_message_length",
)  # fmt: skip
_PORT_FLAGS = ("--http_port", "--grpc_port", "--enable_grpc")
_COMMON_FLAGS = ("--model_name", "--workers")


def _is_server(command: CommandLine) -> bool:
    if command.program in _RUNTIMES:
        return True
    flags = {word.partition("=")[0] for word in command.args}
    is_python = command.program.endswith(".py") or not command.path
    has_two = not flags.isdisjoint(_PORT_FLAGS) and len(flags & {*_PORT_FLAGS, *_COMMON_FLAGS}) > 1
    return is_python and (has_two or not flags.isdisjoint(_OWN_FLAGS))


def _first_process(command: CommandLine, parent: Role | None) -> Role | None:
    if not _is_server(command):
        return None
    # A master is no mere launcher: it loads the model, answers gRPC, and hands each worker a copy.
    has_workers = (parse_count(command.option("--workers")) or 1) > 1
    return Role(NAME, _MASTER if has_workers else NAME, deployment=command.option("--model_name"))


def _spawned(command: CommandLine, parent: Role | None) -> Role | None:
    return replace(parent, name="kserve-worker") if parent and parent.name == _MASTER else None


def _read_launch(settings: Settings) -> Launch:
    workers = settings.count("--workers")
    is_hugging_face = parse_command(settings.argv).program == _HUGGING_FACE
    model = settings.get("--model_id") or settings.get("--model_dir") or "/mnt/models"
    return Launch(
        Plan(server=NAME, dtype=DTYPES.get(settings.get("--dtype")), workers=workers or 1),
        model if is_hugging_face else None,  # The other runtimes' formats have no headers to read.
        settings.get("--model_revision") or "main",
        workers_stated=workers is not None,
    )


def _metrics_port(settings: Settings) -> int | None:
    """Only this runtime has a KV cache: that of the engine which it starts."""
    if parse_command(settings.argv).program != _HUGGING_FACE:
        return None
    return parse_port(settings.get("--http_port") or str(DEFAULT_PORT))


SERVER = ModelServer(
    name=NAME,
    title="KServe",
    processes={SPAWNED: _spawned, r"[\w.-]+": _first_process},
    read_launch=_read_launch,
    loader=HANDLER_LOADER,
    metrics_page=MetricsPage(NAME, _metrics_port),
    configures_engine=True,
)
