"""Say whether a model will fit the GPU, the RAM and the disk, before loading it.

Reads headers only. MODEL is a folder, a file of weights, a shard index, a .tar.gz or .mar archive, a
Hugging Face cache or a Hub id. It is compared with this machine, except where a flag gives a size.
The `model` section of the configuration supplies MODEL and any setting that no flag gives.

After `--` comes a server's own command, or a `docker run` of it, which is read and never run. MODEL then
stands for the model that it names.

  headroom check --gpu L40S -- [VAR=value]... COMMAND...
  helm template . | headroom check --manifest - --instance g6e.xlarge --strict

Exit status: 0 if it fits or is tight; 1 if it does not fit, or is tight with --strict; 2 for bad input;
3 if that cannot be told. For a manifest, it is that of the worst server.
"""

import argparse
import atexit
import gc
import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from headroom.cli.render.check import describe_result
from headroom.config.load import add_config_flag
from headroom.core.errors import InputError
from headroom.core.units import flag_type
from headroom.servers.registry import SERVERS, recognise
from headroom.servers.settings import DTYPES
from headroom.tools.check.checker import Checker
from headroom.tools.check.options import OPTION_PARSERS, CheckOptions

if TYPE_CHECKING:
    from headroom.cli.render.progress import ProgressLine

EXIT_STATUS = {"fits": 0, "tight": 0, "does_not_fit": 1, "unknown": 3}


def _accept_command(parser: argparse.ArgumentParser) -> None:
    """Put the words after `--` in `command`. Left to itself, argparse would take the first for MODEL."""
    parse = parser.parse_known_args

    def parse_own_words(args: list[str], namespace: None = None) -> tuple[argparse.Namespace, list[str]]:
        end = args.index("--") if "--" in args else len(args)
        parsed, rest = parse(args[:end], namespace)
        parsed.command = list(args[end + 1 :])
        # `check -- MODEL` is the usual guard against a name that begins with a dash.
        if len(parsed.command) == 1 and parsed.model is None and not _is_program(parsed.command[0]):
            parsed.model = parsed.command.pop()
        return parsed, rest

    parser.parse_known_args = parse_own_words  # type: ignore[method-assign,assignment]


def _is_program(word: str) -> bool:
    return word.endswith(".sh") or (not os.path.lexists(word) and recognise([word], None) is not None)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(group: Any, name: str, metavar: str, text: str) -> None:
        parse = OPTION_PARSERS[name.removeprefix("--").replace("-", "_")]
        group.add_argument(name, type=flag_type(parse), metavar=metavar, help=text)

    _accept_command(parser)
    parser.add_argument(
        "model", metavar="MODEL", nargs="?", help="default: the command's, model.path, or model.search"
    )
    parser.add_argument("--revision", help="of a Hub id or a cache (default: the command's, or main)")
    parser.add_argument("--manifest", metavar="FILE", help="Kubernetes or Compose YAML; - is standard input")
    parser.add_argument("--only", metavar="NAME", help="a workload, container or service of the manifest")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if it is tight")
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object a line, one for each server"
    )
    add_config_flag(parser)

    load = parser.add_argument_group("how it is loaded")
    load.add_argument(
        "--server", type=str.lower, choices=SERVERS, help="for its defaults and its flags' names"
    )
    add(load, "--server-release", "X.Y.Z", "default: the image's tag, the one installed, or else any")
    load.add_argument(
        "--dtype", type=str.lower, choices=DTYPES, metavar="DTYPE", help="float32, float16 or bfloat16"
    )
    load.add_argument("--quantize", type=str.lower, choices=("int8", "nf4", "fp8"), help="while loading")
    add(load, "--tensor-parallel", "N", "devices that each copy is split over (default: 1)")
    add(load, "--workers", "N", "processes that each load a copy (default: 1)")
    add(load, "--context", "TOKENS", "the longest sequence that the KV cache must hold")
    add(load, "--sequences", "N", "requests that it runs at once")
    add(load, "--batch-size", "N", "inputs that an encoder takes at once")
    add(load, "--gpu-memory-fraction", "F", "the share of each GPU that the server may use")
    add(load, "--copy-to", "DIR", "where it is copied or unpacked first")

    sizes = parser.add_argument_group("another machine")
    device = sizes.add_mutually_exclusive_group()
    add(device, "--instance", "TYPE", "of EC2 or SageMaker, such as g5.xlarge or ml.g6e.12xlarge")
    add(device, "--gpu", "NAME", "a card, such as L4, A100-80GB or H100")
    add(device, "--gpu-memory", "SIZE", "of each GPU; 0 for a machine with none")
    add(device, "--neuron-memory", "SIZE", "of each Neuron memory bank")
    add(sizes, "--gpu-free", "SIZE", "of each GPU, if others use it (default: all of it)")
    add(sizes, "--devices", "N", "how many of those there are (default: as many as it asks for)")
    add(sizes, "--host-memory", "SIZE", "RAM, or the container's limit")
    add(sizes, "--disk-space", "SIZE", "free where the model is written")


class _ReportingFile(io.FileIO):
    def __init__(self, path: Path, progress: "ProgressLine") -> None:
        super().__init__(path)
        self._progress, self._doing, self._size = progress, f"reading {path.name}", path.stat().st_size

    def readinto(self, buffer: Any) -> int | None:
        self._progress.show(self._doing, self.tell() / max(1, self._size))
        return super().readinto(buffer)


@contextmanager
def _open_with_progress(path: Path) -> Iterator[IO[bytes]]:
    from headroom.cli.render.progress import (
        ProgressLine,
    )  # rich is slow to import, and only archives need it.

    progress = ProgressLine()
    try:
        with io.BufferedReader(_ReportingFile(path, progress), 2**16) as file:
            yield file
    finally:
        progress.clear()


def run(args: argparse.Namespace) -> int:
    if args.manifest is not None and args.command:
        raise InputError("give --manifest or a command, not both")
    if args.only and args.manifest is None:
        raise InputError("--only needs --manifest")
    atexit.register(gc.freeze)  # Python would search every module for garbage before it exits.
    checker = Checker(
        CheckOptions(**{name: getattr(args, name) for name in OPTION_PARSERS}), _open_with_progress
    )
    results = (
        [checker.command(args.command)]
        if args.manifest is None
        else checker.manifest(args.manifest, args.only)
    )
    statuses: list[int] = []
    for result in results:
        print(json.dumps(result.as_json()) if args.json else "\n" * bool(statuses) + describe_result(result))
        statuses.append(1 if args.strict and result.verdict == "tight" else EXIT_STATUS[result.verdict])
    return 1 if 1 in statuses else max(statuses)
