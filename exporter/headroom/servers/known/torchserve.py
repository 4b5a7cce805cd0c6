"""TorchServe: a Java frontend, and a Python or C++ worker on a port of its own for each copy of a model."""

from dataclasses import replace

from headroom.core.signature import Signature
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.families.java_frontend import WORKER_SCRIPT, JavaFrontend, worker_port

NAME = "torchserve"
_FRONTEND = JavaFrontend(NAME, "TorchServe", "org.pytorch.serve.ModelServer", package="ts")


def _torchrun(command: CommandLine, parent: Role | None) -> Role | None:
    if any(arg.endswith("ts/model_service_worker.py") for arg in command.args):
        return Role(NAME, "torchserve-torchrun", worker_port(command), launcher=True)
    return None


def _worker(command: CommandLine, parent: Role | None) -> Role:
    port = worker_port(command)
    # Every rank under torchrun is given the same port.
    rank = Role(NAME, f"torchserve-{port or 0}-rank", slot_variable="LOCAL_RANK")
    if parent and parent.name in ("torchserve-torchrun", rank.name):
        return rank
    return Role(NAME, "torchserve", port)


def _python_worker(command: CommandLine, parent: Role | None) -> Role | None:
    return _worker(command, parent) if _FRONTEND.owns_script(command) else None


_LOG_SIGNATURES = (
    Signature(
        name="torchserve-507",
        program="TorchServe",
        cause="host_oom",
        cues="system out of memory",
        pattern=r"System out of memory",
        priority=811,
        remedy="The host's RAM ran out, not the accelerator's. Lower default_workers_per_model.",
    ),
    Signature(
        name="torchserve-message",
        program="TorchServe",
        cause="payload_too_large",
        cues="size exceed limit",
        pattern=r"Message size exceed limit(?:: <requested>)?",
        priority=1201,
        remedy="Raise max_request_size and max_response_size in config.properties.",
    ),
)

SERVER = ModelServer(
    name=NAME,
    title=_FRONTEND.title,
    processes={
        "java": _FRONTEND.recognise,
        "torchrun": _torchrun,
        WORKER_SCRIPT: _python_worker,
        "model_worker_socket": _worker,  # The C++ backend.
    },
    read_launch=_FRONTEND.read_launch,
    loader=replace(
        HANDLER_LOADER,
        unpacks_to="/tmp/models",
        workers_remedy="default_workers_per_model={} in config.properties",
    ),
    request_limit=_FRONTEND,
    log_signatures=_LOG_SIGNATURES,
    start_program="torchserve",
    jvm_options="vmargs in config.properties",
)
