"""What the forecaster promises, on seeded random cases: what pages, what is learned, and what is said."""

import random

import pytest

from headroom.analysis.pools import PoolAnalysis
from headroom.config.thresholds import Thresholds
from headroom.core.facts.memory import OomKills
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.units import GIB, HOUR, MIB, MINUTE
from headroom.metrics.forecasts import families
from rigs.usage import EPOCH, Watch, noisy, ramp, shards

VOLUME, GPU, CGROUP = PoolId("volume", "/models"), PoolId("gpu", "0"), PoolId("cgroup", "/pod")
RUNNING_OUT, EXHAUSTED = "HeadroomRunningOut", "HeadroomNearlyExhausted"
FILLING_UP, PEAKS, NEXT_STEP = "HeadroomFillingUp", "HeadroomPeaksNearLimit", "HeadroomNextStepWillNotFit"
SEEDS = pytest.mark.parametrize("seed", range(12))


def random_fill(rng):
    """Seconds from start to full, the share in use before, and how it is sampled."""
    seconds = 8 * (30 * HOUR / 8) ** rng.random()
    every = max(1, seconds / 300)
    return seconds, rng.uniform(0, 0.7), {"every": every, "fast": 0.25 if every == 1 else None}


def restart(watch):
    stored, watch.analysis = watch.analysis.dump(), PoolAnalysis(Thresholds())
    watch.analysis.restore(stored)


def metrics(watch):
    return {s.name: s.value for family in families({watch.pool: watch.outlook}) for s in family.samples}


@pytest.mark.parametrize("first_ends_at", [1, 0.95], ids=["ran out", "rescued"])
@SEEDS
def test_a_fill_pages_with_a_tenth_of_its_time_left_and_so_does_the_next(seed, first_ends_at):
    rng, watch = random.Random(seed), Watch(VOLUME)
    seconds, base, sampling = random_fill(rng)
    rest = max(300, seconds)
    for top in (first_ends_at, 1, 1):
        start, earlier = watch.now + rng.uniform(12, 20), len(watch.pages)
        fill = ramp(start, seconds * (top - base) / (1 - base), base, top)
        watch.play(fill, until=start + seconds + rng.choice([0, rest]), **sampling)

        [page] = watch.pages[earlier:]
        assert page.start - EPOCH <= start + 0.9 * seconds

        watch.play(lambda _: base, until=watch.now + rest, **sampling)
        restart(watch)


@SEEDS
def test_a_load_that_stays_under_four_fifths_never_pages(seed):
    rng = random.Random(seed)
    seconds, base, sampling = random_fill(rng)
    count, period = rng.randint(3, 8), rng.uniform(2, 10)
    copy = shards(12, period, rng.uniform(0.01, 1) * period, 0.79 / count, count=count)

    assert Watch(VOLUME).play(ramp(12, seconds, base / 4, 0.8), 2 * seconds + 30, **sampling).pages == []
    assert Watch(VOLUME).play(copy, until=150, fast=0.25).pages == []


def rotation(now):
    """A log takes a fifth of the volume in 8 s, and three older ones are kept."""
    written = max(0, now - 12) / 8
    return 0.2 * (written if written < 4 else 3 + written % 1)


@pytest.mark.parametrize("usage", [ramp(12, 15, 0, 0.8), shards(12, 4, 0.05, 0.26, count=3), rotation])
@pytest.mark.parametrize("fast", [None, 0.25])
def test_a_download_shards_and_rotation_on_a_small_volume_do_not_page(usage, fast):
    assert Watch(VOLUME, 100 * MIB).play(usage, until=120, fast=fast).pages == []


@pytest.mark.parametrize(("after", "words"), [(0.92, "the fill has stopped"), (0.0, "the room is back")])
@SEEDS
def test_ten_seconds_after_a_fill_ends_no_countdown_is_left(seed, after, words):
    rng = random.Random(seed)
    seconds, start = 10 * 200 ** rng.random(), rng.uniform(12, 200)
    watch = Watch(VOLUME).play(ramp(start, seconds, rng.uniform(0, 0.6), 0.92), start + seconds, fast=0.25)
    assert "runs out in" in watch.findings[0].description

    watch.play(lambda now: after + 1e-8 * (now - start - seconds), until=start + seconds + 10, fast=0.25)

    assert RUNNING_OUT in watch.firing
    assert all(words in episode.finding.description for episode in watch.alerts.firing())
    assert not [name for name in metrics(watch) if "time_to_exhaustion" in name]
    assert watch.outlook.page_held_seconds > 0


def test_a_fill_that_goes_on_after_a_stop_is_the_same_page_with_a_new_countdown():
    first, second = ramp(0, 90, 0, 0.9), ramp(110, 10, 0, 0.1)

    watch = Watch(VOLUME).play(lambda now: first(now) + second(now), until=115)

    assert watch.names == [RUNNING_OUT]
    assert watch.outlook.seconds_left == pytest.approx(5, rel=0.5)


def test_the_pauses_of_a_slow_writer_do_not_hide_that_a_fast_one_has_stopped():
    slow, fast = shards(0, 120, 1, 0.02, base=0.2, count=20), ramp(2400, 30, 0, 0.33)
    watch = Watch(VOLUME).play(lambda now: slow(now) + fast(now), until=2440)

    assert "the fill has stopped" in watch.alerts.firing()[0].finding.description


@SEEDS
def test_a_writer_that_pauses_regularly_keeps_one_warning(seed):
    period = random.Random(seed).uniform(1, 2) * HOUR
    usage = shards(0, period, 60, 0.01, base=0.3, count=55)

    watch = Watch(VOLUME).play(usage, until=38 * period, every=120)
    earlier = watch.alerts.firing()[0].start

    [episode] = watch.play(usage, until=54 * period, every=120).alerts.firing()
    assert (episode.finding.alert.name, episode.start) == (FILLING_UP, earlier)


@SEEDS
def test_a_leak_of_half_an_hour_is_warned_of_ten_minutes_ahead(seed):
    rng = random.Random(seed)
    start = rng.uniform(0, HOUR)
    usage = noisy(ramp(start, 30 * MINUTE, rng.uniform(0.1, 0.7), 1), rng, 0.001)

    assert FILLING_UP in Watch(CGROUP).play(usage, until=start + 20 * MINUTE, every=5).firing


@pytest.mark.parametrize("pool", [VOLUME, CGROUP, GPU], ids=str)
@SEEDS
def test_a_staircase_warns_when_its_next_step_would_not_fit(seed, pool):
    rng = random.Random(seed)
    size, period = rng.uniform(0.05, 0.15), rng.uniform(5, 60)
    base = 1 - (3 + rng.uniform(0.65, 0.95)) * size
    busy = rng.uniform(0.01, 0.4) * period

    tight = Watch(pool).play(shards(10, period, busy, size, base, count=3), until=10 + 3 * period)
    roomy = Watch(pool).play(shards(10, period, busy, size, base - 0.3, count=3), until=10 + 3 * period)

    assert NEXT_STEP in tight.firing
    assert tight.outlook.next_step > tight.snapshot.pools[pool].available
    assert roomy.names == []


@pytest.mark.parametrize(("after", "words"), [(0.78, "the fill has stopped"), (0.0, "the room is back")])
def test_a_staircase_ends_when_no_step_follows_or_the_room_is_back(after, words):
    watch = Watch(VOLUME).play(shards(12, 4, 0.05, 0.26, count=3), until=30)
    assert watch.firing == [NEXT_STEP]
    assert "the next may take 4.16 GiB" in watch.findings[0].description

    while watch.outlook.next_step and watch.now < HOUR:
        watch.sample(watch.now + 5, after)

    assert words in watch.alerts.firing()[0].finding.description
    assert watch.play(lambda _: after, until=watch.now + 70).firing == []


def test_a_device_pages_when_it_climbs_into_its_last_per_cent_but_not_when_it_is_filled_at_once():
    def levels(*shares):
        return lambda now: shares[min(int(now // 100), len(shares) - 1)]

    climbing = Watch(GPU, 80 * GIB).play(levels(0, 0.7, 0.85, 0.98), until=400)

    assert climbing.firing == [EXHAUSTED, NEXT_STEP]
    assert Watch(GPU, 80 * GIB).play(levels(0, 0.4, 0.98), until=400).names == []


def hot_host(seed):
    """Wanders between 88 and 97.5 %, and reaches both about every half hour."""
    rng, watch = random.Random(seed), Watch()
    for now in range(0, 12 * HOUR, 60):
        watch.sample(now, {0: 0.975, 15: 0.88}.get(now // 60 % 30, rng.uniform(0.9, 0.96)))
    return watch


@SEEDS
def test_a_host_that_always_runs_hot_is_learned_across_a_restart_but_new_ground_pages(seed):
    watch = hot_host(seed)
    assert all(episode.start - EPOCH < 3 * HOUR for episode in watch.fired)

    restart(watch)
    watch.sample(watch.now + 60, 0.975)
    assert watch.firing == []

    watch.sample(watch.now + 60, 0.992)
    assert EXHAUSTED in watch.firing


@pytest.mark.parametrize(("share", "kills"), [(1.0, 0), (0.9, 1)], ids=["ran out", "killed"])
def test_what_was_learned_is_dropped_when_the_pool_fails(share, kills):
    watch = hot_host(0)
    watch.sample(watch.now + 60, 0.9, facts=(OomKills(HOST_MEMORY, 0),))
    watch.sample(watch.now + 60, share, facts=(OomKills(HOST_MEMORY, kills),))
    assert EXHAUSTED not in watch.play(lambda _: 0.9, until=watch.now + 600, every=60).firing

    watch.sample(watch.now + 60, 0.975)

    assert EXHAUSTED in watch.firing


@SEEDS
def test_a_sawtooth_near_the_limit_is_learned_after_two_teeth(seed):
    rng = random.Random(seed)
    period, top, height = rng.uniform(200, 400), rng.uniform(0.88, 0.94), rng.uniform(0.3, 0.5)

    watch = Watch(VOLUME).play(lambda now: top - height + height * (now / period % 1), 8 * period, every=2)

    assert watch.pages
    assert all(page.start - EPOCH < 2 * period for page in watch.pages)
    assert RUNNING_OUT not in watch.firing


def test_one_large_allocation_after_slow_growth_is_not_a_trend_that_pages():
    def usage(now):
        return ramp(0, 40, 0.05, 0.42)(now) + ramp(40, 200, 0, 0.2)(now) + 0.3 * (now > 240)

    assert Watch(CGROUP).play(usage, until=400, every=2).pages == []
