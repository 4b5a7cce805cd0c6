"""Ollama: a server that starts a runner for each model that is asked for. It has no request size limit."""

from dataclasses import replace
from functools import partial

from headroom.core.signature import Signature
from headroom.servers.command_line import CommandLine
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.ggml import GGML_LOADER, read_ggml_launch

NAME = "ollama"
_RUNNER = Role(NAME, "ollama-runner")


def _subcommand(command: CommandLine, parent: Role | None) -> Role | None:
    if "runner" in command.args[:1]:
        return _RUNNER
    serves = "serve" in command.args[:1] or "start" in command.args[:1]
    return Role(NAME, "ollama-server", launcher=True) if serves else None


def _borrowed_runner(command: CommandLine, parent: Role | None) -> Role | None:
    """Some releases run llama.cpp's server as their runner."""
    return _RUNNER if parent and parent.server == NAME else None


_LOG_SIGNATURES = (
    Signature(
        name="ollama-makes-do",
        program="Ollama",
        cause="gpu_oom",
        cues="evicting a model, insufficient vram",
        pattern=r"memory than~evicting a model|insufficient VRAM to load any model layers",
        recovered=True,
        priority=121,
    ),
    Signature(
        name="ollama-system",
        program="Ollama",
        cause="host_oom",
        cues="more system memory, large for system",
        pattern=r"requires more system memory|model request too large for system",
        figures=(
            r"""(?:memory \(|requested="?)<requested>""",
            r"""available(?: \(|="?)<free>""",
            r"""total="?<capacity>""",
        ),
        unless=r"on GPU",
        decimal=True,
        priority=812,
        remedy="Pull a smaller quantization, or lower num_ctx and OLLAMA_NUM_PARALLEL.",
    ),
)

SERVER = ModelServer(
    name=NAME,
    title="Ollama",
    processes={"ollama": _subcommand, "ollama_llama_server": _RUNNER, "llama-server": _borrowed_runner},
    borrows_programs=True,
    read_launch=partial(read_ggml_launch, NAME),
    children_name_model=True,
    loader=replace(
        GGML_LOADER,
        spills=True,
        context_remedy="OLLAMA_CONTEXT_LENGTH={}",
        parallel_remedy="OLLAMA_SCHED_SPREAD=1, with {} visible",
    ),
    log_signatures=_LOG_SIGNATURES,
    images={r"(.*/)?ollama": ("ollama",)},
)
