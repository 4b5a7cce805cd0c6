"""What faults, unified memory and a GPU's vendor change in pools, reports, advice and the fit check."""

import pytest

from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.fit.machine import machine_of
from headroom.analysis.remedies.logged_errors import remedies
from headroom.config.failures import Readiness
from headroom.core.facts.accelerators import GpuFault, UnifiedMemory
from headroom.core.facts.logs import LoggedErrors
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB
from headroom.errorlogs.scan import Scanner
from headroom.servers.registry import SERVER_SIGNATURES
from headroom.sources.memory.host import HostSource
from rigs.nvml import write_grace_hopper

BARE = "RuntimeError: CUDA error: out of memory"
VAGUE = "Error: failed to allocate memory"
WITH_FIGURES = (
    "torch.OutOfMemoryError: {} out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
    "80.00 GiB of which 1.00 GiB is free. Of the allocated memory 10.00 GiB is allocated by PyTorch, and "
    "5.00 MiB is reserved by PyTorch but unallocated."
)
NOW = 1000


def pool(name, free, kind="gpu", **info):
    return Pool(PoolId(kind, name), 80 * GIB, (80 - free) * GIB, free * GIB, info=info)


def snapshot(*pools, facts=()):
    return Snapshot(NOW, {pool.id: pool for pool in pools}, facts=tuple(facts))


def fault(age, is_fatal=True, is_lost=False):
    return GpuFault(0, (PoolId("gpu", "0"),), NOW - age, "Xid 79", is_fatal, "Reset it.", is_lost)


def read_error(line):
    scanner = Scanner(SERVER_SIGNATURES, patient=True)
    [evidence] = scanner.feed(f"{line}\n".encode()) + scanner.flush()
    return evidence


def report(line, pools, *facts):
    evidence = read_error(line)
    errors = LoggedErrors("server.log", evidence.cause, 1, (evidence,))
    view, findings = FailureAnalysis(Readiness()).update(snapshot(*pools, facts=[errors, *facts]))
    [failure] = view.reports
    assert bool(findings) == bool(sum(view.totals.values())) == (failure.certainty != "possible")
    return failure


# The line, the GPUs that can be read and the fault; then whether it is an OOM, and cites the fault.
FAULTS = {
    "a preallocated GPU breaks": (BARE, [pool("0", 4)], fault(1), False, True),
    "the only GPU was lost long ago": (BARE, [], fault(900, is_lost=True), False, True),
    "the line names no device": (VAGUE, [], fault(1, is_lost=True), False, True),
    "another GPU was lost long ago": (BARE, [pool("1", 40)], fault(900, is_lost=True), True, False),
    "another GPU is really full": (BARE, [pool("0", 40), pool("1", 0)], fault(1), True, True),
    "the line has figures": (WITH_FIGURES.format("CUDA"), [pool("0", 1)], fault(1), True, True),
    "the program's own fault": (BARE, [pool("0", 4)], fault(1, is_fatal=False), True, True),
    "an old Xid": (BARE, [pool("0", 4)], fault(300), True, False),
}


@pytest.mark.parametrize(("line", "pools", "fault", "is_oom", "is_cited"), FAULTS.values(), ids=FAULTS)
def test_a_broken_gpu_is_not_an_oom_and_hides_none(line, pools, fault, is_oom, is_cited):
    failure = report(line, pools, fault)

    assert (failure.certainty != "possible") == is_oom
    assert (failure.remedies == ("Reset it.",)) != is_oom
    assert ("GPU 0 had a fault: Xid 79." in failure.evidence) == is_cited


def test_an_integrated_gpu_runs_out_of_the_hosts_memory():
    assert report(BARE, [pool("memory", 1, "host")], UnifiedMemory(0)).pool == HOST_MEMORY


@pytest.mark.parametrize(
    ("platform", "tool"), [("CUDA", "nvidia-smi"), ("HIP", "amd-smi"), ("XPU", "xpu-smi")]
)
def test_advice_names_the_vendors_own_tool(platform, tool):
    advice = " ".join(remedies(read_error(WITH_FIGURES.format(platform))))

    assert tool in advice
    assert advice.count("-smi") == 1


@pytest.mark.parametrize(("pci_device", "expected"), [("0x2342", (480, 400)), ("0x2330", (576, 406))])
def test_only_a_gpus_numa_node_is_left_out_of_the_host(tmp_path, pci_device, expected):
    """Beside an ordinary H100, a node without CPUs is the host's own memory, as with CXL."""
    write_grace_hopper(tmp_path, total=96 * GIB, free=GIB, page_cache=5 * GIB, pci_device=pci_device)
    (tmp_path / "meminfo").write_text(f"MemTotal: {576 << 20} kB\nMemAvailable: {406 << 20} kB\n")

    [host] = HostSource(tmp_path, tmp_path).read(Snapshot(0)).pools

    assert (host.capacity / GIB, host.available / GIB) == expected


APU = pool("amd0", 70, vendor="amd", integrated="true")
MACHINES = {
    "NVIDIA's before AMD's": ([APU, pool("0", 9), pool("1", 80)], ["0", "1"]),
    "discrete before integrated": ([APU, pool("amd1", 20, vendor="amd")], ["amd1"]),
    "an APU alone": ([APU], ["amd0"]),
    "AMD's, alike": ([pool(f"amd{n}", 80, vendor="amd") for n in (0, 1)], ["amd0", "amd1"]),
    "AMD's, of which one is taken": ([pool("amd0", 2, vendor="amd"), pool("amd1", 80, vendor="amd")], []),
}


@pytest.mark.parametrize(("pools", "expected"), MACHINES.values(), ids=MACHINES)
def test_a_model_is_judged_against_gpus_that_it_could_be_given(pools, expected):
    machine = machine_of(snapshot(*pools), None, None, neuron=False)

    assert [room.pool.name for room in machine.devices] == expected
    assert machine.devices_unknown == (not expected)


def test_unified_memory_is_not_judged_against_a_cgroup():
    limit = pool("/pod", 4, "cgroup")
    seen = snapshot(pool("memory", 70, "host"), limit, facts=[UnifiedMemory(0)])

    assert [room.pool for room in machine_of(seen, limit.id, None, neuron=False).memory] == [HOST_MEMORY]
