"""Finds the model of a process whose command line names none, among the files that it maps or holds open."""

import math
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from headroom.core.units import MIB, MINUTE
from headroom.core.workers import Worker
from headroom.sources import procfs
from headroom.weights.files import CONFIGURATION, format_of

LEAST_WEIGHTS_BYTES = 4 * MIB
LEAST_RSS_BYTES = 16 * MIB
LOOK_SECONDS = 2.0  # While its size changes by a twentieth.
IDLE_LOOK_SECONDS = 2 * MINUTE
MAX_LOOKS = 4  # In one sample.
MAX_MAPS_BYTES = 2 * MIB  # Ten times what a process with torch has.
MAX_DESCRIPTORS = 1024

# The Hub's cache links each file's name to a blob, and the kernel gives the blob's path.
_HUB_BLOB = re.compile(r"(.*/models--[^/]+)/blobs/[0-9a-f]{40,64}")
_ANY_BIN = re.compile(r"(?!.*model).*\.bin")  # Such as an index, a data set or a browser's snapshot.
# The start of a mapped library's name that shows a process to run models, or to use an accelerator.
_RUNTIME = re.compile(
    rb"/(?:lib(?:torch|tensorflow|onnxruntime|openvino|ggml|llama|ctranslate2|paddle|mxnet|nvinfer|jax"
    rb"|cuda|amdhip|nrt|tpu|vulkan)|onnxruntime_pybind|xla_extension)[^/\n]*\.so"
)


class OpenModel(NamedTuple):
    path: str  # As the process sees it.
    has_runtime: bool  # Without one, the process may only be copying, hashing or uploading the files.


class OpenModels:
    """Remembers each process's model until it exits: most loaders close the files once they are read."""

    def __init__(self, proc: Path) -> None:
        self.by_pid: dict[int, OpenModel] = {}
        self._proc = proc
        self._looks: dict[int, tuple[float, int]] = {}  # When it was last looked at, and its RSS then.

    def update(self, workers: Sequence[Worker], wanted: Sequence[Worker]) -> bool:
        """Look at those of `wanted` that are due. Return whether anything new has been found."""
        alive = {worker.pid for worker in workers}
        self.by_pid = {pid: model for pid, model in self.by_pid.items() if pid in alive}
        self._looks = {pid: look for pid, look in self._looks.items() if pid in alive}
        now, is_new = time.monotonic(), False
        due = (worker for worker in wanted if self._is_due(worker, now))
        for worker in sorted(due, key=self._last_look)[:MAX_LOOKS]:
            self._looks[worker.pid] = now, worker.rss
            if (model := open_model(self._proc, worker.pid)) and model != self.by_pid.get(worker.pid):
                self.by_pid[worker.pid], is_new = model, True
        return is_new

    def _last_look(self, worker: Worker) -> tuple[float, int]:
        return self._looks.get(worker.pid, (-math.inf, -worker.rss))

    def _is_due(self, worker: Worker, now: float) -> bool:
        if worker.rss < LEAST_RSS_BYTES or worker.launcher or worker.helpers_of:
            return False
        if (model := self.by_pid.get(worker.pid)) and model.has_runtime:
            return False
        then, rss = self._last_look(worker)
        return now - then >= (LOOK_SECONDS if abs(worker.rss - rss) > rss / 20 else IDLE_LOOK_SECONDS)


def open_model(proc: Path, pid: int) -> OpenModel | None:
    """The model with the largest file that the process reads. None too if the process is hidden."""
    files: list[tuple[int, str]] = []
    maps = b""
    with suppress(OSError):
        maps = procfs.read_bytes(f"{proc}/{pid}/maps", MAX_MAPS_BYTES)
        files += mapped_weights(maps)
    with suppress(OSError):
        files += _held_weights(f"{proc}/{pid}/fd")
    size, path = max(files, default=(0, ""))
    if size < LEAST_WEIGHTS_BYTES:
        return None
    return OpenModel(_model_of(path, f"{proc}/{pid}/root"), bool(_RUNTIME.search(maps)))


def _model_of(path: str, root: str) -> str:
    if blob := _HUB_BLOB.fullmatch(path):
        return blob[1]
    folder = os.path.dirname(path)
    is_checkpoint = format_of(path) in ("safetensors", "pytorch")
    return folder if is_checkpoint and os.path.exists(f"{root}{folder}/{CONFIGURATION}") else path


def mapped_weights(maps: bytes) -> Iterator[tuple[int, str]]:
    """The size and path of each such mapping, from lines like `7f00-7f80 r--p 0000 08:01 12  /a/b.gguf`."""
    for line in maps.split(b"\n"):
        if b".so" in line[-16:] or len(fields := line.split(maxsplit=5)) < 6:
            continue  # Most are libraries, or anonymous.
        # What is shared and writable is being written, not loaded.
        if fields[1] != b"rw-s" and _is_weights(path := os.fsdecode(fields[5])):
            with suppress(ValueError):
                start, end = fields[0].split(b"-")
                yield int(end, 16) - int(start, 16), path


def _held_weights(descriptors: str) -> Iterator[tuple[int, str]]:
    with os.scandir(descriptors) as entries:
        for entry in islice(entries, MAX_DESCRIPTORS):
            with suppress(OSError):  # It has been closed.
                path = os.readlink(entry.path)
                if _is_weights(path) and not os.lstat(entry.path).st_mode & stat.S_IWUSR:
                    yield os.stat(entry.path).st_size, path


def _is_weights(path: str) -> bool:
    if not path.startswith("/") or _ANY_BIN.fullmatch(os.path.basename(path)):
        return False
    return format_of(path) is not None or _HUB_BLOB.fullmatch(path) is not None
