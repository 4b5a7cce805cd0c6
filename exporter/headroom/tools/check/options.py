"""What the caller says of a load and of the machine, and how each setting is read from text."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from headroom.core.errors import InputError
from headroom.core.launch import Quantization
from headroom.core.releases import parse_releases
from headroom.core.units import parse_size
from headroom.servers.registry import SERVERS
from headroom.servers.settings import DTYPES, MAX_CONTEXT, MAX_COUNT, parse_tokens
from headroom.tools.check.hardware import Card, InstanceType, parse_gpu, parse_instance


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckOptions:
    """Each is named after its flag. None leaves it to the command, the settings or this machine."""

    model: str | None = None
    revision: str | None = None
    config: Path | None = None

    server: str | None = None
    server_release: str | None = None
    dtype: str | None = None
    quantize: Quantization | None = None
    tensor_parallel: int | None = None
    workers: int | None = None
    context: int | None = None
    sequences: int | None = None
    batch_size: int | None = None
    gpu_memory_fraction: float | None = None
    copy_to: Path | None = None

    instance: InstanceType | None = None
    gpu: Card | None = None
    gpu_memory: int | None = None
    neuron_memory: int | None = None
    gpu_free: int | None = None
    devices: int | None = None
    host_memory: int | None = None
    disk_space: int | None = None

    def __post_init__(self) -> None:
        sizes = [
            size
            for size in (self.instance, self.gpu, self.gpu_memory, self.neuron_memory)
            if size is not None
        ]
        if len(sizes) > 1:
            raise InputError("give only one of --instance, --gpu, --gpu-memory and --neuron-memory")
        for flag, value in (("--devices", self.devices), ("--gpu-free", self.gpu_free)):
            if value is not None and not sizes:
                raise InputError(f"{flag} needs --gpu-memory or --neuron-memory, or else --gpu or --instance")
        if self.model == "":
            raise InputError("MODEL is empty")


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 9 and 1 <= int(text) <= MAX_COUNT):
        raise ValueError(f"must be a whole number from 1 to {MAX_COUNT}")
    return int(text)


def _tokens(text: str) -> int:
    if (tokens := parse_tokens(text)) is None:
        raise ValueError(f"must be a number of tokens from 1 to {MAX_CONTEXT:,}, like 8192 or 32K")
    return tokens


def _fraction(text: str) -> float:
    fraction = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < fraction <= 1:
        raise ValueError("must be above 0 and at most 1, like 0.9")
    return fraction


def _release(text: str) -> str:
    parse_releases(text)
    return text


def _one_of(choices: Collection[str | None]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"must be one of {', '.join(map(str, choices))}")
        return text.lower()

    return parse


OPTION_PARSERS: Mapping[str, Callable[[str], object]] = {
    **dict.fromkeys(("model", "revision"), str),
    **dict.fromkeys(("config", "copy_to"), Path),
    **dict.fromkeys(("tensor_parallel", "workers", "sequences", "batch_size", "devices"), _count),
    **dict.fromkeys(("gpu_memory", "neuron_memory", "gpu_free", "host_memory", "disk_space"), parse_size),
    "server": _one_of(SERVERS),
    "server_release": _release,
    "dtype": _one_of(DTYPES),
    "quantize": _one_of(get_args(Quantization)),
    "context": _tokens,
    "gpu_memory_fraction": _fraction,
    "instance": parse_instance,
    "gpu": parse_gpu,
}
