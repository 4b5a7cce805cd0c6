"""Descriptors and tasks in the analysis: what pages, what is reported, and what is stored."""

import random

import pytest

from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.pools import PoolAnalysis
from headroom.analysis.remedies.counts import count_remedies
from headroom.config.failures import Readiness
from headroom.config.thresholds import Thresholds
from headroom.core.facts.counts import TaskUse
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.counts.limits import OPEN_FILES, PROCESSES, parse_rlimit
from headroom.sources.procfs import KernelFormatError

LIMIT = 1024
DESCRIPTORS, TASKS = PoolId("descriptors", "api", "descriptors"), PoolId("tasks", "/api.service", "tasks")


def snapshot(time, used, *facts, pool=DESCRIPTORS):
    return Snapshot(time, {pool: Pool(pool, LIMIT, int(used), LIMIT - int(used))}, facts=facts)


def first_findings(usage, seconds, step=1, pool=DESCRIPTORS):
    """Each alert's first finding, with what was in use."""
    analysis, first = PoolAnalysis(Thresholds()), {}
    for time in range(0, seconds, step):
        sample = snapshot(time, min(LIMIT, usage(time)), pool=pool)
        analysis.update(sample)
        for finding in analysis.findings(sample):
            first.setdefault(finding.alert.name, (finding, sample.pools[pool].used))
    return first


WARM_UPS = {
    "a steady ramp": lambda t, top, length: top * min(1, t / length),
    "levelling off": lambda t, top, length: top * (1 - 0.5 ** (4 * t / length)),
    "in four steps": lambda t, top, length: top * min(4, 4 * t // length) / 4,
}


@pytest.mark.parametrize("pool", [DESCRIPTORS, TASKS], ids=str)
@pytest.mark.parametrize("shape", WARM_UPS.values(), ids=WARM_UPS)
def test_a_pool_of_connections_or_threads_that_warms_up_does_not_page(shape, pool):
    rng = random.Random(1)
    for top, length in ((860, 20), (860, 300), (500, 100)):
        found = first_findings(lambda t: 30 + shape(t, top, length) + rng.randrange(8), 500, pool=pool)  # noqa: B023
        assert found == {}


@pytest.mark.parametrize("pool", [DESCRIPTORS, TASKS], ids=str)
def test_a_slow_leak_under_busy_traffic_warns_and_then_pages_in_time(pool):
    rng = random.Random(2)
    found = first_findings(lambda t: 100 + t / 20 + rng.randrange(40), 18_000, step=5, pool=pool)
    assert list(found)[:2] == ["HeadroomFillingUp", "HeadroomRunningOut"]
    finding, used = found["HeadroomRunningOut"]
    assert f"{LIMIT - used} of 1,024 {pool.unit} available" in finding.description
    assert used < 0.95 * LIMIT
    assert finding.description.startswith(f"{pool.kind} {pool.name} runs out in about")
    assert f"of 1,024 {pool.unit} available" in finding.description
    assert finding.case_labels == {"kind": pool.kind, "pool": pool.name}


def test_their_history_is_stored():
    before, after = PoolAnalysis(Thresholds()), PoolAnalysis(Thresholds())
    for time in range(5):
        before.update(snapshot(time, 10 * time, pool=TASKS))
    after.restore(before.dump())
    assert after.history(TASKS) == [(time, 10 * time) for time in range(5)]


def reports(refusals):
    analysis = FailureAnalysis(Readiness())
    for time, count in enumerate(refusals):
        view, _ = analysis.update(
            snapshot(time, LIMIT, TaskUse(TASKS, "pids.max", refusals=count), pool=TASKS)
        )
    return view.reports


def test_a_full_cgroup_fails_only_when_a_fork_is_refused_and_retries_are_one_report():
    assert reports([7] * 30) == ()
    [report] = reports(range(7, 37))
    assert (report.cause, report.certainty, report.pool) == ("tasks", "certain", TASKS)


@pytest.mark.parametrize(
    ("limit", "cgroup", "setting"),
    [
        ("RLIMIT_NPROC", "", "ulimit -u"),
        ("pids.max", "/system.slice/api.service", "systemctl set-property api.service"),
        ("pids.max", "/user.slice/user@1000.service/app.slice/api.service", "systemctl --user set-property"),
        ("pids.max", f"/system.slice/docker-{'a' * 64}.scope", "docker update --pids-limit"),
        ("pids.max", f"/kubepods.slice/kubepods-pod{'1_' * 18}.slice", "podPidsLimit"),
        ("pids.max", "/a;reboot.service", "the cgroup's pids.max"),
    ],
)
def test_the_remedy_names_what_set_the_limit(limit, cgroup, setting):
    sample = snapshot(0, 1000, TaskUse(TASKS, limit, cgroup=cgroup), pool=TASKS)
    assert setting in count_remedies(sample.pools[TASKS], sample)[-1]


def test_a_damaged_limits_file_gives_figures_or_a_clear_error():
    text = b"Limit\nMax processes unlimited unlimited processes\nMax open files  1024  4096 files\n"
    assert (parse_rlimit(text, PROCESSES), parse_rlimit(text, OPEN_FILES)) == ((None, None), (1024, 4096))
    rng, refused = random.Random(3), 0
    for _ in range(500):
        at = rng.randrange(len(text))
        try:
            assert all(
                n is None or n >= 0
                for n in parse_rlimit(text[:at] + rng.randbytes(1) + text[at + 1 :], OPEN_FILES)
            )
        except KernelFormatError:
            refused += 1
    assert refused
