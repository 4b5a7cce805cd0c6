"""Say whether a model will fit the GPU, the RAM and the disk, before loading it.

Reads headers only. MODEL is a folder, a file of weights, a shard index, a .tar.gz or .mar archive, a
Hugging Face cache or a Hub id. It is compared with this machine, except where a flag gives a size.
The `model` section of the configuration supplies MODEL and any setting that no flag gives.

Exit status: 0 if it fits or is tight; 1 if it does not fit; 2 for bad input; 3 if that cannot be told.
"""

import argparse
import glob
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import msgspec

from headroom.analysis.fit.estimate import estimate
from headroom.analysis.fit.machine import machine_of
from headroom.analysis.fit.plan import Machine
from headroom.analysis.fit.sizes import splits_evenly
from headroom.cli.render.check import describe
from headroom.cli.render.progress import ProgressLine
from headroom.config.load import add_config_flag, load_config
from headroom.config.model import ModelConfig
from headroom.core.errors import InputError
from headroom.core.facts.models import Room, Write
from headroom.core.launch import Launch, Plan
from headroom.core.pools import HOST_MEMORY, Kind, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import flag_type, parse_size
from headroom.core.weights import Model
from headroom.servers.registry import SERVERS
from headroom.servers.settings import DTYPES, MAX_CONTEXT, MAX_COUNT, parse_tokens
from headroom.sources.sampler import sample_once
from headroom.sources.volumes.mounts import volume_of
from headroom.tools.check.launch import launch_of, read_local_file
from headroom.weights.copies import still_to_copy
from headroom.weights.files import format_of
from headroom.weights.hub import read_hub_model
from headroom.weights.local import ARCHIVE_SUFFIXES, HUB_ID, cache_folder, hub_cache, read_model

EXIT_STATUS = {"fits": 0, "tight": 0, "does_not_fit": 1, "unknown": 3}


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


def _accept_command(parser: argparse.ArgumentParser) -> None:
    """Put the words after `--` in `command`. Left to itself, argparse would take the first for MODEL."""
    parse = parser.parse_known_args

    def parse_own_words(args: list[str], namespace: None) -> tuple[argparse.Namespace, list[str]]:
        end = args.index("--") if "--" in args else len(args)
        parsed, rest = parse(args[:end], namespace)
        parsed.command = args[end + 1 :]
        if len(parsed.command) == 1 and parsed.model is None and os.path.lexists(parsed.command[0]):
            parsed.model = parsed.command.pop()
        return parsed, rest

    parser.parse_known_args = parse_own_words  # type: ignore[method-assign,assignment]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _accept_command(parser)

    def add(group: Any, name: str, parse: Callable[[str], object], metavar: str, text: str) -> None:
        group.add_argument(name, type=flag_type(parse), metavar=metavar, help=text)

    parser.add_argument("model", metavar="MODEL", nargs="?", help="default: model.path, or model.search")
    parser.add_argument("--revision", default="main", help="of a Hub id or a cache (default: main)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_config_flag(parser)

    load = parser.add_argument_group("how it is loaded")
    load.add_argument(
        "--server", type=str.lower, choices=SERVERS, help="for its defaults and its flags' names"
    )
    load.add_argument(
        "--dtype", type=str.lower, choices=DTYPES, metavar="DTYPE", help="float32, float16 or bfloat16"
    )
    load.add_argument("--quantize", type=str.lower, choices=("int8", "nf4", "fp8"), help="while loading")
    add(load, "--tensor-parallel", _count, "N", "devices that each copy is split over (default: 1)")
    add(load, "--workers", _count, "N", "processes that each load a copy (default: 1)")
    add(load, "--context", _tokens, "TOKENS", "the longest sequence that the KV cache must hold")
    add(load, "--gpu-memory-fraction", _fraction, "F", "the share of each GPU that the server may use")
    load.add_argument("--copy-to", type=Path, metavar="DIR", help="where it is copied or unpacked first")

    sizes = parser.add_argument_group("another machine")
    device = sizes.add_mutually_exclusive_group()
    add(device, "--gpu-memory", parse_size, "SIZE", "of each GPU; 0 for a machine with none")
    add(device, "--neuron-memory", parse_size, "SIZE", "of each Neuron memory bank")
    add(sizes, "--gpu-free", parse_size, "SIZE", "of each GPU, if others use it (default: all of it)")
    add(sizes, "--devices", _count, "N", "how many of those there are (default: --tensor-parallel)")
    add(sizes, "--host-memory", parse_size, "SIZE", "RAM, or the container's limit")
    add(sizes, "--disk-space", parse_size, "SIZE", "free where the model is written")


class _ReportingFile(io.FileIO):
    def __init__(self, path: Path, progress: ProgressLine) -> None:
        super().__init__(path)
        self._progress, self._doing, self._size = progress, f"reading {path.name}", path.stat().st_size

    def readinto(self, buffer: Any) -> int | None:
        self._progress.show(self._doing, self.tell() / max(1, self._size))
        return super().readinto(buffer)


@contextmanager
def _open_with_progress(path: Path) -> Iterator[IO[bytes]]:
    progress = ProgressLine()
    try:
        with io.BufferedReader(_ReportingFile(path, progress), 2**16) as file:
            yield file
    finally:
        progress.clear()


def _is_hub_id(name: str) -> bool:
    """A mistyped path should be reported as missing, not looked up."""
    like_a_path = format_of(name) or name.endswith(ARCHIVE_SUFFIXES) or os.path.isdir(os.path.dirname(name))
    return bool(HUB_ID.fullmatch(name)) and not like_a_path and not os.path.lexists(name)


def _read(name: str, revision: str, plan: Plan) -> tuple[Model, Path]:
    """The model, and the folder that it is in or will be downloaded to."""
    path, prefer = Path(name), plan.loader.prefers
    if not name:
        raise InputError("MODEL is empty")
    if not _is_hub_id(name):
        model = read_model(path, prefer=prefer, revision=revision, open_archive=_open_with_progress)
        return model, path if path.is_dir() else path.parent
    cached = cache_folder(hub_cache(os.environ), name)
    if (cached / "refs" / revision).exists() or (cached / "snapshots" / revision).exists():
        with suppress(InputError):
            model = read_model(cached, prefer=prefer, revision=revision)
            if not model.unknown and not model.missing_bytes:
                return model, cached
    return read_hub_model(name, cached, revision=revision, prefer=prefer), cached


def _machine(args: argparse.Namespace, model: Model, plan: Plan, snapshot: Snapshot) -> Machine:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    cgroup = next((pool for pool in snapshot.pools if pool.kind == "cgroup"), None)
    machine = machine_of(snapshot, cgroup, visible, neuron=model.format == "neuron")
    kind: Kind = "gpu" if args.neuron_memory is None else "neuron"
    if (size := args.gpu_memory if kind == "gpu" else args.neuron_memory) is not None:
        count = args.devices or plan.shards * (plan.workers if args.command else 1) if size else 0
        free = size if args.gpu_free is None else min(size, args.gpu_free)
        devices = tuple(Room(PoolId(kind, str(number)), size, free) for number in range(count))
        machine = replace(machine, devices=devices, devices_unknown=False, neuron_cores=0)
    elif args.devices:
        raise InputError("--devices needs --gpu-memory or --neuron-memory")
    if args.host_memory is not None:
        machine = replace(machine, memory=(Room(HOST_MEMORY, args.host_memory, args.host_memory),))
    return machine if args.disk_space is None else replace(machine, volumes=())


def _writes(
    args: argparse.Namespace, model: Model, plan: Plan, folder: Path, copy_to: Path | None, snapshot: Snapshot
) -> list[Write]:
    def volume(path: Path) -> Room | None:
        if args.disk_space is not None:
            return Room(PoolId("volume", "disk"), args.disk_space, args.disk_space)
        pool = volume_of(os.path.realpath(path), snapshot)
        return Room.of(pool) if pool else None

    writes = []
    if not model.archived:
        writes.append(Write("download", str(folder), model.missing_bytes, volume(folder)))
    usual = (plan.loader.unpacks_to or folder) if model.archived else plan.loader.copies_to
    if target := copy_to or usual:
        size = still_to_copy(model, Path(target), source=folder)
        writes.append(Write("unpack" if model.archived else "copy", str(target), size, volume(Path(target))))
    return [write for write in writes if write.size]


def _plan(args: argparse.Namespace, config: ModelConfig, launch: Launch) -> Plan:
    """The flags, over the configuration."""
    base = config.applied_to(launch.plan)
    return replace(
        base,
        server=args.server or base.server,
        dtype=DTYPES[args.dtype] if args.dtype else base.dtype,
        quantize=args.quantize or base.quantize,
        tensor_parallel=args.tensor_parallel or base.tensor_parallel,
        workers=args.workers or base.workers,
        context=args.context or base.context,
        fraction=args.gpu_memory_fraction or base.fraction,
    )


def _configured_model(config: ModelConfig) -> str:
    """The path that the daemon would take if no server named a model. Absolute, so never a Hub id."""
    found = (folder for folder in config.search if any(glob.iglob("*", root_dir=folder)))
    if path := config.path or next(found, None):
        return os.path.abspath(path)
    raise InputError("no model to check; give MODEL, or set model.path in the file given to --config")


def _launch(words: list[str]) -> Launch:
    if not words:
        return Launch(Plan())
    assignments = list(takewhile(lambda word: word.partition("=")[0].isidentifier() and "=" in word, words))
    environment = {**os.environ, **dict(word.split("=", 1) for word in assignments)}
    if launch := launch_of(words[len(assignments) :], environment, read_local_file):
        return launch
    raise InputError(f"the command starts none of the servers that headroom knows: {', '.join(SERVERS)}")


def run(args: argparse.Namespace) -> int:
    config = load_config(args.config)
    launch = _launch(args.command)
    plan = _plan(args, config.model, launch)
    if launch.shards_over_all_gpus and args.devices and not args.tensor_parallel:
        plan = replace(plan, tensor_parallel=args.devices)
    name = (launch.model or _configured_model(config.model)) if args.model is None else args.model
    model, folder = _read(name, args.revision, plan)
    if model.shape and not splits_evenly(model, plan):
        raise InputError(
            f"--tensor-parallel {plan.tensor_parallel} does not divide the model's {model.shape.heads} "
            f"attention heads and {model.shape.kv_heads} key-value heads, so no server would load it"
        )
    # With no workers to follow, the only cgroup and mounts found are this process's own.
    snapshot = sample_once(msgspec.structs.replace(config, disable=(*config.disable, "workers")))
    machine = _machine(args, model, plan, snapshot)
    writes = _writes(args, model, plan, folder, args.copy_to or config.model.copy_to, snapshot)
    result = estimate(model, plan, machine, writes)
    print(json.dumps(asdict(result)) if args.json else describe(name, result))
    return EXIT_STATUS[result.verdict]
