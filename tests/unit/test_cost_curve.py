"""The estimator, on simulated processes whose true fatal size is known. Each case runs over many seeds."""

import math
import random

import pytest

from headroom.analysis.request_cost.curve import fit_cost
from headroom.core.facts.request_peaks import PeakSample
from headroom.core.units import GIB, HOUR, MIB
from headroom.traffic.peak_samples import MAX_SERIES, PeakSamples

SEEDS = range(8)
FATAL, REST, ROOM = 900_000, GIB, 3 * GIB


def linear(size):
    return ROOM * size / FATAL


def quadratic(size):
    return ROOM * (size / FATAL) ** 2


def attention(size):
    return 0.3 * linear(size) + 0.7 * quadratic(size)


def truncated(size):
    return linear(min(size, FATAL // 6))


def observe(seed, cost, noise=0.03, leak=0, retains=False, beside=0, adds_up=True, missed=0.0, sizes=None):
    """The curve after requests of under a third of the fatal size, and the level at rest by then."""
    rng, store, leaked, held = random.Random(seed), PeakSamples(), 0, 0
    for size in sizes or [rng.randint(1000, FATAL // 3) for _ in range(80)]:
        others = tuple(rng.randint(1, size) for _ in range(rng.randint(0, beside)))
        need = (cost(size) + adds_up * sum(map(cost, others))) * rng.gauss(1, noise)
        if rng.random() < missed:
            need *= rng.uniform(0.6, 1)
        rest = REST + leaked + held
        store.add(
            "/embed", "anonymous", PeakSample(size, rest, int(REST + leaked + max(need, held)), others), 0
        )
        leaked += leak
        held = max(held, int(need)) if retains else 0
    return fit_cost([s for fact in store.facts(0) for s in fact.samples]), REST + leaked + held


def ratios(cost, **conditions):
    """Each seed's answer as a share of the fatal size. What has leaked is added to the limit."""
    leaked = 80 * conditions.get("leak", 0)
    found = [observe(seed, cost, **conditions) for seed in SEEDS]
    return [curve and curve.largest_within(REST + leaked + ROOM, rest) / FATAL for curve, rest in found]


CASES = {
    "linear": (linear, {}),
    "linear, noisy": (linear, {"noise": 0.15}),
    "linear over a constant": (lambda size: ROOM / 3 + linear(size) * 2 / 3, {}),
    "quadratic": (quadratic, {}),
    "linear and quadratic": (attention, {}),
    "a leak": (linear, {"leak": 10 * MIB}),
    "quadratic with a leak": (quadratic, {"leak": 10 * MIB}),
    "missed peaks": (linear, {"missed": 0.3}),
    "requests that take turns": (linear, {"beside": 4, "adds_up": False}),
}


@pytest.mark.parametrize(("cost", "conditions"), CASES.values(), ids=CASES)
def test_finds_the_fatal_size(cost, conditions):
    assert [ratio for ratio in ratios(cost, **conditions) if not 0.75 <= (ratio or 0) <= 1.1] == []


def test_an_allocator_that_keeps_everything_gives_the_right_size_or_none():
    known = [ratio for ratio in ratios(linear, retains=True) if ratio]
    assert len(known) >= len(SEEDS) / 3  # Only records show anything, and there are few.
    assert all(0.6 <= ratio <= 1.1 for ratio in known), known  # A few can look curved by chance.


@pytest.mark.parametrize("seed", range(3))
def test_room_is_left_for_the_requests_usually_served_beside_it(seed):
    curve, rest = observe(seed, linear, beside=4)
    size = curve.largest_within(REST + ROOM, rest)
    assert len(curve.usual_others) >= 2
    assert 0.85 <= (size + sum(curve.usual_others)) / FATAL <= 1.05


RAMP = list(range(3000, FATAL // 3, 5000))
UNEXPLAINED = {
    "flat": (lambda size: 200 * MIB, {}),
    "flat, noisy": (lambda size: 200 * MIB, {"noise": 0.4}),
    "flat, with overlap": (lambda size: 200 * MIB, {"beside": 4}),
    "flat, leaking as sizes happen to grow": (lambda size: 200 * MIB, {"leak": 10 * MIB, "sizes": RAMP}),
    "a plateau": (truncated, {}),
    "a plateau that the allocator keeps": (truncated, {"retains": True, "sizes": RAMP}),
    "it depends on the content": (lambda size: random.Random(size).uniform(0, GIB), {}),
    "too little to matter": (lambda size: 20 * size, {}),
    "all of one size": (linear, {"sizes": [100_000, 110_000, 120_000] * 20}),
}


@pytest.mark.parametrize(("cost", "conditions"), UNEXPLAINED.values(), ids=UNEXPLAINED)
def test_says_nothing_where_size_does_not_explain_memory(cost, conditions):
    assert [seed for seed in SEEDS if observe(seed, cost, **conditions)[0]] == []


def in_a_heap(wasted, missed=()):
    sizes = range(10_000, FATAL // 3 + 1, 10_000)
    return fit_cost(
        [
            PeakSample(n, REST, int(REST + linear(n) * (0.75 if n in missed else 1)), (), wasted(n))
            for n in sizes
        ]
    )


def test_holes_in_the_heap_count_and_grow_with_requests_up_to_a_point():
    curve = in_a_heap(lambda size: 100 * MIB)
    holes = [curve.peak(size, REST) - REST - linear(size) for size in (FATAL / 3, FATAL, 5 * FATAL)]
    assert holes == pytest.approx([100 * MIB, 364 * MIB, 512 * MIB], rel=0.02)


def test_holes_that_the_largest_request_would_fill_do_not_count():
    assert in_a_heap(lambda size: int(GIB - linear(size))).waste < MIB


def test_missed_peaks_do_not_bend_a_line():
    curve = in_a_heap(lambda size: 0, missed=(120_000, 140_000, 150_000, 170_000, 180_000, 200_000, 210_000))
    assert curve.largest_within(REST + ROOM, REST) == pytest.approx(FATAL, rel=0.1)


def test_more_room_never_gives_a_smaller_size_and_far_more_gives_none():
    curve, rest = observe(0, attention)
    sizes = [curve.largest_within(REST + room * GIB, rest) for room in (-1, 0.5, 1, 2, 8, 64)]
    assert sizes[0] == 0
    assert sizes == sorted(set(sizes))
    assert curve.largest_within(math.inf, rest) is None


def test_samples_are_bounded_and_expire():
    rng, store = random.Random(0), PeakSamples()
    for n in range(20_000):
        store.add(f"/{n % 80}", "anonymous", PeakSample(int(2 ** rng.uniform(0, 30)), 0, n % 7 * MIB), 0)
    facts = store.facts(HOUR)
    assert len(facts) == MAX_SERIES
    assert max(len(fact.samples) for fact in facts) <= 96
    assert store.facts(25 * HOUR) == []
