"""Uvicorn, also as `fastapi run`: one process, or a master that spawns workers. It has no size limit."""

from headroom.servers.command_line import SPAWNED, CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER, read_web_launch

NAME = "uvicorn"


def _first_process(command: CommandLine, parent: Role | None) -> Role | None:
    if command.program == "fastapi" and "run" not in command.args[:1]:
        return None
    if command.has("--reload") or command.option("--workers") not in (None, "1"):
        return Role(NAME, "uvicorn-master", launcher=True)
    return Role(NAME, "uvicorn", command.port("--port"))


def _spawned(command: CommandLine, parent: Role | None) -> Role | None:
    # WEB_CONCURRENCY makes a master of a process whose command line asks for no workers.
    return Role(NAME, "uvicorn-worker") if parent and parent.name in ("uvicorn-master", "uvicorn") else None


SERVER = ModelServer(
    name=NAME,
    title="Uvicorn",
    processes={"uvicorn|fastapi": _first_process, SPAWNED: _spawned},
    read_launch=lambda settings: read_web_launch(NAME, settings, "UVICORN_WORKERS"),
    loader=HANDLER_LOADER,
    general_purpose=True,
    recycling="--limit-max-requests {requests}, with --workers 2 or more, or else the server exits",
)
