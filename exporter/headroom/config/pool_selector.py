"""Picks pools by kind and name, for the settings that apply to only some."""

from fnmatch import fnmatchcase

import msgspec

from headroom.core.pools import Kind, PoolId

MAX_SELECTORS = 64  # In one list. Each lengthens the exported rules.
MAX_PATTERN_LENGTH = 512


class PoolSelector(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kind: Kind | None = None  # Only pools of this kind.
    pool: str | None = None  # Only pools with this name, as in the `pool` label. `*` stands for any text.

    def __post_init__(self) -> None:
        pool = self.pool
        if pool is not None and not (0 < len(pool) <= MAX_PATTERN_LENGTH and pool.isprintable()):
            raise ValueError(f"pool must be one line of 1 to {MAX_PATTERN_LENGTH} characters")

    @property
    def pattern(self) -> str | None:
        """`pool`, without the slash that a shell's completion leaves after a directory."""
        if self.pool is None or self.pool == "/" or self.pool.endswith(":/"):
            return self.pool
        return self.pool.removesuffix("/")

    def selects(self, pool: PoolId | None) -> bool:
        """Whether it matches the pool. What has no pool is matched only without `kind` and `pool`."""
        if pool is None:
            return self.kind is None and self.pool is None
        if self.kind not in (None, pool.kind):
            return False
        pattern = self.pattern
        return pattern is None or fnmatchcase(pool.name, pattern.replace("[", "[[]").replace("?", "[?]"))
