"""The `thresholds` section: when a pool's outlook becomes an alert."""

import msgspec

from headroom.config.pool_selector import MAX_SELECTORS, PoolSelector
from headroom.core.pools import Pool, PoolId
from headroom.core.units import DAY, HOUR, MIB, Duration, Size

DEVICE_KINDS = ("gpu", "neuron")


class ThresholdOverride(PoolSelector, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Other thresholds for the pools that match all of `kind` and `pool`."""

    critical_within: Duration | None = None  # In place of `thresholds.critical_within`.
    warning_within: Duration | None = None  # In place of `thresholds.warning_within`.
    exhausted_ratio: float | None = None  # In place of `thresholds.exhausted_ratio`.
    device_exhausted_size: Size | None = None  # In place of `thresholds.device_exhausted_size`.
    near_miss_ratio: float | None = None  # In place of `thresholds.near_miss_ratio`.
    peak_ratio: float | None = None  # In place of `thresholds.peak_ratio`.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.selects(None):
            raise ValueError("give kind or pool, to say which pools it is for")
        if not self.values():
            raise ValueError("give at least one threshold, such as exhausted_ratio")
        _check_ratios(self)

    def values(self) -> dict[str, object]:
        """The thresholds that it sets, by name."""
        given = msgspec.structs.asdict(self).items()
        return {name: v for name, v in given if v is not None and name not in PoolSelector.__struct_fields__}


class Thresholds(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    critical_within: Duration = Duration(4 * HOUR)  # Never page for exhaustion further off than this.
    warning_within: Duration = Duration(4 * DAY)  # The notice wanted of a slow fill.
    exhausted_ratio: float = 0.03  # With less than this share available, a pool pages without a trend.
    device_exhausted_size: Size = Size(128 * MIB)  # A device, being filled on purpose, must be under both.
    near_miss_ratio: float = 0.0  # If set, erratic bursts of memory that leave less than this share page.
    peak_ratio: float = 0.1  # Any bursts that leave less than this share raise a warning.
    # Up to 64, for some pools only. For each threshold, the first that matches and sets it wins.
    overrides: tuple[ThresholdOverride, ...] = ()

    def __post_init__(self) -> None:
        _check_ratios(self)
        if len(self.overrides) > MAX_SELECTORS:
            raise ValueError(f"overrides takes at most {MAX_SELECTORS} entries")

    def for_pool(self, pool: PoolId) -> "Thresholds":
        """The thresholds of one pool, with its overrides applied."""
        values: dict[str, object] = {}
        for override in self.overrides:
            if override.selects(pool):
                values = override.values() | values
        return msgspec.structs.replace(self, **values) if values else self

    def floor(self, pool: Pool) -> int:
        """With less than this available, the pool is as good as exhausted."""
        floor = int(self.exhausted_ratio * pool.capacity)
        if pool.eviction == "imagefs.available":
            # By default the kubelet lets images fill the disk up to this threshold before it deletes any.
            floor = int(self.exhausted_ratio * (pool.reserve or 0))
        if pool.id.kind in DEVICE_KINDS:
            floor = min(floor, int(self.device_exhausted_size))
        return floor or int(pool.capacity > 0)


def _check_ratios(section: Thresholds | ThresholdOverride) -> None:
    for name in ("exhausted_ratio", "near_miss_ratio", "peak_ratio"):
        if not 0 <= (getattr(section, name) or 0) < 0.5:
            raise ValueError(f"{name} is the share left, from 0 to below 0.5; write 5 % as 0.05")
