"""The `thresholds` section: when a pool's outlook becomes an alert."""

import msgspec

from headroom.core.pools import Pool
from headroom.core.units import DAY, HOUR, MIB, Duration, Size

DEVICE_KINDS = ("gpu", "neuron")


class Thresholds(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    critical_within: Duration = Duration(4 * HOUR)  # Never page for exhaustion further off than this.
    warning_within: Duration = Duration(4 * DAY)  # The notice wanted of a slow fill.
    exhausted_ratio: float = 0.03  # With less than this share available, a pool pages without a trend.
    device_exhausted_size: Size = Size(128 * MIB)  # A device, being filled on purpose, must be under both.
    near_miss_ratio: float = 0.0  # If set, erratic bursts of memory that leave less than this share page.
    peak_ratio: float = 0.1  # Any bursts that leave less than this share raise a warning.

    def __post_init__(self) -> None:
        for name in ("exhausted_ratio", "near_miss_ratio", "peak_ratio"):
            if not 0 <= getattr(self, name) < 0.5:
                raise ValueError(f"{name} is the share left, from 0 to below 0.5; write 5 % as 0.05")

    def floor(self, pool: Pool) -> int:
        """With less than this available, the pool is as good as exhausted."""
        floor = int(self.exhausted_ratio * pool.capacity)
        if pool.id.kind in DEVICE_KINDS:
            floor = min(floor, int(self.device_exhausted_size))
        return floor or int(pool.capacity > 0)
