"""The `volumes` section: which filesystems and directories to watch."""

import os
from pathlib import Path

import msgspec

from headroom.core.units import Size


class Budget(msgspec.Struct, frozen=True, kw_only=True):
    path: Path  # The directory.
    size: Size  # The most that it may hold.

    def __post_init__(self) -> None:
        if self.size <= 0:
            raise ValueError("size must be above zero")


class Volumes(msgspec.Struct, frozen=True, kw_only=True):
    discover: bool = True  # Watch every real filesystem.
    paths: tuple[Path, ...] = ()  # Also watch the filesystems that hold these, which need not exist yet.
    exclude: tuple[str, ...] = ()  # Shell-style patterns of mount points to leave out.
    budgets: tuple[Budget, ...] = ()  # Size limits on directories, such as an emptyDir's sizeLimit.

    def __post_init__(self) -> None:
        paths = [os.path.normpath(budget.path) for budget in self.budgets]
        if twice := next((path for path in paths if paths.count(path) > 1), None):
            raise ValueError(f"budgets has {twice} twice")
