"""BentoML: a supervisor, which starts numbered workers for each service. It has no request size limit."""

from dataclasses import replace

from headroom.core.launch import Launch, Plan
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.settings import parse_count

NAME = "bentoml"


def _supervisor(command: CommandLine, parent: Role | None) -> Role | None:
    serves = any(word.startswith(("serve", "start-")) for word in command.args[:1])
    return Role(NAME, "bentoml-supervisor", launcher=True) if serves else None


def _worker(command: CommandLine, parent: Role | None) -> Role:
    number = parse_count(command.option("--worker-id"))
    service = command.option("--service-name", "--runner-name")
    if command.program.endswith("_api_server"):  # Before 1.2, runners held the models and these fronted them.
        service = "api"
    return Role(NAME, NAME, str(number) if number else None, deployment=service)


SERVER = ModelServer(
    name=NAME,
    title="BentoML",
    processes={
        NAME: _supervisor,
        r"_bentoml_impl\.worker\.service|bentoml_cli\.worker\.(runner|(http|grpc)_api_server)": _worker,
    },
    read_launch=lambda settings: Launch(Plan(server=NAME), one_model=False),
    loader=replace(HANDLER_LOADER, workers_remedy="workers={} in @bentoml.service"),
)
