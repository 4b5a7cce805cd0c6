"""Ollama: a server that starts a runner for each model that is asked for. It has no request size limit."""

import json
import re
from dataclasses import replace

from headroom.core.launch import Launch
from headroom.core.signature import Signature
from headroom.core.units import GIB, MIB
from headroom.servers.command_line import CommandLine, parse_command
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.families.ggml import GGML_LOADER, OFF, ggml_item_bytes, read_ggml_launch
from headroom.servers.settings import Settings, parse_tokens

NAME = "ollama"
_RUNNER = Role(NAME, "ollama-runner")
_MODEL_NAME = re.compile(r"((?:\w[\w.-]{0,79}/){0,2}\w[\w.-]{0,79})(?::(\w[\w.-]{0,79}))?")
_DEFAULT_HOST_AND_NAMESPACE = ("registry.ollama.ai", "library")
_SERVICE_STORE = "/usr/share/ollama/.ollama/models"
_WEIGHTS_TYPE = "application/vnd.ollama.image.model"
# Its own engine runs these, and loads a tied embedding twice. It leaves the others to llama.cpp's code.
_OWN_ENGINE_FAMILIES = (
    "gemma3",
    "gemma3n",
    "gemma4",
    "lfm2",
    "lfm2moe",
    "llama4",
    "mistral3",
    "olmo3",
    "qwen25vl",
    "qwen3",
    "qwen35",
    "qwen3vl",
)


def _subcommand(command: CommandLine, parent: Role | None) -> Role | None:
    if "runner" in command.args[:1]:
        return _RUNNER
    serves = "serve" in command.args[:1] or "start" in command.args[:1]
    return Role(NAME, "ollama-server", launcher=True) if serves else None


def _borrowed_runner(command: CommandLine, parent: Role | None) -> Role | None:
    """Some releases run llama.cpp's server as their runner."""
    return _RUNNER if parent and parent.server == NAME else None


def _read_launch(settings: Settings) -> Launch:
    launch = read_ggml_launch(NAME, settings)
    is_borrowed = parse_command(settings.argv).program == "llama-server"
    plan = replace(
        launch.plan,
        divides_context=is_borrowed,  # Its own runners mask one cache that all sequences share.
        untied_families=() if is_borrowed else _OWN_ENGINE_FAMILIES,
        offloads_on_purpose=launch.plan.offloads_on_purpose
        or (settings.get("OLLAMA_LLM_LIBRARY") or "").startswith("cpu"),
    )
    if launch.model and plan.context:  # A runner that is told the context of all its sequences together.
        return replace(launch, plan=replace(plan, context=max(1, plan.context // (plan.sequences or 1))))
    # Other runners are told over a socket, but inherit the variables that their settings come from.
    flash_attention = (settings.get("OLLAMA_FLASH_ATTENTION") or "").lower()
    cache_type = None if flash_attention in OFF else settings.get("--kv-cache-type", "OLLAMA_KV_CACHE_TYPE")
    plan = replace(
        plan,
        context=parse_tokens(settings.get("OLLAMA_CONTEXT_LENGTH")),
        sequences=settings.count("OLLAMA_NUM_PARALLEL"),
        kv_item_bytes=ggml_item_bytes(cache_type and cache_type.lower()),
        # Only flash attention can read a quantized cache, and by default only some models get it.
        may_ignore_cache_type=bool(cache_type) and not flash_attention,
        stores_attention_scores=flash_attention in OFF,
    )
    return replace(launch, plan=plan)


def _locate_model(name: str, settings: Settings) -> str | None:
    """The blob of weights that the manifest of `[[HOST/]NAMESPACE/]MODEL[:TAG]` names."""
    if not (match := _MODEL_NAME.fullmatch(name)):
        return None
    parts = match[1].split("/")
    manifest = "/".join((*_DEFAULT_HOST_AND_NAMESPACE[: 3 - len(parts)], *parts, match[2] or "latest"))
    stated = settings.get("OLLAMA_MODELS")
    for store in (
        [stated] if stated else [f"{settings.get('HOME') or '/root'}/.ollama/models", _SERVICE_STORE]
    ):
        try:
            layers = json.loads(settings.read_file(f"{store}/manifests/{manifest}"))["layers"]
            digest = next(layer["digest"] for layer in layers if layer["mediaType"] == _WEIGHTS_TYPE)
            if re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
                return f"{store}/blobs/{digest.replace(':', '-')}"
        except (ValueError, RecursionError, LookupError, TypeError, StopIteration):
            continue  # No such manifest here, or not one of a local model.
    return None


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
    read_launch=_read_launch,
    locate_model=_locate_model,
    children_name_model=True,
    loader=replace(
        GGML_LOADER,
        spills=True,
        context="tiered",
        context_by_capacity=((23 * GIB, 32768), (47 * GIB, 262144)),
        sequences_remedy="OLLAMA_NUM_PARALLEL={}",
        context_remedy="OLLAMA_CONTEXT_LENGTH={}",
        cache_type_remedy="OLLAMA_FLASH_ATTENTION=1 OLLAMA_KV_CACHE_TYPE=q8_0",
        frontend_bytes=(32 * MIB, 128 * MIB),
        parallel_remedy="OLLAMA_SCHED_SPREAD=1, with {} visible",
    ),
    log_signatures=_LOG_SIGNATURES,
    model_store=(
        r"\.ollama/|/blobs/sha256[-:]",
        "Remove unused models with `ollama rm`, or point OLLAMA_MODELS at a volume with room.",
    ),
    images={r"(.*/)?ollama": ("ollama",)},
)
