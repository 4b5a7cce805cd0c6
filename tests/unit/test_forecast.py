"""The forecaster on the shapes that serving hosts show."""

import itertools
import math
import random

import pytest

from headroom.core.pools import PoolId
from headroom.core.units import DAY, GIB, HOUR, MIB, MINUTE
from rigs.usage import EPOCH, Watch, noisy, ramp, shards, time_of_exhaustion

TMPFS, GPU = PoolId("volume", "/models"), PoolId("gpu", "0")
RUNNING_OUT, EXHAUSTED = "HeadroomRunningOut", "HeadroomNearlyExhausted"
FILLING_UP, PEAKS = "HeadroomFillingUp", "HeadroomPeaksNearLimit"

# Seconds from start-up to the copy, seconds that each shard takes of its eight, and the fast interval.
COPIES = list(itertools.product((1.3, 20.2), (0.1, 3, 8), (None, 0.25)))


@pytest.mark.parametrize("size", [0.205, 0.235, 0.27])
@pytest.mark.parametrize(("start", "busy", "fast"), COPIES)
def test_a_copy_that_cannot_fit_pages_once_with_a_tenth_of_its_time_left(start, busy, fast, size):
    usage = shards(start, 8, busy, size)

    watch = Watch(TMPFS, 512 * MIB).play(usage, until=300, fast=fast)

    [page], end = watch.pages, time_of_exhaustion(usage, 0.05)
    assert page.finding.alert.name == watch.firing[0] == RUNNING_OUT
    assert page.start - EPOCH <= end - (end - start) / 10


@pytest.mark.parametrize(("start", "busy", "fast"), COPIES)
def test_a_copy_that_ends_three_quarters_full_raises_nothing(start, busy, fast):
    assert Watch(TMPFS, 512 * MIB).play(shards(start, 8, busy, 0.15), until=300, fast=fast).names == []


@pytest.mark.parametrize("fast", [None, 0.25])
@pytest.mark.parametrize("base", [0.02, 0.4])
def test_a_load_of_fifteen_seconds_pages_before_the_kill_and_only_then(base, fast):
    assert Watch().play(ramp(2, 15, base, 1), until=15, fast=fast).names == [RUNNING_OUT]
    assert Watch().play(ramp(2, 15, base, 0.75), until=200, fast=fast).names == []


def sawtooth(period, height):
    return lambda now: height * (now / period % 1)


def daily(now):
    return math.sin(2 * math.pi * now / DAY)


def rotation_that_stops(now):
    return 0.5 + (sawtooth(HOUR, 0.2)(now) if now < 5 * HOUR else 0.2 * (now / HOUR - 5))


FAILING = {  # Usage, the sampling interval, and the notice wanted.
    "leak of minutes": (lambda t: 0.3 + t / 900, 1, 45),
    "leak of weeks": (lambda t: 0.3 + t / (30 * DAY), 30 * MINUTE, 2 * HOUR),
    "leak under garbage collection": (lambda t: 0.3 + t / (3 * HOUR) + sawtooth(300, 0.15)(t), 10, 600),
    "accelerating": (lambda t: 0.4 + (t / HOUR) ** 3, 5, 120),
    "rotation stops": (rotation_that_stops, 30, 1200),
}


@pytest.mark.parametrize(("shape", "every", "notice"), FAILING.values(), ids=FAILING)
def test_growth_pages_once_with_a_good_estimate(shape, every, notice):
    end = time_of_exhaustion(shape, every)
    usage = noisy(shape, random.Random(1), 0.0003)

    watch = Watch().play(usage, until=end - notice, every=every)

    outlook = watch.outlook
    assert watch.pages[0].finding.alert.name in watch.firing
    assert notice / 1.5 < outlook.seconds_left < notice * 1.5
    assert outlook.seconds_left_low <= outlook.seconds_left <= outlook.seconds_left_high
    assert len(watch.play(usage, until=end + notice, every=every).pages) == 1


def test_a_leak_under_daily_traffic_warns_a_day_ahead_and_pages_once():
    def usage(now):
        return 0.35 + now / (12 * DAY) + 0.08 * daily(now)

    end = time_of_exhaustion(usage, 300)
    watch = Watch().play(usage, until=end - DAY, every=300)
    assert FILLING_UP in watch.firing

    assert len(watch.play(usage, until=end - HOUR, every=300).pages) == 1


def test_a_slow_fill_warns_days_ahead_without_paging():
    watch = Watch(TMPFS).play(lambda now: 0.5 + now / (20 * DAY), until=7 * DAY, every=600)

    assert watch.names == watch.firing == [FILLING_UP]
    assert watch.outlook.seconds_left == pytest.approx(3 * DAY, rel=0.01)


QUIET = {  # Usage, the sampling interval, and the noise.
    "pre-allocated": (lambda t: 0.02 if t < 20 else 0.5 if t < 50 else 0.95, 1, 0.001),
    "level and tight": (lambda t: 0.95, 1, 0.003),
    "cache warming": (lambda t: 0.93 - 0.7 * math.exp(-t / 200), 1, 0.001),
    "garbage collection": (lambda t: 0.6 + sawtooth(90, 0.22)(t), 1, 0.003),
    "load that levels off": (ramp(100, 300, 0.1, 0.8), 1, 0.003),
    "noisy with plenty free": (lambda t: 0.4, 1, 0.03),
    "root disk with logs": (lambda t: 0.7 + t * 1e-6, 1, 1e-5),
}


@pytest.mark.parametrize(("shape", "every", "noise"), QUIET.values(), ids=QUIET)
def test_healthy_usage_raises_nothing(shape, every, noise):
    assert Watch().play(noisy(shape, random.Random(2), noise), until=1500 * every, every=every).names == []


@pytest.mark.parametrize("seed", range(10))
def test_a_wandering_host_with_plenty_free_raises_nothing(seed):
    rng, watch, share = random.Random(seed), Watch(), 0.4
    for now in range(600):
        share = min(0.7, max(0.1, share + rng.gauss(0, 0.01) + rng.choice([0] * 40 + [-0.1, 0.1])))
        watch.sample(now, share)

    assert watch.names == []


def test_daily_traffic_never_pages_and_is_learned_in_a_day():
    watch = Watch().play(lambda now: 0.75 + 0.15 * daily(now), until=5 * DAY, every=300)

    assert watch.pages == []
    assert all(episode.start - EPOCH < DAY for episode in watch.fired)


def test_a_reserve_counts_as_gone():
    watch = Watch(TMPFS).play(lambda now: now / 1000, until=680, reserved=0.25)

    assert watch.firing == [RUNNING_OUT]
    assert watch.outlook.seconds_left == pytest.approx(70, rel=0.01)


@pytest.mark.parametrize(
    ("pool", "left", "expected"),
    [
        (GPU, 6 * MIB, [EXHAUSTED]),
        (GPU, 400 * MIB, []),
        (TMPFS, 400 * MIB, [EXHAUSTED]),
        (TMPFS, 2 * GIB, []),
    ],
)
def test_a_level_pool_pages_only_within_a_sliver(pool, left, expected):
    assert Watch(pool, 40 * GIB).play(lambda _: 1 - left / (40 * GIB), until=100).names == expected


def test_hovering_at_the_floor_is_one_page():
    watch = Watch(TMPFS).play(lambda now: 0.97 + 0.015 * math.sin(now / 100), until=HOUR, every=5)

    assert len(watch.pages) == 1
    assert EXHAUSTED in watch.firing


def test_a_page_and_its_peak_outlast_a_scrape_then_resolve():
    fill = ramp(5, 30, 0.1, 1)
    watch = Watch(TMPFS).play(fill, until=33)

    watch.play(lambda _: 0.1, until=33 + 59)
    assert watch.outlook.running_out
    assert watch.outlook.peak_used == int(fill(33) * watch.capacity)
    assert "the room is back" in watch.findings[0].description

    watch.play(lambda _: 0.1, until=33 + 125)
    assert (watch.names, watch.firing, watch.outlook.seconds_left) == ([RUNNING_OUT], [], None)
    assert watch.outlook.peak_used == int(0.1 * watch.capacity)


def test_a_crash_loop_pages_for_each_load():
    load = ramp(5, 15, 0.05, 1)

    watch = Watch().play(lambda now: load(now % 200) if now % 200 <= 20 else 0.05, until=500, fast=0.25)

    assert watch.names == [RUNNING_OUT] * 3


def test_a_slow_leak_that_stops_resolves_within_hours():
    watch = Watch().play(ramp(0, 2 * DAY, 0.3, 0.96), until=2 * DAY, every=120)
    assert RUNNING_OUT in watch.firing

    watch.play(lambda _: 0.96, until=2 * DAY + 9 * HOUR, every=120)
    assert RUNNING_OUT not in watch.firing
    assert len(watch.pages) == 1


def test_added_capacity_ends_a_page():
    watch = Watch(TMPFS).play(ramp(0, 600, 0.3, 0.95), until=600)
    assert watch.firing == [RUNNING_OUT]

    watch.capacity *= 2

    assert watch.play(lambda _: 0.475, until=730).firing == []


def test_a_load_that_will_fit_is_quiet_during_and_after_but_a_later_leak_is_not():
    load = ramp(5, 60, 0.1, 0.9)
    watch = Watch(GPU).play(load, until=65, will_fit=True).play(load, until=300)
    assert watch.names == []

    assert watch.play(ramp(300, 200, 0.9, 1), until=470).names == [RUNNING_OUT]


def test_a_pool_filled_on_purpose_still_pages_when_it_runs_out():
    assert Watch(GPU).play(ramp(5, 60, 0.1, 1), until=70, will_fit=True).names == [EXHAUSTED]


def spikes(heights, base=0.6):
    """One of ten seconds at the end of each five minutes."""

    def usage(now):
        index, into = divmod(now, 300)
        return heights[int(index)] if index < len(heights) and into >= 290 else base

    return usage


BURSTS = {
    "far from the limit": ([0.7, 0.85, 0.75, 0.8], []),
    "near the limit": ([0.7, 0.92, 0.75, 0.8], [PEAKS]),
    "very near, but all alike": ([0.96] * 4, [PEAKS]),
    "very near, and erratic": ([0.7, 0.8, 0.96, 0.75, 0.96], [EXHAUSTED, PEAKS]),
    "only one": ([0.96], []),
}


@pytest.mark.parametrize(("heights", "expected"), BURSTS.values(), ids=BURSTS)
def test_bursts_warn_and_erratic_near_misses_page_if_asked(heights, expected):
    watch = Watch(near_miss_ratio=0.05).play(spikes(heights), until=HOUR, every=5)
    assert watch.names == watch.firing == expected

    assert watch.play(spikes(heights), until=3 * HOUR, every=60).firing == []


def test_near_misses_only_warn_by_default_and_always_on_a_volume():
    usage = spikes([0.7, 0.8, 0.96, 0.75])

    assert Watch(TMPFS, near_miss_ratio=0.05).play(usage, until=HOUR, every=5).names == [PEAKS]
    assert Watch().play(usage, until=HOUR, every=5).names == [PEAKS]


def test_a_restart_ends_a_near_miss():
    watch = Watch(near_miss_ratio=0.05).play(spikes([0.7, 0.8, 0.96]), until=1000, every=5)
    assert EXHAUSTED in watch.firing

    assert watch.play(lambda now: 0.01 if now < 1020 else 0.6, until=1100, every=5).firing == []


def test_asks_for_faster_samples_only_while_falling_fast():
    usage = ramp(10, 10, 0.1, 0.5)
    watch = Watch()

    assert [watch.play(usage, until).outlook.falling_fast for until in (9, 12, 60)] == [False, True, False]


def after_a_slow_fill(seconds, more):
    slow, fast = ramp(0, 10 * DAY, 0.72, 0.87), ramp(10 * DAY, seconds, 0, more)
    return lambda now: slow(now) + fast(now)


def test_a_download_does_not_lend_its_pace_to_a_slow_fill():
    assert Watch(TMPFS).play(after_a_slow_fill(HOUR, 0.05), until=10 * DAY + 2 * HOUR, every=60).pages == []


def test_a_runaway_write_on_a_slowly_filling_disk_pages_at_its_own_pace():
    watch = Watch(TMPFS).play(after_a_slow_fill(HOUR, 0.13), until=10 * DAY + 40 * MINUTE, every=60)

    assert RUNNING_OUT in watch.firing
    assert watch.outlook.seconds_left == pytest.approx(20 * MINUTE, rel=0.1)


def test_a_pool_that_has_run_out_gains_no_time_by_standing_still():
    watch = Watch(TMPFS).play(ramp(0, DAY, 0.4, 1), until=DAY + HOUR, every=300)

    assert watch.outlook.seconds_left == 0
    assert "has run out" in watch.findings[0].description


def backup(size):
    """An hour of writing from 02:00, shipped and deleted at 04:00."""
    return lambda now: 0.6 + (ramp(2 * HOUR, HOUR * size / 0.3, 0, size)(now % DAY) * (now % DAY < 4 * HOUR))


def test_a_nightly_backup_is_learned_over_a_weekend_but_a_larger_one_pages():
    watch = Watch(TMPFS).play(backup(0.3), until=2 * DAY, every=60)
    first_nights = len(watch.fired)

    watch.play(lambda now: 0.6 if 3 <= now // DAY <= 4 else backup(0.3)(now), until=7 * DAY, every=60)
    assert len(watch.fired) == first_nights

    assert RUNNING_OUT in watch.play(backup(0.5), until=7 * DAY + 3.2 * HOUR, every=60).firing


def test_a_fill_is_still_foreseen_after_a_resize():
    watch = Watch(TMPFS).play(lambda now: 0.5 + 0.2 * now / DAY, until=2 * DAY, every=300)

    watch.capacity *= 2
    watch.play(lambda now: 0.25 + 0.1 * now / DAY, until=4.5 * DAY, every=300)

    assert watch.firing == [FILLING_UP]
    assert watch.outlook.seconds_left == pytest.approx(3 * DAY, rel=0.02)


def test_a_neighbour_that_rotates_its_files_on_a_shared_disk_is_no_resize():
    watch = Watch(TMPFS)
    for now in range(0, DAY, 60):
        watch.capacity = int((100 - sawtooth(HOUR / 2, 5)(now)) * GIB)
        watch.sample(now, 85 * GIB / watch.capacity)

    assert (watch.pages, watch.outlook.seconds_left) == ([], None)


def test_a_clean_up_that_buys_half_a_day_ends_a_page():
    watch = Watch(TMPFS).play(lambda now: 0.3 + 0.3 * now / DAY, until=2.2 * DAY, every=60)
    assert RUNNING_OUT in watch.firing

    watch.play(lambda now: 0.15 + 0.3 * now / DAY, until=2.2 * DAY + 5 * MINUTE, every=60)

    assert watch.firing == [FILLING_UP]


def test_a_leak_that_was_fixed_during_a_gap_does_not_come_back():
    watch = Watch().play(ramp(0, DAY, 0.4, 0.95), until=DAY - 60, every=60)
    before = len(watch.fired)

    watch.sample(8 * DAY, 0.7)
    watch.play(lambda _: 0.7, until=9 * DAY, every=60)

    assert (len(watch.fired), watch.firing) == (before, [])


@pytest.mark.parametrize(("later", "expected"), [(0.66, []), (0.8, [EXHAUSTED, PEAKS])])
def test_only_bursts_like_it_keep_a_near_miss_open(later, expected):
    watch = Watch(near_miss_ratio=0.05).play(spikes([0.7, 0.8, 0.96] + [later] * 40), until=3 * HOUR, every=5)

    assert watch.names == [EXHAUSTED, PEAKS]
    assert watch.firing == expected


def test_an_open_near_miss_does_not_hide_a_later_leak():
    watch = Watch(near_miss_ratio=0.05).play(spikes([0.7, 0.8, 0.96]), until=HOUR, every=5)
    assert EXHAUSTED in watch.firing

    watch.play(ramp(HOUR, 600, 0.6, 1), until=HOUR + 570, every=5)

    assert RUNNING_OUT in watch.firing
