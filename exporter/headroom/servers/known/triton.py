"""NVIDIA's Triton Inference Server, with a stub process for each instance of a Python model.

Under PyTriton the script that starts it holds the models, and the stubs only pass requests on.
"""

import re
from dataclasses import replace

from headroom.core.launch import Launch, Plan
from headroom.core.log_phrases import ANY
from headroom.core.signature import Signature
from headroom.core.units import MIB
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.handlers import HANDLER_LOADER
from headroom.servers.limits import FlagLimit
from headroom.servers.settings import Settings

NAME = "triton"
_INSTANCE = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,47}")


def _server(command: CommandLine, parent: Role | None) -> Role:
    # PyTriton runs a copy from its workspace, and names its shared memory so, typing error included.
    is_pytriton = "/pytriton/" in command.path or any("prefix-name=pytrtion" in arg for arg in command.args)
    return Role(NAME, "triton", starter=Role(NAME, "pytriton") if is_pytriton else None)


def _python_stub(command: CommandLine, parent: Role | None) -> Role:
    instance = command.args[7] if len(command.args) > 7 else ""
    return Role(NAME, "triton-python", instance if _INSTANCE.fullmatch(instance) else None)


def _read_launch(settings: Settings) -> Launch:
    loads_all = settings.get("--model-control-mode") != "explicit"
    repository = settings.get("--model-repository", "--model-store")
    return Launch(Plan(server=NAME), repository if loads_all else None)


_LOG_SIGNATURES = (
    Signature(
        name="triton-pool",
        program="Triton",
        cause="gpu_oom",
        cues="back to pinned system memory",
        pattern=r"falling back to pinned system memory",
        figures=ANY,
        recovered=True,
        priority=101,
    ),
    Signature(
        name="shm-triton",
        program="Triton",
        cause="shm",
        cues="shared memory",
        pattern=r"Failed to increase the shared memory pool|Unable to initialize shared memory key",
        figures=(r"requested size \(<requested>", r"\bto <requested>(?<=bytes)"),
        unless=r"Error: (?:File exists|Permission denied|No such file)",
        priority=301,
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="Triton",
    processes={"tritonserver": _server, "triton_python_backend_stub": _python_stub},
    read_launch=_read_launch,
    loader=replace(
        HANDLER_LOADER,
        copy_per_process=False,  # Its processes may each hold a different model.
        workers_remedy="instance_group [{{ count: {} }}] in config.pbtxt",
    ),
    request_limit=FlagLimit(
        title="Triton", role="triton", flag="--http-max-input-size", default=64 * MIB, in_every_release=False
    ),
    log_signatures=_LOG_SIGNATURES,
)
