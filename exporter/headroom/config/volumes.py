"""The `volumes` section: which filesystems and directories to watch."""

import os
from pathlib import Path

import msgspec

from headroom.config.pool_selector import MAX_SELECTORS, PoolSelector
from headroom.core.pools import PoolId
from headroom.core.reserve import Reserve, parse_reserve
from headroom.core.units import Size


def _check_reserve(name: str, text: str | None) -> None:
    try:
        parse_reserve(text or "0")
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


class PoolReserve(msgspec.Struct, frozen=True, kw_only=True):
    pool: str  # The volume's name, as in the `pool` label. `*` stands for any text.
    reserve: str | None = None  # Space, as a share or a size. 0 for none.
    inodes: str | None = None  # Inodes, as a share or a number.

    def __post_init__(self) -> None:
        PoolSelector(pool=self.pool)
        if self.reserve is None and self.inodes is None:
            raise ValueError("give reserve or inodes")
        _check_reserve("reserve", self.reserve)
        _check_reserve("inodes", self.inodes)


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
    # Space that does not count, as `15%` or a size. Under a kubelet, only on the node's disks.
    reserve: str | None = None
    reserves: tuple[PoolReserve, ...] = ()  # Up to 64, for some filesystems only. The first match wins.

    def __post_init__(self) -> None:
        _check_reserve("reserve", self.reserve)
        if len(self.reserves) > MAX_SELECTORS:
            raise ValueError(f"reserves takes at most {MAX_SELECTORS} entries")
        paths = [os.path.normpath(budget.path) for budget in self.budgets]
        if twice := next((path for path in paths if paths.count(path) > 1), None):
            raise ValueError(f"budgets has {twice} twice")

    def reserve_of(self, pool: PoolId, *, by_name_only: bool = False) -> Reserve | None:
        """The reserve that is set for one filesystem's space or inodes."""
        for entry in self.reserves:
            text = entry.reserve if pool.unit == "bytes" else entry.inodes
            if text is not None and PoolSelector(pool=entry.pool).selects(pool):
                return parse_reserve(text)
        applies = self.reserve and pool.unit == "bytes" and not by_name_only
        return parse_reserve(self.reserve or "0") if applies else None
