"""IBM's TGIS, alone or under Caikit. It speaks only gRPC, so it has no HTTP size limit."""

from headroom.core.launch import Launch, Loader, Plan
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.sharded_launcher import PROGRAMS, QUANTIZERS, role_of
from headroom.servers.settings import DTYPES, Settings

NAME = "tgis"
_OWN_FLAGS = ("--model-name", "--deployment-framework", "--max-sequence-length", "--grpc-port")


def _recognise(command: CommandLine, parent: Role | None) -> Role | None:
    """TGIS began as a fork of TGI, and kept its program names; only the flags differ."""
    is_own = command.has(*_OWN_FLAGS) or (parent and parent.server == NAME)
    return role_of(NAME, command) if is_own else None


def _read_launch(settings: Settings) -> Launch:
    dtype = settings.get("--dtype", "--dtype-str", "DTYPE", "DTYPE_STR")
    shards = settings.count("--num-shard", "NUM_SHARD", "NUM_GPUS")
    plan = Plan(
        server=NAME,
        dtype=DTYPES.get(dtype),
        quantize="int8" if dtype == "int8" else QUANTIZERS.get(settings.get("--quantize", "QUANTIZE")),
        tensor_parallel=shards or 1,
    )
    model, revision = settings.get("--model-name", "MODEL_NAME"), settings.get("--revision", "REVISION")
    return Launch(
        plan, model, revision or "main", settings.get("TRANSFORMERS_CACHE"), shards_over_all_gpus=not shards
    )


SERVER = ModelServer(
    name=NAME,
    title="TGIS",
    processes={PROGRAMS: _recognise, r"caikit\.runtime": Role(NAME, "caikit", launcher=True)},
    borrows_programs=True,
    read_launch=_read_launch,
    children_name_model=True,  # Caikit does not, but the launcher that it starts does.
    loader=Loader(
        launcher_may_load=True,
        halves_float32=True,
        context="prefill",
        quantize_remedies={"int8": "--quantize bitsandbytes"},
        parallel_remedy="--num-shard {} --deployment-framework tgis_native",
        context_remedy="--max-sequence-length {}",
        fraction_remedy=None,
        workers_remedy=None,
    ),
)
