"""Hugging Face's `transformers serve`. Newer releases load each model in a process of its own."""

from headroom.core.launch import Launch, Loader, Plan, Quantization
from headroom.servers.command_line import SPAWNED, CommandLine, first_operand, parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.settings import DTYPES, Settings

NAME = "transformers-serve"

_SERVER = Role(NAME, "transformers-server", launcher=True)
_QUANTIZERS: dict[str | None, Quantization] = {"bnb-4bit": "nf4", "bnb-8bit": "int8"}
_SWITCHES = ("--no-", "--enable", "--continuous", "--compile", "--trust", "--cb-use")  # How each begins.


def _entry_point(command: CommandLine, parent: Role | None) -> Role | None:
    return _SERVER if "serve" in command.args[:1] else None


def _spawned(command: CommandLine, parent: Role | None) -> Role | None:
    return Role(NAME, "transformers-worker") if parent == _SERVER else None


def _read_launch(settings: Settings) -> Launch:
    named = first_operand(parse_command(settings.argv).args[1:], lambda flag: flag.startswith(_SWITCHES))
    model, _, revision = (settings.get("--force-model") or named or "").partition("@")
    plan = Plan(
        server=NAME,
        dtype=DTYPES.get(settings.get("--dtype", "--torch-dtype")),
        quantize=_QUANTIZERS.get(settings.get("--quantization")),
        spills=settings.get("--device") in (None, "auto", "cpu"),
    )
    # With no model named, it loads whichever ones requests ask for.
    return Launch(
        plan, model or None, revision or "main", shards_over_all_gpus=plan.spills, one_model=bool(model)
    )


SERVER = ModelServer(
    name=NAME,
    title="transformers serve",
    processes={r"transformers(-cli|\.cli\.transformers)?": _entry_point, SPAWNED: _spawned},
    read_launch=_read_launch,
    loader=Loader(
        splits_by_layer=True,
        launcher_may_load=True,
        quantize_remedies={"int8": "--quantization bnb-8bit", "nf4": "--quantization bnb-4bit"},
        parallel_remedy="--device auto, with {} visible",
        context_remedy=None,
        fraction_remedy=None,
        workers_remedy=None,
    ),
)
