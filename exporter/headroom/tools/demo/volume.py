"""Sets up the demo's small volume, and the process that fills it."""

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

VOLUME_BYTES = Size(32 * MIB)
FILL_SECONDS = 20.0
_MOUNT_THEN_RUN = f'mount -t tmpfs -o size={VOLUME_BYTES} headroom-demo "$0" && exec "$@"'


@dataclass(frozen=True, slots=True)
class DemoVolume:
    """The volume to fill, and the writer process that waits for `start_filling`."""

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
def prepare_volume() -> Iterator[DemoVolume]:
    """A private tmpfs or, where user namespaces are forbidden, a directory under a file size limit."""
    with tempfile.TemporaryDirectory(prefix="headroom-demo-") as temporary:
        folder = Path(temporary).resolve()
        unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT_THEN_RUN, str(folder)]
        with _filler(unshare, folder, most_bytes=2 * VOLUME_BYTES) as filler:
            if filler:
                what = f"a {format_size(VOLUME_BYTES)} tmpfs in a private mount namespace"
                yield DemoVolume(PoolId("volume", printable(str(folder))), Volumes(), what, filler)
                return
        if shutil.disk_usage(folder).free < 4 * VOLUME_BYTES:
            raise InputError(
                f"the demo wants {format_size(4 * VOLUME_BYTES)} free in {folder.parent}; set TMPDIR"
            )
        with _filler([], folder, most_bytes=VOLUME_BYTES) as filler:
            if not filler:
                raise InputError(f"the demo could not start a process that writes to {folder}")
            budget = Budget(path=folder, size=VOLUME_BYTES)
            size = format_size(VOLUME_BYTES)
            what = f"a directory limited to {size} by `ulimit -f` (no tmpfs may be mounted here)"
            yield DemoVolume(
                PoolId("volume", BudgetSource(budget).name), Volumes(budgets=(budget,)), what, filler
            )


@contextmanager
def _filler(prefix: list[str], folder: Path, most_bytes: int) -> Iterator[subprocess.Popen[bytes] | None]:
    script = Path(__file__).with_name("filler.py")
    arguments = (script, folder / "model.safetensors", most_bytes, VOLUME_BYTES / FILL_SECONDS)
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
