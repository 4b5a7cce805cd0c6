"""TorchServe: a Java frontend, and a Python or C++ worker on a port of its own for each copy of a model."""

from dataclasses import replace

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
    log_remedies={
        "jvm": "The JVM has limits of its own: raise -Xmx for the heap, or -XX:MaxDirectMemorySize for "
        "direct buffers (TorchServe: vmargs in config.properties).",
        "torchserve-507": "The host's RAM ran out, not the accelerator's. Lower default_workers_per_model.",
        "torchserve-message": "Raise max_request_size and max_response_size in config.properties.",
    },
)
