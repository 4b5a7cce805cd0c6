"""Five shards onto a real tmpfs over 40 s, with a real Prometheus scraping."""

import time

import pytest

from rigs.paced_writes import write_paced

MIB = 2**20
SHARDS, CHUNKS, SECONDS_BUSY, SECONDS_IDLE = 5, 30, 6, 2


def copy_shards(folder, total):
    """Return when ENOSPC came, or None."""
    chunks = [bytes(total // SHARDS // CHUNKS)] * CHUNKS
    for shard in range(SHARDS):
        time.sleep(SECONDS_IDLE if shard else 0)
        if full_at := write_paced(folder / f"shard-{shard}.bin", chunks, SECONDS_BUSY / CHUNKS):
            return full_at
    return None


@pytest.fixture
def watched(serve, prometheus, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "volume", 512 * MIB)
    daemon = serve("--volume", volume, namespace=namespace, config={"disable": ["host", "cgroup"]})
    return namespace.path(volume), daemon, prometheus(daemon)


def test_a_copy_that_cannot_fit_pages_before_enospc(watched):
    folder, daemon, prometheus = watched

    full_at = copy_shards(folder, 540 * MIB)

    [alert] = daemon.alerts("critical", "HeadroomRunningOut")
    assert full_at - alert["start"] >= 5
    assert prometheus.value('headroom_alert_firing{alert="HeadroomRunningOut",kind="volume"}') == 1


def test_a_copy_that_ends_three_quarters_full_raises_nothing(watched):
    folder, daemon, prometheus = watched

    assert copy_shards(folder, 384 * MIB) is None

    daemon.wait_for(lambda: prometheus.value('headroom_used_bytes{kind="volume"}') > 383 * MIB)
    time.sleep(3)
    assert daemon.ever_fired() == []
