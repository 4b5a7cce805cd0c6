"""The `failures` section: where evidence is read, where the report goes, and when `/readyz` fails."""

from pathlib import Path
from typing import Annotated

import msgspec

from headroom.core.units import Duration

MAX_LOGS = 32


class Readiness(msgspec.Struct, frozen=True, kw_only=True):
    failures: Annotated[int, msgspec.Meta(ge=2, le=1000)] = 3  # This many within `window` fail /readyz.
    window: Duration = Duration(60)  # At least a second for each of those failures.
    recovery: Duration = Duration(30)  # /readyz passes again after this long without a failure.

    def __post_init__(self) -> None:
        if self.window < self.failures:
            raise ValueError(f"window must be at least {self.failures}s: one failure a second is counted")
        if self.recovery < 1:
            raise ValueError("recovery must be at least 1s")


class Failures(msgspec.Struct, frozen=True, kw_only=True):
    logs: tuple[Path, ...] = ()  # Up to 32 regular files to follow for errors.
    # Where to write the latest report, in 4,096 bytes. In Kubernetes, /dev/termination-log.
    termination_log: Path | None = None
    readiness: Readiness = Readiness()

    def __post_init__(self) -> None:
        if len(self.logs) > MAX_LOGS:
            raise ValueError(f"logs takes {MAX_LOGS} files at most")
