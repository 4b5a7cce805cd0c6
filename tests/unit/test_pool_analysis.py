"""What the pool analysis keeps, stores and says."""

import math
import random
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.alerts.state import AlertState
from headroom.analysis.forecast import Forecaster
from headroom.analysis.forecast.history import KEPT_BUCKETS, MAX_TIERS, SPARE_BUCKETS, Tier
from headroom.analysis.pools import PoolAnalysis
from headroom.config.thresholds import Thresholds
from headroom.core.facts.volumes import DirectoryWrites
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import DAY, GIB, HOUR, KIB
from headroom.metrics.forecasts import families
from headroom.storage.forecasts import HistoryFile
from headroom.tools.replay.player import replay
from rigs.usage import EPOCH, Watch, ramp

DISK, INODES = PoolId("volume", "/"), PoolId("volume", "/", "inodes")

# Stretches of samples: how many, how far apart, where usage heads, and the capacity.
STRETCHES = st.lists(
    st.tuples(
        st.integers(1, 60),
        st.sampled_from([0.001, 0.25, 1, 60, HOUR, 40 * DAY]),
        st.floats(0, 1.1),
        st.sampled_from([0, 1, 1000, GIB, GIB, GIB, 2**62]),
    ),
    min_size=1,
    max_size=8,
)


def snapshots(stretches):
    now, share = EPOCH, 0.0
    for count, every, target, capacity in stretches:
        step = (target - share) / count
        for _ in range(count):
            now, share = now + every, share + step
            used = int(max(share, 0) * capacity)
            yield Snapshot(now, {HOST_MEMORY: Pool(HOST_MEMORY, capacity, used, capacity - used)})


def assess(analysis, snapshot):
    return analysis.update(snapshot), analysis.findings(snapshot)


@settings(max_examples=60)
@given(STRETCHES)
def test_any_history_gives_sound_figures_and_at_most_one_critical(stretches):
    analysis = PoolAnalysis(Thresholds())
    for snapshot in snapshots(stretches):
        outlooks, findings = assess(analysis, snapshot)
        outlook = outlooks[HOST_MEMORY]

        assert outlook.peak_used >= snapshot.pools[HOST_MEMORY].used
        assert sum(finding.alert.severity == "critical" for finding in findings) <= 1
        if outlook.seconds_left is not None:
            assert (
                0 <= outlook.seconds_left_low <= outlook.seconds_left <= outlook.seconds_left_high < math.inf
            )
        if (
            outlook.running_out and outlook.page_held_seconds is None
        ):  # The alerting rule makes this comparison too.
            assert outlook.seconds_left_low < Thresholds().critical_within


@settings(max_examples=30)
@given(STRETCHES, st.integers(1, 200))
def test_a_restart_with_stored_history_changes_nothing(stretches, restart_after):
    steady, restarted = PoolAnalysis(Thresholds()), PoolAnalysis(Thresholds())
    for count, snapshot in enumerate(snapshots((n, e, t, min(c, GIB)) for n, e, t, c in stretches)):
        if count == restart_after:
            stored, restarted = restarted.dump(), PoolAnalysis(Thresholds())
            restarted.restore(stored)

        assert restarted.update(snapshot) == steady.update(snapshot)


@settings(max_examples=60)
@given(STRETCHES)
def test_a_replay_fires_and_resolves_just_as_the_daemon_does(stretches):
    analysis, alerts, episodes, samples = PoolAnalysis(Thresholds()), AlertState(), {}, []
    for snapshot in snapshots(stretches):
        pool = snapshot.pools[HOST_MEMORY]
        samples.append((snapshot.time, pool.used, pool.available, pool.capacity))
        outlooks, findings = assess(analysis, snapshot)
        episodes |= {(e.finding.alert, e.start): e.end for e in alerts.update(snapshot, findings)}

    firings, outlook = replay(HOST_MEMORY, samples, Thresholds())

    assert {(firing.alert, firing.start): firing.end for firing in firings} == episodes
    assert outlook == outlooks[HOST_MEMORY]


def test_history_can_be_saved_at_the_first_sample_of_a_slow_fills_page():
    watch, now = Watch(DISK), 0
    while not watch.pages:
        now += 60
        watch.sample(now, 0.6 + 0.4 * now / (40 * HOUR))
    assert watch.outlook.horizon == Thresholds().critical_within

    restarted = PoolAnalysis(Thresholds())
    restarted.restore(watch.analysis.dump())

    watch.sample(now + 60, 0.6 + 0.4 * (now + 60) / (40 * HOUR))
    assert restarted.update(watch.snapshot) == {DISK: watch.outlook}


def test_a_file_of_format_1_still_opens():
    """Never write this sample again: users have files like it.

    It holds 950 s of a 1,000 s leak in host memory, which had paged, and of erratic bursts on a GPU.
    """
    watch = Watch(near_miss_ratio=0.05)
    watch.analysis.restore(
        HistoryFile(Path(__file__).parents[1] / "compatibility/released/leak_and_bursts").load()
    )
    assert watch.analysis.history(HOST_MEMORY)[0] == (EPOCH, 8 * GIB)

    watch.sample(960, 0.98)
    assert watch.firing == ["HeadroomRunningOut", "HeadroomFillingUp"]
    assert watch.outlook.seconds_left == pytest.approx(40, rel=0.01)

    watch.pool = PoolId("gpu", "0")
    watch.sample(961, 0.6)
    assert watch.outlook.near_miss
    assert watch.outlook.burst_available_ratio == pytest.approx(0.04)


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([600, HOUR, DAY]), st.floats(0.1, 0.7))
def test_a_leak_is_timed_right_through_jitter_and_a_gap(seed, life, gap_at):
    rng, watch, now = random.Random(seed), Watch(), 0.0
    while now < 0.95 * life:
        if not gap_at < now / life < gap_at + 0.1:
            watch.sample(now, 0.2 + 0.8 * now / life)
        now += life / 500 * rng.uniform(0.2, 3)

    assert len(watch.pages) == 1
    assert watch.outlook.seconds_left == pytest.approx(life - watch.now, rel=0.01)


@settings(max_examples=30)
@given(st.data())
def test_damaged_history_is_refused_and_costs_nothing(data):
    analysis = Watch().play(ramp(0, 50, 0.1, 0.9), until=50).analysis
    stored = analysis.dump()
    at = data.draw(st.integers(0, len(stored) - 1))
    flipped = stored[:at] + bytes([stored[at] ^ data.draw(st.integers(1, 255))]) + stored[at + 1 :]

    for damaged in (stored[:at], flipped):
        with pytest.raises(ValueError, match="corrupt"):
            analysis.restore(damaged)
    assert analysis.dump() == stored


def test_history_never_outgrows_64_kib():
    """Millions of samples would take minutes, so a real history is carried on from full tiers."""
    tracemalloc.start()
    forecaster = Forecaster()
    forecaster.history.tiers = [Tier() for _ in range(MAX_TIERS)]
    for level, tier in enumerate(forecaster.history.tiers):
        for age in range(KEPT_BUCKETS + SPARE_BUCKETS, 0, -1):
            tier.ends.append(-age * 2**level / 4)
            for column in (tier.lows, tier.highs, tier.peaks):
                column.append(GIB)
    for count in range(3000):
        forecaster.add(count / 4, Pool(DISK, GIB, count * 300_000, GIB - count * 300_000), Thresholds())
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held < 64 * KIB
    assert len(forecaster.history.tiers) == MAX_TIERS
    assert KEPT_BUCKETS * 2 ** (MAX_TIERS - 1) / 4 > 30 * DAY
    assert all(
        KEPT_BUCKETS <= len(tier.ends) <= KEPT_BUCKETS + SPARE_BUCKETS for tier in forecaster.history.tiers
    )


def test_history_is_exact_lately_and_keeps_old_spikes():
    watch = Watch(capacity=1000).play(lambda now: 0.9 if now == 100 else 0.5, until=5000)

    points = watch.analysis.history(HOST_MEMORY)

    times = [time - EPOCH for time, _ in points]
    assert times == sorted(set(times))
    assert (times[0], times[-32:]) == (0, list(range(4969, 5001)))
    assert [used for _, used in points if used != 500] == [900]
    assert watch.analysis.history(HOST_MEMORY, since=EPOCH + 4999) == points[-2:]


def test_a_repeated_reading_is_not_a_new_sample():
    watch = Watch().play(ramp(0, 100, 0.1, 1), until=90)
    outlook, history = watch.outlook, watch.analysis.history(HOST_MEMORY)

    watch.sample(95, 0.91, read_at={HOST_MEMORY: EPOCH + 90})

    assert (watch.outlook, watch.analysis.history(HOST_MEMORY)) == (outlook, history)


def test_history_from_the_future_is_dropped():
    watch = Watch(capacity=1000).play(lambda _: 0.5, until=10)

    watch.sample(-DAY, 0.25)

    assert watch.analysis.history(HOST_MEMORY) == [(EPOCH - DAY, 250)]


@pytest.mark.parametrize(("unknown", "kept"), [({HOST_MEMORY}, True), (set(), False)])
def test_a_pool_is_forgotten_once_gone_but_not_while_unknown(unknown, kept):
    analysis = Watch().play(lambda _: 0.5, until=10).analysis

    for later in (11, 600, 2 * HOUR):
        assert analysis.history(HOST_MEMORY)
        assert assess(analysis, Snapshot(EPOCH + later, unknown_pools=frozenset(unknown))) == ({}, [])

    assert bool(analysis.history(HOST_MEMORY)) is kept


@pytest.mark.parametrize("pool", [Pool(DISK, GIB, GIB, 0, read_only=True), Pool(INODES, 0, 0, 0)])
def test_a_read_only_or_sizeless_pool_raises_nothing(pool):
    assert assess(PoolAnalysis(Thresholds()), Snapshot(EPOCH, {pool.id: pool}))[1] == []


def test_the_growing_worker_is_named_not_the_largest():
    watch = Watch(capacity=10 * GIB)
    for now in range(280):
        leaked = now * GIB // 100
        shares = {HOST_MEMORY: {"big-0": 6 * GIB, "leaky-1": GIB + leaked}}
        watch.sample(now, 0.7 + now / 1000, shares=shares)

    [finding] = watch.findings
    assert finding.description.startswith("host memory runs out in about 21 s: 215 MiB of 10.0 GiB available")
    assert "Worker leaky-1 has grown by" in finding.description
    assert "leaky-1" in finding.remedies[0]


def test_no_worker_is_blamed_for_a_stranger():
    shares = {HOST_MEMORY: {"small-0": GIB, "big-0": 2 * GIB}}

    [finding] = Watch().play(ramp(0, 100, 0.3, 1), until=95, shares=shares).findings

    assert finding.description.endswith("The largest worker is big-0, with 2.00 GiB.")
    assert "big-0" not in "".join(finding.remedies)


def test_a_volume_names_its_directory_safely_and_a_disk_with_room():
    roomy = Pool(PoolId("volume", "/tmp"), 600 * GIB, 0, 521 * GIB, info={"fstype": "ext4"})
    pools = {DISK: Pool(DISK, 52 * GIB, 52 * GIB, 0), roomy.id: roomy}
    snapshot = Snapshot(EPOCH, pools, facts=(DirectoryWrites(DISK, "/models/$(x)\n", GIB),))

    [finding] = assess(PoolAnalysis(Thresholds()), snapshot)[1]

    assert "/models/$(x)\\n is being written" in finding.description
    assert "du -xh -d 2 '/models/$(x)\\n' |" in finding.remedies[0]
    assert finding.remedies[1] == "Write to /tmp, which has 521 GiB."


def exported(*arguments):
    return {sample.name: sample.value for family in families(*arguments) for sample in family.samples}


def test_inodes_have_their_own_words_and_metrics():
    watch = Watch(INODES, 100_000).play(ramp(0, 100, 0, 1), until=90)

    metrics = exported({INODES: watch.outlook})

    assert "falling by 1,000 inodes a second" in watch.findings[0].description
    assert metrics["headroom_inode_time_to_exhaustion_seconds"] == pytest.approx(10, rel=0.01)
    assert all("inode" in name for name in metrics)


def test_metrics_omit_what_is_not_foreseen_and_the_horizon_of_a_load_that_fits():
    level = {HOST_MEMORY: Watch().play(lambda _: 0.5, until=20).outlook}
    filling = {HOST_MEMORY: Watch().play(ramp(0, 100, 0, 1), until=90).outlook}

    assert "headroom_time_to_exhaustion_seconds" not in exported(level)
    assert exported(filling)["headroom_forecast_horizon_seconds"] > 10
    assert "headroom_forecast_horizon_seconds" not in exported(filling, [HOST_MEMORY])


def test_a_percentage_is_not_taken_for_a_ratio():
    with pytest.raises(ValueError, match=r"^peak_ratio .* write 5 % as 0\.05"):
        Thresholds(peak_ratio=10)
