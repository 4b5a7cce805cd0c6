"""Finds every module of `servers.known`, and answers questions about whichever server is meant."""

import importlib
import pkgutil
import re
from collections.abc import Mapping, Sequence

from headroom.core.launch import Launch, Plan, register_loaders
from headroom.core.signature import Signature
from headroom.servers import known
from headroom.servers.command_line import parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.settings import Settings

DECLARED: Sequence[ModelServer] = [
    importlib.import_module(f"{known.__name__}.{module.name}").SERVER
    for module in pkgutil.iter_modules(known.__path__)
]
# One that declares no processes is known only by its errors, so it cannot be found or chosen.
SERVERS: Mapping[str, ModelServer] = {server.name: server for server in DECLARED if server.processes}
register_loaders({name: server.loader for name, server in SERVERS.items()})
SERVER_SIGNATURES: tuple[Signature, ...] = tuple(row for server in DECLARED for row in server.log_signatures)

_PROCESS_RULES = [
    (re.compile(program, re.DOTALL), rule)
    for server in sorted(DECLARED, key=lambda server: not server.borrows_programs)
    for program, rule in server.processes.items()
]


def recognise(argv: Sequence[str], parent: Role | None) -> Role | None:
    """The role of a process, or None if it is unrelated or only helps the worker above it."""
    command = parse_command(argv)
    for program, rule in _PROCESS_RULES:
        if not program.fullmatch(command.program):
            continue
        if role := rule if isinstance(rule, Role) else rule(command, parent):
            # A fork keeps its parent's command line: a data loader, a compiler pool, a child about to exec.
            return None if role == parent else role
    return None


def read_launch(server: str, settings: Settings) -> Launch:
    """What a server was started with. If its flags are not described, only its name is known."""
    read = SERVERS[server].read_launch if server in SERVERS else None
    return read(settings) if read else Launch(Plan(server=server))
