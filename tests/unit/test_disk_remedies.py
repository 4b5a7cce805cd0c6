"""What to do about a model that does not fit its volume."""

import pytest

from headroom.analysis.fit.demands import disk_demands
from headroom.analysis.remedies.fit import disk_remedies
from headroom.core.facts.models import Room, Write
from headroom.core.pools import PoolId
from headroom.core.units import MIB


@pytest.mark.parametrize(
    ("free_mib", "model_mib", "remedy"),
    [
        (200, 700, "Grow /cache by 503 MiB: at 200 MiB, it is too small even when empty."),
        (50, 250, "Grow /cache by 201 MiB: at 200 MiB, it is too small even when empty."),
        (50, 150, "Free 101 MiB on /cache, or grow it by that."),
    ],
)
def test_freeing_is_advised_only_where_that_much_can_be_freed(free_mib, model_mib, remedy):
    volume = Room(PoolId("volume", "/cache"), 200 * MIB, free_mib * MIB)
    writes = [Write("download", "/cache/hub", model_mib * MIB, volume)]

    assert disk_remedies(disk_demands(writes), writes, [volume]) == [remedy]
