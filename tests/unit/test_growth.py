"""Why a pool grew, over seeded models of a worker. Real workers are in integration/test_why_it_grew.py."""

import math
import random
import re
from dataclasses import dataclass, replace

import pytest

from headroom.analysis.assessment import Analysis
from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.fit.plan import Demand
from headroom.analysis.fit.tracker import FitAnalysis, FitView, LoadView
from headroom.analysis.growth import processes, series
from headroom.analysis.growth.tracker import GrowthAnalysis
from headroom.config.schema import Config
from headroom.core.facts.memory import OomKills
from headroom.core.facts.requests import EndpointTraffic
from headroom.core.facts.worker_memory import EndpointMemory, GlibcHeap, TorchDevice, WorkerMemory
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import DAY, GIB, HOUR, MIB
from headroom.core.workers import Worker

CGROUP, GPU = PoolId("cgroup", "/server"), PoolId("gpu", "0")
BASE, ROOM = GIB, 4 * GIB
STEPS = 44
SEEDS = range(5)


@dataclass
class State:
    """A worker at one step. Amounts of memory are shares of its room."""

    progress: float = 0
    served: float = 0  # Requests to /predict, as a share of those that a run has at the usual pace.
    pace: float = 1


@dataclass
class Model:
    live: object = lambda state: 0
    free: object = lambda state: 0
    pace: object = lambda progress: 1
    each_in_flight: float = 0.001
    trimmed: object = lambda state: 0  # Free, and given back by malloc_trim.
    in_malloc: bool = True  # Or else what is live is in Python's own allocator.
    in_thread_arenas: bool = False  # These take their address space far ahead.
    split: object = lambda state: 0
    peak: object = lambda state: 0
    others: object = lambda state: 0  # Of the pool, held by something else.
    body_size: object = lambda state: 1000
    on_device: bool = False
    knows_heap: bool = True
    seconds: float = 5 * STEPS


def snapshots(model, seed, workers=1):
    draw = random.Random(seed)
    usual, others = draw.uniform(20, 200), draw.uniform(5, 400)
    states = [(State(), {"/health": 0, "/predict": 0}) for _ in range(workers)]
    body_bytes = bodies = 0
    for step in range(STEPS):
        facts, used = [], 0
        for index, (state, counts) in enumerate(states):
            state.progress, state.pace = step / STEPS, model.pace(step / STEPS)
            new = round(usual * state.pace * draw.uniform(0.5, 1.5))
            counts["/predict"] += new
            counts["/health"] += round(others * draw.uniform(0.5, 1.5))
            state.served = counts["/predict"] / (usual * STEPS)
            body_bytes, bodies = body_bytes + int(new * model.body_size(state)), bodies + new
            in_flight = max(0, round(draw.gauss(4 * state.pace, math.sqrt(2 * state.pace))))
            share = model.live(state) + model.each_in_flight * in_flight + draw.gauss(0, 0.0005)
            live, free = BASE + int(ROOM / workers * share), int(ROOM / workers * model.free(state))
            endpoints = tuple(EndpointMemory(name, count, 0, 1, 0) for name, count in counts.items())
            fact = WorkerMemory(
                f"web-{index}", 10 + index, (1, 10 + index, 1), BASE, 0, 0, endpoints=endpoints
            )
            if model.on_device:
                split, peak = int(ROOM * model.split(state)), live + int(ROOM * model.peak(state))
                fact = replace(fact, devices=(TorchDevice(0, GPU, live, live + free, split, peak, 0, 0, 0),))
            else:
                trimmed = int(ROOM * model.trimmed(state))
                heap = GlibcHeap(live if model.in_malloc else BASE, free + trimmed, 0.5)
                mapped = live + free + trimmed
                fact = replace(
                    fact,
                    anonymous=live + free,
                    heap=heap if model.knows_heap else None,
                    address_space=(mapped // GIB + 1) * 2 * GIB if model.in_thread_arenas else mapped,
                )
            facts.append(replace(fact, in_flight=in_flight))
            used += live + free + int(ROOM * model.others(state))
        capacity, pool_id = workers * BASE + ROOM, GPU if model.on_device else CGROUP
        if used >= capacity:
            return
        traffic = EndpointTraffic("/predict", "", (bodies,), body_bytes, 0, None, None, 0, 0, None, None)
        yield Snapshot(
            1000 + step * model.seconds / STEPS,
            {pool_id: Pool(pool_id, capacity, used, capacity - used)},
            workers=tuple(Worker(f.worker, "gunicorn", f.pid, f.anonymous, cgroup=CGROUP) for f in facts),
            shares={pool_id: {f.worker: used // workers for f in facts}},
            facts=(*facts, traffic),
        )


def explanations(model, seed, workers=1):
    analysis, used, found = GrowthAnalysis(), [], []
    for snapshot in snapshots(model, seed, workers):
        used.extend((snapshot.time, pool.used) for pool in snapshot.pools.values())
        growth = analysis.update(snapshot, FitView(), lambda _, since: [u for u in used if u[0] >= since])
        found += growth.values()
    return found


def leak(state):
    return state.served


def filling(state):
    return 0.8 * (1 - math.exp(-3 * state.served))


def busier(progress):
    return 0.3 + 5 * progress


def half(state):
    return state.served / 2


# Each with its cause, and whether /predict is to blame.
NAMED = {
    "leak": (Model(live=leak), "leak", True),
    "leak after a warm-up": (Model(live=lambda s: s.served + min(s.progress, 0.1)), "leak", True),
    "leak as traffic falls": (Model(live=leak, pace=lambda p: 2.2 * math.exp(-2 * p)), "leak", True),
    "leak by the clock, for hours": (Model(live=lambda s: s.progress, seconds=5 * HOUR), "leak", False),
    "cache": (Model(live=filling), "cache", True),
    "cache without hits": (Model(live=lambda s: min(s.served, 0.55)), "cache", True),
    "fragmentation": (Model(free=leak), "fragmentation", True),
    "fragmentation in threads": (Model(free=leak, in_thread_arenas=True), "fragmentation", True),
    "traffic": (Model(pace=busier, each_in_flight=0.035), "traffic", False),
    "tensors leak": (Model(live=leak, on_device=True), "leak", True),
    "segments fragment": (Model(free=leak, split=leak, on_device=True), "fragmentation", False),
    "segments are cached": (Model(free=leak, on_device=True), "cache", False),
    "batches grow": (Model(free=leak, peak=leak, on_device=True), "traffic", False),
}
UNKNOWN = {
    "leak and fragmentation": Model(live=half, free=half),
    "leak and traffic": Model(live=lambda s: s.served / 6, pace=busier, each_in_flight=0.02),
    "load in the background": Model(live=lambda s: s.progress),
    "load in the background, which ends": Model(live=lambda s: min(s.progress, 0.6)),
    "one step": Model(live=lambda s: 0.8 * (s.progress > 0.5)),
    "heap left by one burst": Model(free=lambda s: 0.8 * (s.progress > 0.5)),
    "heap left by larger requests": Model(free=leak, body_size=lambda s: 1000 + 20_000 * s.progress),
    "leak of bodies that shrink": Model(live=filling, body_size=lambda s: 1e5 * math.exp(-3 * s.served)),
    "sessions that follow the traffic": Model(live=lambda s: s.pace / 6, pace=busier, each_in_flight=0),
    "leak where the heap is hidden": Model(live=leak, knows_heap=False),
    "fragmentation where the heap is hidden": Model(free=leak, knows_heap=False),
    "fragmentation that slows, where it is hidden": Model(free=filling, knows_heap=False),
    "leak beside holes that are trimmed": Model(live=leak, trimmed=leak, in_thread_arenas=True),
    "leak of small objects beside holes that are trimmed": Model(live=leak, trimmed=leak, in_malloc=False),
    "a neighbour grows more": Model(live=lambda s: s.served / 3, others=lambda s: s.progress * 2 / 3),
}


@pytest.mark.parametrize(("model", "cause", "is_blamed"), NAMED.values(), ids=NAMED)
def test_the_cause_is_named_before_the_pool_runs_out_and_no_other_ever_is(model, cause, is_blamed):
    for seed in SEEDS:
        found = explanations(model, seed)
        assert {each.cause for each in found} - {"unknown"} == {cause}, seed
        assert {each.endpoint for each in found} - {None} == ({"/predict"} if is_blamed else set()), seed


@pytest.mark.parametrize("model", UNKNOWN.values(), ids=UNKNOWN)
def test_what_could_have_several_causes_is_unknown(model):
    for seed in SEEDS:
        assert {each.cause for each in explanations(model, seed)} == {"unknown"}, seed


@pytest.mark.parametrize("name", ["fragmentation", "leak"])
def test_a_daemon_that_starts_between_two_readings_of_the_heap_still_names_the_cause(name):
    analysis = GrowthAnalysis()
    first, *rest = snapshots(NAMED[name][0], 0)
    for snapshot in (replace(first, facts=(replace(first.facts[0], heap=None),)), *rest):
        growth = analysis.update(snapshot, FitView(), lambda *_: [])
    assert growth[CGROUP].cause == name


def test_steady_growth_is_not_yet_a_leak_while_a_bound_could_come_but_has_its_endpoint_and_remedies():
    found = explanations(Model(live=half), seed=0)[-1]
    assert (found.cause, found.endpoint) == ("unknown", "/predict")
    assert "a leak, or a cache that has not begun to level off" in found.summary
    assert "--max-requests" in found.remedies[-1]


@pytest.mark.parametrize("workers", [1, 4])
def test_a_worker_that_is_recycled_as_advised_takes_half_its_room(workers):
    last = list(snapshots(Model(live=leak), 0, workers))[-1].facts[0]
    per_request = (last.anonymous - BASE) / sum(each.requests for each in last.endpoints)
    remedy = explanations(Model(live=leak), 0, workers)[-1].remedies[-1]
    requests, jitter = map(
        int, re.search(r"--max-requests (\d+) --max-requests-jitter (\d+)", remedy).groups()
    )
    assert 0.35 < (requests + jitter) * per_request / (ROOM / workers) < 0.62


def test_a_model_that_is_loaded_at_an_endpoints_first_request():
    analysis, used = GrowthAnalysis(), []
    for step, snapshot in enumerate(snapshots(Model(live=lambda s: 0.7 * (s.progress >= 0.5)), 0)):
        fact = snapshot.facts[0]
        if (since := step - STEPS // 2) >= 0:
            fact = replace(
                fact, endpoints=(*fact.endpoints, EndpointMemory("/rerank", 1 + 3 * since, 0, 1, 0))
            )
        used.append((snapshot.time, snapshot.pools[CGROUP].used))
        growth = analysis.update(replace(snapshot, facts=(fact,)), FitView(), lambda *_: used)
    assert (growth[CGROUP].cause, growth[CGROUP].endpoint) == ("load", "/rerank")


@pytest.mark.parametrize(
    ("state", "low_bytes", "causes"), [("loading", GIB, ["load"]), ("loading", 0, []), ("settled", GIB, [])]
)
def test_a_load_is_named_from_outside_while_it_surely_needs_more(state, low_bytes, causes):
    demand = Demand("gpu", "0", low_bytes, 2 * GIB, low_bytes, GIB, "tight", "")
    fit = FitView((LoadView("vllm", "vllm", "m", state, 8 * GIB, (demand,), None),))
    assert [each.cause for each in GrowthAnalysis().update(Snapshot(0), fit, None).values()] == causes


def last_alert(all_snapshots):
    analysis = Analysis(Config())
    findings = [finding for each in all_snapshots for finding in analysis.assess(each).findings]
    return [finding for finding in findings if not finding.eased][-1]


@pytest.mark.parametrize(
    ("name", "said", "remedy"),
    [
        ("leak", "The cause is a leak, in requests to /predict. web-0 gained", "the handler of /predict"),
        ("fragmentation", "still held by glibc's malloc", "malloc_trim"),
        ("segments fragment", "mostly in fragments", "expandable_segments"),
    ],
)
def test_an_alert_has_the_cause_the_evidence_and_the_fix(name, said, remedy):
    alert = last_alert(snapshots(NAMED[name][0], 0))
    assert said in alert.description
    assert remedy in alert.remedies[0]
    assert not any("may be leaking" in each for each in alert.remedies)


def test_a_cache_that_filled_earlier_is_not_blamed_for_what_a_neighbour_takes_now():
    model = Model(
        live=lambda s: 0.75 * (1 - math.exp(-12 * s.progress)),
        others=lambda s: max(0, s.progress - 0.7) * 0.8,
        seconds=40 * STEPS,
    )
    for seed in SEEDS:
        found = explanations(model, seed)
        assert "cache" in {each.cause for each in found}, seed
        assert (found[-1].cause, found[-1].remedies) == ("unknown", ()), seed
        assert "has since been level" in found[-1].evidence


def seem_to_load(monkeypatch):
    demand = Demand("cgroup", CGROUP.name, MIB, 2 * MIB, MIB, GIB, "fits", "")
    fit = FitView((LoadView("gunicorn", "gunicorn", "m", "loading", GIB, (demand,), None),))
    monkeypatch.setattr(FitAnalysis, "update", lambda *_: (fit, [], frozenset({CGROUP})))


def test_workers_that_leak_from_the_start_are_not_excused_as_a_load(monkeypatch):
    seem_to_load(monkeypatch)
    analysis = Analysis(Config())
    findings = [f for each in snapshots(Model(live=leak), 0, 2) for f in analysis.assess(each).findings]
    pages = [finding for finding in findings if finding.alert.name == "HeadroomRunningOut"]
    assert "The cause is a leak" in pages[-1].description


def test_growth_by_the_clock_is_still_put_down_to_a_load(monkeypatch):
    seem_to_load(monkeypatch)
    analysis = Analysis(Config())
    for snapshot in snapshots(Model(live=lambda s: 0.9 * s.progress), 0, 2):
        found = analysis.assess(snapshot)
        assert (found.growth[CGROUP].cause, list(found.findings)) == ("load", [])


def report_of_a_kill(before):
    config = Config()
    analysis, failures = Analysis(config), FailureAnalysis(config.failures.readiness)
    before = [replace(each, facts=(*each.facts, OomKills(CGROUP, 0))) for each in before]
    empty = {CGROUP: Pool(CGROUP, BASE + ROOM, 0, BASE + ROOM)}
    after = [Snapshot(before[-1].time + 3 * n, empty, facts=(OomKills(CGROUP, 1),)) for n in (1, 2, 3)]
    for snapshot in before + after:
        view, _ = failures.update(snapshot, growth=analysis.assess(snapshot).recent_growth)
    [report] = view.reports
    return report


def test_the_report_of_a_kill_says_why_the_worker_had_grown():
    report = report_of_a_kill(snapshots(Model(live=leak), 0))
    assert report.summary.endswith("The cause is a leak, in requests to /predict.")
    assert "for each request" in report.evidence[-1]
    assert "--max-requests" in report.remedies[1]


def test_a_kill_is_not_put_down_to_growth_that_left_most_of_the_room():
    report = report_of_a_kill(snapshots(Model(free=lambda state: state.served / 4), 0))
    assert "fragmentation" in report.evidence[-1]
    assert "fragmentation" not in report.summary
    assert not any("malloc_trim" in remedy for remedy in report.remedies)


def test_without_the_middleware_no_cause_is_claimed():
    alert = last_alert(replace(each, facts=()) for each in snapshots(Model(live=leak), 0))
    assert "cause" not in alert.description
    assert "middleware" in alert.remedies[0]


def test_a_level_worker_is_never_diagnosed(monkeypatch):
    monkeypatch.setattr(processes, "find_episode", None)
    assert explanations(Model(), 0) == []


def test_a_month_takes_a_bounded_number_of_points_and_days_of_it_are_kept():
    kept = series.MemorySeries()
    for time in range(0, 30 * DAY, 300):
        kept.add(series.Point(time, MIB, None))
    times = [point.time for point in kept.points()]
    assert times == sorted(set(times))
    assert len(times) <= len(series.TIER_SECONDS) * series.POINTS_PER_TIER
    assert times[-1] - times[0] > 4 * DAY


def test_a_leak_is_found_after_more_workers_have_been_replaced_than_are_followed():
    analysis, used = GrowthAnalysis(), []
    first, *rest = snapshots(Model(live=leak), 0)
    for number in range(2 * processes.MAX_SERIES):
        ended = replace(first.facts[0], process=(2, number, 1))
        analysis.update(replace(first, facts=(ended,)), FitView(), lambda *_: used)
    for snapshot in rest:
        growth = analysis.update(snapshot, FitView(), lambda *_: used)
    assert growth[CGROUP].cause == "leak"
    assert len(analysis._processes._followed) <= processes.MAX_SERIES


@pytest.mark.parametrize("seed", SEEDS)
def test_reports_that_make_no_sense_raise_nothing(seed):
    draw, analysis = random.Random(seed), GrowthAnalysis()

    def amount():
        return draw.choice((0, 1, GIB, 2**62 - 1, draw.randrange(2**40)))

    for step, snapshot in enumerate(snapshots(Model(), seed)):
        fact = replace(
            snapshot.facts[0],
            anonymous=amount() if seed % 2 else step * GIB,
            in_flight=amount(),
            heap=draw.choice((None, GlibcHeap(amount(), amount(), 0))),
            endpoints=tuple(EndpointMemory(name, 4 * amount(), 0, 0, 0) for name in draw.sample("abc", 2)),
        )
        growth = analysis.update(replace(snapshot, facts=(fact,)), FitView(), lambda *_: [])
        assert not {each.cause for each in growth.values()} & {"leak", "fragmentation", "cache", "traffic"}
