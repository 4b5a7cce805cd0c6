"""Takes a volume's reserve off a recording, as the daemon takes it off a reading."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from headroom.config.volumes import Volumes
from headroom.core.errors import InputError
from headroom.core.pools import Kind, PoolId
from headroom.core.reserve import Reserve
from headroom.core.units import format_size
from headroom.tools.replay.player import Sample
from headroom.tools.replay.series import Series


@dataclass(frozen=True, slots=True)
class Reserves:
    settings: Volumes
    stated: Reserve | None = None  # By `--reserve`, in place of `volumes.reserve`.

    def apply(self, series: Series, stated_kind: Kind | None, notes: list[str]) -> Series:
        """With `--reserve`, a series whose kind was only assumed to be the host's is taken for a volume."""
        if self.stated and series.kind == "host" and stated_kind is None:
            series = replace(series, kind="volume")
            notes.append("taken for a volume, since --reserve is given")
        if series.kind != "volume":
            if self.stated:
                notes.append(f"--reserve is for volumes, so it is left out for a pool of kind {series.kind}")
            return series
        pool = PoolId("volume", series.name)
        reserve = self.settings.reserve_of(pool, by_name_only=bool(self.stated)) or self.stated
        if reserve and reserve.amount and not series.in_bytes:
            raise InputError("its values are not in bytes; give the reserve as a share, or add --capacity")
        return replace(series, samples=_less_reserve(series.samples, reserve)) if reserve else series


def _less_reserve(samples: Iterator[Sample], reserve: Reserve) -> Iterator[Sample]:
    for time, used, available, capacity in samples:
        if reserve.amount >= capacity:
            raise InputError(f"the reserve leaves nothing of a capacity of {format_size(capacity)}")
        yield time, used, max(0, available - reserve.of(capacity)), capacity
