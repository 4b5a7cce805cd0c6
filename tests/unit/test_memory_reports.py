import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom import middleware
from headroom.analysis.allocation_retries import retried_allocations
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MINUTE
from headroom.core.workers import Worker
from headroom.metrics.worker_memory import families
from headroom.sources.requests.worker_memory import WorkerMemorySource
from headroom.traffic.endpoints import endpoint_of
from headroom.traffic.intake import IntakeInput, RequestIntake
from headroom.traffic.memory_reports import MAX_PROCESSES, MemoryReports, parse_memory_report
from headroom.traffic.totals import TrafficTotals

GPUS = {
    pool.id: pool
    for pool in (
        Pool(PoolId("gpu", f"{n}"), 8 * GIB, 7 * GIB, GIB, info={"uuid": f"GPU-ab-{n}"}) for n in (0, 1)
    )
}
THIS_WORKER = Worker("uvicorn-80", "uvicorn", os.getpid(), GIB, pids=(os.getpid(),))


def device(**fields):
    sizes = {"allocated": GIB, "reserved": 2 * GIB, "inactive_split": 0, "recent_peak": GIB}
    return {"index": 0, "uuid": "ab-1", "retries": 0, "ooms": 0} | sizes | fields


def datagram(**fields):
    """A report from this process, unless the fields say otherwise."""
    report = middleware._identity() | {"anonymous": 5, "recent_peak_resident": 8, "address_space": 9} | fields
    return (middleware.REPORT_PREFIX + json.dumps(report)[1:]).encode()


def read(*datagrams, **snapshot):
    source = WorkerMemorySource(Path("/proc"))
    assert all(source.receive(each, endpoint_of) for each in datagrams)
    return source.read(Snapshot(0.0, **snapshot))


def test_the_line_parser_skips_a_report_as_the_released_daemon_does():
    counts = IntakeInput("datagrams")
    RequestIntake(TrafficTotals(5, 60)).pour(counts, [datagram().decode()] * 300)
    assert (counts.counted, counts.unreadable, counts.problem) == (0, 0, None)


def test_a_report_is_tied_to_its_worker_or_makes_one():
    known, unknown = read(datagram(), workers=(THIS_WORKER,)), read(datagram())
    assert ([fact.worker for fact in known.facts], known.workers) == (["uvicorn-80"], [])
    assert [(worker.name, worker.pid) for worker in unknown.workers] == [("python-0", os.getpid())]


@pytest.mark.parametrize("difference", [{"pid_namespace": 1}, {"start_ticks": 2**50}])
def test_the_same_pid_elsewhere_is_another_process(difference):
    reading = read(datagram(**difference), workers=(THIS_WORKER,))
    assert [(fact.worker, fact.pid) for fact in reading.facts] == [("unseen-0", None)]
    assert "share its PID namespace" in reading.notes[0]


@pytest.mark.parametrize(("uuid", "held", "pool"), [("ab-1", "0", "1"), ("", "0", "0"), ("", "", None)])
def test_a_device_is_found_by_its_uuid_or_by_what_the_worker_holds(uuid, held, pool):
    shares = {PoolId("gpu", held): {"uvicorn-80": GIB}}
    [fact] = read(
        datagram(devices=[device(uuid=uuid)]), workers=(THIS_WORKER,), pools=GPUS, shares=shares
    ).facts
    assert fact.devices[0].pool == (pool and PoolId("gpu", pool))


def test_only_retries_seen_to_happen_are_recent_and_not_for_ever():
    reports = MemoryReports()

    def recent(retries, now):
        report = parse_memory_report(datagram(devices=[device(retries=retries)]))
        reports.add(report, endpoint_of, now)
        return reports.processes[report.key].device(report.devices[0], None, now).recent_retries

    assert [recent(40, 0), recent(42, 1), recent(1, 2), recent(1, 5 * MINUTE), recent(1, 6 * MINUTE)] == [
        0,
        2,
        3,
        3,
        0,
    ]


def test_the_warning_names_the_gpu_and_blames_fragments_only_if_there_are_some():
    facts = read(datagram(), datagram(devices=[device(retries=1)]), workers=(THIS_WORKER,), pools=GPUS).facts
    shares = {PoolId("gpu", "1"): {"uvicorn-80": 2 * GIB, "trainer-0": 5 * GIB}}
    [finding] = retried_allocations(Snapshot(0.0, GPUS, shares=shares, facts=tuple(facts)))
    assert "gpu 1 refused an allocation by uvicorn-80 once" in finding.description
    assert [remedy.split()[:2] for remedy in finding.remedies] == [["Lower", "the"], ["Move", "trainer-0,"]]


def test_a_workers_helpers_make_one_series():
    facts = read(datagram(), workers=(THIS_WORKER,)).facts * 2
    [family] = [f for f in families(Snapshot(0.0, facts=tuple(facts))) if "anonymous" in f.name]
    assert [(sample.labels, sample.value) for sample in family.samples] == [({"worker": "uvicorn-80"}, 10)]


def test_processes_and_endpoints_are_bounded():
    reports = MemoryReports()
    for pid in range(1, 300):
        paths = [[f"/{pid}/{n}", 1, 1, 0, 0] for n in range(50)]
        reports.add(parse_memory_report(datagram(pid=1, paths=paths)), str, 0)
        reports.add(parse_memory_report(datagram(pid=pid)), str, 0)
    endpoints = next(iter(reports.processes.values())).endpoints(0)
    assert (len(reports.processes), len(endpoints)) == (MAX_PROCESSES, 65)
    assert sum(each.requests for each in endpoints) == 299 * 50


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=5)
)


@settings(max_examples=40)
@given(st.sampled_from(["pid", "anonymous", "heap", "devices", "paths", "peaks", "rest", "later"]), JSON)
def test_any_value_is_read_or_refused(key, value):
    source = WorkerMemorySource(Path("/proc"))
    was_read = source.receive(datagram(start_ticks=0, **{key: value}), endpoint_of)
    assert len(source.read(Snapshot(0.0)).facts) == was_read


def test_only_a_quick_heap_is_walked_with_each_sample():
    clock = iter([0, 0.0003, 0, 0.008, 0, 0.02])
    reader = middleware._HeapReader(lambda: next(clock))
    assert [reader.free_if_quick(now) is not None for now in range(4)] == [True, True, True, False]
    assert reader.read(30) is None


def test_a_slow_heap_walk_is_repeated_seldom_and_then_never():
    clock = iter([0, 0.03, 0, 0.2])
    reader = middleware._HeapReader(lambda: next(clock))
    assert [reader.read(now) is not None for now in (0, 59, 61, 1e9)] == [True, False, True, False]
