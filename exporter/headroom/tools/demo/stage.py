"""Something small to run out of, with a process ready to fill it."""

import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from headroom.config.volumes import Budget, Volumes
from headroom.core.errors import InputError
from headroom.core.pools import PoolId
from headroom.core.text import printable
from headroom.core.units import MIB, Size, format_size
from headroom.sources.volumes.budgets import BudgetSource

SIZE = Size(32 * MIB)
FILL_SECONDS = 20.0
_MOUNT_THEN_RUN = f'mount -t tmpfs -o size={SIZE} headroom-demo "$0" && exec "$@"'


@dataclass(frozen=True, slots=True)
class Stage:
    pool: PoolId
    volumes: Volumes  # The settings under which the daemon sees the pool.
    description: str
    filler: subprocess.Popen[bytes]

    def start_filling(self) -> None:
        assert self.filler.stdin
        self.filler.stdin.write(b"\n")

    def refusal(self, timeout: float) -> int | None:
        """The number of the error that stopped the filler, if one comes in time."""
        assert self.filler.stdout
        if not select.select([self.filler.stdout], [], [], timeout)[0]:
            return None
        if not (line := self.filler.stdout.readline()):
            raise InputError("the demo's writer was ended from outside")
        return int(line)


@contextmanager
def prepare_stage() -> Iterator[Stage]:
    """A private tmpfs or, where user namespaces are forbidden, a directory under a file size limit."""
    with tempfile.TemporaryDirectory(prefix="headroom-demo-") as temporary:
        folder = Path(temporary).resolve()
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT_THEN_RUN, str(folder)]
        with _filler(unshare, folder, most_bytes=2 * SIZE) as filler:
            if filler:
                what = f"a {format_size(SIZE)} tmpfs in a private mount namespace"
                yield Stage(PoolId("volume", printable(str(folder))), Volumes(), what, filler)
                return
        if shutil.disk_usage(folder).free < 4 * SIZE:
            raise InputError(f"the demo wants {format_size(4 * SIZE)} free in {folder.parent}; set TMPDIR")
        with _filler([], folder, most_bytes=SIZE) as filler:
            if not filler:
                raise InputError(f"the demo could not start a process that writes to {folder}")
            budget = Budget(path=folder, size=SIZE)
            what = f"a directory limited to {format_size(SIZE)} by `ulimit -f` (no tmpfs may be mounted here)"
            yield Stage(PoolId("volume", BudgetSource(budget).name), Volumes(budgets=(budget,)), what, filler)


@contextmanager
def _filler(prefix: list[str], folder: Path, most_bytes: int) -> Iterator[subprocess.Popen[bytes] | None]:
    script = Path(__file__).with_name("filler.py")
    arguments = (script, folder / "model.safetensors", most_bytes, SIZE / FILL_SECONDS)
    process = None
    with suppress(OSError):
        process = subprocess.Popen(
            [*prefix, sys.executable, "-I", *map(str, arguments)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the demo, which then ends this in good order.
        )
    if process is None:
        yield None
        return
    with process:
        assert process.stdout
        yield process if process.stdout.readline() else None
