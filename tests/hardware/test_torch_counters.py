"""What a real PyTorch process reports of a real GPU, beside PyTorch's own figures. The GPU must be idle."""

import importlib.util
import os
import shutil

import pytest

from headroom.core.units import GIB, MIB
from rigs.daemon import RunningDaemon
from rigs.reporting_worker import ReportingWorker
from rigs.servers import free_datagram_port

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA GPU"),
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="no PyTorch"),
    pytest.mark.skipif("MAY_FILL_THE_GPU" not in os.environ, reason="only scripts/test-hardware fills a GPU"),
]

TENSOR = "def tensor(size): return torch.empty(int(size), dtype=torch.uint8, device='cuda')"
RETRIED = "HeadroomGpuAllocationsRetried"


@pytest.fixture
def watched(tmp_path):
    address = f"127.0.0.1:{free_datagram_port()}"
    daemon = RunningDaemon(tmp_path, "--interval", 0.2, config={"requests": {"listen": address}})
    try:
        daemon.wait_until_listening()
        with ReportingWorker(address) as worker:
            worker.run(f"import time, torch; report_memory()\n{TENSOR}")
            daemon.wait_for(lambda: daemon.metric("headroom_worker_anonymous_bytes"), "a report")
            yield daemon, worker
    finally:
        daemon.stop()


def test_the_counters_are_pytorchs_own_and_are_left_alone(watched):
    daemon, worker = watched
    assert worker.run("time.sleep(2); result = torch.cuda.is_initialized()") is False

    worker.run("held = tensor(2**30)")
    daemon.wait_for(lambda: daemon.metric("headroom_torch_allocated_bytes") == GIB, "the tensor")
    worker.run("tensor(2**31)")
    daemon.wait_for(
        lambda: daemon.metric("headroom_torch_recent_peak_allocated_bytes") == 3 * GIB, "the peak"
    )
    assert daemon.metric("headroom_torch_reserved_bytes") == worker.run(
        "result = torch.cuda.memory_reserved()"
    )
    assert worker.run("result = torch.cuda.max_memory_allocated()") == 3 * GIB

    [sample] = daemon.samples("headroom_torch_reserved_bytes")
    assert daemon.metric("headroom_used_bytes", kind="gpu", pool=sample.labels["gpu"]) >= sample.value - MIB


def test_a_graph_is_captured_while_the_counters_are_read(watched):
    daemon, worker = watched
    worker.run("ones = torch.ones(8, device='cuda'); ones * 2")
    daemon.wait_for(lambda: daemon.metric("headroom_torch_allocated_bytes"), "the tensor")
    total = worker.run(
        "graph = torch.cuda.CUDAGraph()\n"
        "with torch.cuda.graph(graph): twos = ones * 2; time.sleep(2)\n"
        "graph.replay(); result = twos.sum().item()"
    )
    assert total == 16


def test_a_retry_warns_before_any_allocation_fails(watched):
    daemon, worker = watched
    worker.run("free = torch.cuda.mem_get_info()[0]; tensor(0.6 * free)")
    daemon.wait_for(lambda: daemon.metric("headroom_torch_reserved_bytes"), "the cache")
    assert not daemon.alerts(alert=RETRIED)

    worker.run("tensor(0.7 * free)")  # It fits only once the cached block is given back.
    daemon.wait_for(lambda: daemon.alerts(alert=RETRIED), "the warning")
    assert daemon.metric("headroom_torch_ooms_total") == 0

    worker.run("try: tensor(2 * free)\nexcept torch.cuda.OutOfMemoryError: pass")
    daemon.wait_for(lambda: daemon.metric("headroom_torch_ooms_total") == 1, "the error")
