"""From a curve and the room that is left, to a safe size and its warnings."""

from dataclasses import replace

import pytest

from headroom.analysis.requests import RequestAnalysis
from headroom.config.requests import RequestsConfig
from headroom.core.facts.request_peaks import PeakSample, RequestPeaks
from headroom.core.facts.requests import ConfiguredLimit
from headroom.core.facts.worker_memory import EndpointMemory, TorchDevice, WorkerMemory
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, KIB
from headroom.core.workers import Worker
from headroom.traffic.totals import TrafficTotals

CGROUP, GPU = PoolId("cgroup", "/pod"), PoolId("gpu", "0")
POOLS = {HOST_MEMORY: Pool(HOST_MEMORY, 64 * GIB, GIB, 63 * GIB), CGROUP: Pool(CGROUP, 3 * GIB, GIB, 2 * GIB)}
WORKER = Worker("uvicorn-80", "uvicorn", 7, GIB, pids=(7,), cgroup=CGROUP)
PROCESS = WorkerMemory(
    "uvicorn-80", 7, (0, 7, 0), GIB, GIB, 4 * GIB,
    endpoints=(EndpointMemory("/embed", 10, 0, 1, 0),),
    rest={"anonymous": GIB, "address_space": 4 * GIB, "cuda:0": GIB},
)  # fmt: skip
DEVICE = TorchDevice(0, GPU, GIB, 3 * GIB, GIB, GIB, 0, 0, 0)
PER_GIB = 0.97 * GIB / (4 * KIB)  # Each byte of a request takes 4 KiB.


def assess(*facts, process=PROCESS, resource="anonymous", sent=((200, 100_000),), **snapshot):
    samples = tuple(PeakSample(n, GIB, GIB + 4 * KIB * n) for n in range(10_000, 100_001, 10_000))
    totals = TrafficTotals(5, 60)
    totals.add([("POST", "/embed", status, size, True) for status, size in sent], "datagrams", 0)
    facts = (*facts, process, RequestPeaks("/embed", resource, samples), *totals.summary(0))
    view, findings = RequestAnalysis(RequestsConfig()).update(
        Snapshot(0.0, **{"pools": POOLS, "workers": (WORKER,), "facts": facts} | snapshot)
    )
    return view.endpoints[-1].safe_size, {finding.alert.name: finding for finding in findings}


IN_A_REQUEST = {
    "workers": (replace(WORKER, rss=2 * GIB),),
    "pools": POOLS | {CGROUP: Pool(CGROUP, 3 * GIB, 2 * GIB, GIB)},
}
ON_A_GPU = {"resource": "cuda:0", "process": replace(PROCESS, devices=(DEVICE,))}
BOUNDS = {
    "a cgroup": ({}, 2, "cgroup /pod"),
    "the same while a request holds half of the room": (IN_A_REQUEST, 2, "cgroup /pod"),
    "address space": ({"process": replace(PROCESS, address_space_limit=5 * GIB)}, 1, "RLIMIT_AS"),
    "a GPU, with its cache": (ON_A_GPU | {"pools": {GPU: Pool(GPU, 8 * GIB, 4 * GIB, 4 * GIB)}}, 5, "gpu 0"),
}


@pytest.mark.parametrize(("conditions", "room_gib", "bound"), BOUNDS.values(), ids=BOUNDS)
def test_the_tightest_limit_decides(conditions, room_gib, bound):
    safe, _ = assess(**conditions)
    assert safe.bytes == pytest.approx(room_gib * PER_GIB, rel=0.01)
    assert bound in safe.bound


UNKNOWN = {
    "its cgroup cannot be read": {"pools": {HOST_MEMORY: POOLS[HOST_MEMORY]}},
    "its GPU cannot be read": ON_A_GPU,
    "the process cannot be seen": {"workers": ()},
    "no running process serves it": {"process": replace(PROCESS, endpoints=())},
    "it is far beyond what was seen": {"workers": (replace(WORKER, cgroup=None),)},
}


@pytest.mark.parametrize("conditions", UNKNOWN.values(), ids=UNKNOWN)
def test_unknown_is_absent(conditions):
    assert assess(**conditions) == (None, {})


def limit(size):
    return ConfiguredLimit(size, "Acme's --max-body", "Start Acme with --max-body {size}.")


def test_names_the_middlewares_setting_or_the_servers_own():
    bare, acme = (assess(*facts)[1]["HeadroomRequestLimitTooHigh"] for facts in ([], [limit(2_000_000)]))
    assert "no size limit is known" in bare.description
    assert "max_request_bytes=400000," in bare.remedies[0]
    assert acme.remedies[0] == "Start Acme with --max-body 400000."
    assert assess(limit(400_000))[1] == {}


def test_traffic_near_the_safe_size_warns_unless_a_limit_protects_it():
    assert "HeadroomRequestsNearSafeSize" not in assess(sent=[(200, 340_000)])[1]
    assert (
        "would then get 413" in assess(sent=[(200, 450_000)])[1]["HeadroomRequestsNearSafeSize"].remedies[0]
    )
    assert list(assess(limit(400_000), sent=[(200, 390_000)])[1]) == ["HeadroomRequestsNearLimit"]


def test_a_rejection_never_brings_advice_to_raise_the_limit_past_the_safe_size():
    _, findings = assess(limit(400_000), sent=[(200, 1000), (413, 900_000)])
    assert "Do not raise the limit past 400000 bytes" in findings["HeadroomRequestsRejected"].remedies[0]
