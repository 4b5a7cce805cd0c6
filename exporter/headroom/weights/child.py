"""The program that reads models for the daemon, in a process whose memory is capped.

It takes one request a line on standard input, and writes one reply a line. Both are JSON.
"""

import fcntl
import json
import os
import resource
import select
import signal
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO

import msgspec

from headroom.core.errors import InputError
from headroom.core.launch import Variant
from headroom.core.units import KIB, MIB, format_size
from headroom.core.weights import Format, Group, Model
from headroom.weights.assembly import NoWeightsError
from headroom.weights.local import read_model

NICENESS = 10  # At 19, a server that loads on every core would starve the read that warns about it.
MAX_GZIP_BYTES = 64 * MIB  # A tar.gz has no directory, and inflating a large one would load the host.
MAX_FILE_LIST_BYTES = 128 * KIB
MAX_PROBLEM_LENGTH = 1000
_BYTES_PER_LISTED_FILE = 128  # Beside its name.


@dataclass(frozen=True, slots=True)
class ReadResult:
    """What came of reading a path. With neither a model nor a problem, no weights are there yet."""

    model: Model | None = None
    problem: str | None = None
    cpu_seconds: float = 0.0


def encode_request(path: Path, prefer: Format | None, revision: str, variant: Variant | None = None) -> bytes:
    return json.dumps([str(path), prefer, revision, variant]).encode() + b"\n"


def _encode_result(result: ReadResult) -> bytes:
    """With `json`, since msgspec refuses file names that are not UTF-8. Groups cannot be JSON keys."""
    model = result.model
    bare = replace(result, model=model and replace(model, groups={}))
    return json.dumps([asdict(bare), list(model.groups.items()) if model else []]).encode() + b"\n"


def decode_result(line: bytes) -> ReadResult:
    """Raise ValueError if `line` is not a reply."""
    result, groups = msgspec.convert(json.loads(line), tuple[ReadResult, list[tuple[Group, int]]])
    return replace(result, model=result.model and replace(result.model, groups=dict(groups)))


def _open_archive(path: Path) -> IO[bytes]:
    if path.name.lower().endswith("gz") and (size := path.stat().st_size) > MAX_GZIP_BYTES:
        raise InputError(
            f"{path}: {format_size(size)} is too much to inflate here; run `headroom check` on it"
        )
    return path.open("rb")


def _with_largest_files(model: Model) -> Model:
    """Bound the list of files, which the daemon keeps for each model to follow a copy's progress."""
    kept, room = {}, MAX_FILE_LIST_BYTES
    for name in sorted(model.files, key=model.files.__getitem__, reverse=True):
        if (room := room - len(name) - _BYTES_PER_LISTED_FILE) < 0:
            break
        kept[name] = model.files[name]
    return replace(model, files=kept, unlisted_bytes=sum(model.files.values()) - sum(kept.values()))


def _read(path: Path, prefer: Format | None, revision: str, variant: Variant | None) -> ReadResult:
    try:
        model = read_model(
            path, prefer=prefer, revision=revision, arriving=True, open_archive=_open_archive, variant=variant
        )
        return ReadResult(_with_largest_files(model), model.unknown)
    except NoWeightsError:
        return ReadResult()
    except InputError as error:
        return ReadResult(problem=str(error)[:MAX_PROBLEM_LENGTH])
    except MemoryError:
        pass  # The message is built below, once what was being read has been freed.
    cap = format_size(resource.getrlimit(resource.RLIMIT_DATA)[0])
    return ReadResult(problem=f"{path}: its headers take over {cap} to read; run `headroom check` on it")


def _exit_with_parent(lifeline: int) -> None:
    """Have the kernel end this process when the parent's end of a pipe closes, even in the middle of a read.

    PR_SET_PDEATHSIG would follow the thread that started it, which may end long before the daemon.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    closed = select.poll()
    closed.register(lifeline)
    if closed.poll(0):
        sys.exit()


def _limit_resources(memory_bytes: int) -> None:
    # A sandbox may refuse any of these: systemd's `~@resources` filter refuses the change of priority.
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(OSError):
        os.nice(NICENESS)


def main() -> None:
    lifeline, memory_bytes = map(int, sys.argv[1:])
    _exit_with_parent(lifeline)
    _limit_resources(memory_bytes)
    for line in sys.stdin.buffer:
        path, prefer, revision, variant = json.loads(line)
        started = time.process_time()
        result = _read(Path(path), prefer, revision, variant and Variant(*variant))
        sys.stdout.buffer.write(_encode_result(replace(result, cpu_seconds=time.process_time() - started)))
        sys.stdout.buffer.flush()
