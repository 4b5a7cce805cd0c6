"""Real processes that report their own memory to the real daemon."""

import json
import re
import socket

import pytest
from playwright.sync_api import expect

from headroom.core.units import GIB, MIB
from rigs import installed_servers
from rigs.browser import chromium
from rigs.daemon import headroom
from rigs.reporting_worker import ReportingWorker
from rigs.servers import free_datagram_port

pytestmark = pytest.mark.extended

# Below `torch.cuda`, whose own Python runs. The keys are those of `THCPModule_memoryStats`.
STAND_IN_ALLOCATOR = """
import torch, types
counters = dict(allocated=2**30, reserved=3 * 2**30, retries=0)

def memory_stats(device):
    def stat(size):
        size = size if device == 1 else 0
        return {"all": {"current": size, "peak": size, "allocated": size, "freed": 0}}
    return {
        "num_alloc_retries": counters["retries"], "num_ooms": 0, "inactive_split_bytes": stat(2**30),
        "allocated_bytes": stat(counters["allocated"]), "reserved_bytes": stat(counters["reserved"]),
    }

torch._C._cuda_memoryStats = memory_stats
torch._C._cuda_getDeviceCount = lambda: 2
torch._C._cuda_getAllocatorBackend = lambda: "native"
torch._C._cuda_isInBadFork = lambda: False
torch.cuda._is_compiled = lambda: True
torch.cuda._get_device_properties = lambda device: types.SimpleNamespace(uuid="0123-4567")
"""


@pytest.fixture
def address():
    return f"127.0.0.1:{free_datagram_port()}"


@pytest.fixture
def daemon(serve, address):
    return serve("--interval", 0.2, config={"requests": {"listen": address}})


def wait_for_metric(daemon, name, at_least=1, **labels):
    daemon.wait_for(lambda: (daemon.metric(f"headroom_{name}", **labels) or 0) >= at_least, name)
    return daemon.metric(f"headroom_{name}", **labels)


def test_a_peak_between_samples_and_memory_that_glibc_holds(daemon, address):
    with ReportingWorker(address) as worker:
        worker.run("report_memory(); b'x' * 300 * 2**20")
        assert wait_for_metric(daemon, "worker_recent_peak_resident_bytes", worker="python-0") > 300 * MIB
        assert daemon.metric("headroom_worker_anonymous_bytes") < 50 * MIB
        assert [each["pid"] for each in daemon.status()["workers"]] == [worker.process.pid]

        worker.run("blocks = [b'x' * n for n in [20_000] * 10_000]; del blocks[::2]")
        free = wait_for_metric(daemon, "worker_heap_free_bytes", 50 * MIB)
        assert free == pytest.approx(100e6, rel=0.1)
        assert worker.run("result = 'torch' in sys.modules") is False
    daemon.wait_for(lambda: not daemon.samples("headroom_worker_anonymous_bytes"), "the worker to go")


def test_what_each_endpoint_takes_and_keeps(daemon, address):
    with ReportingWorker(address) as worker:
        worker.run(
            "import time; leaked = []\n"
            "def spike(): held = b'x' * 100 * 2**20; time.sleep(0.2)\n"
            "for _ in range(3): serve('/embed', spike)\n"
            "for _ in range(200): serve('/predict', lambda: leaked.append(b'x' * (200_000 + _)))"
        )
        assert wait_for_metric(daemon, "worker_requests_total", 203) == 203

        def of(name, endpoint):
            return daemon.metric(f"headroom_request_{name}", endpoint=endpoint)

        assert of("memory_kept_bytes", "/predict") == pytest.approx(40e6, rel=0.1)
        assert abs(of("memory_kept_bytes", "/embed")) < 3 * MIB
        assert of("recent_memory_taken_bytes", "/embed") == pytest.approx(100 * MIB, rel=0.05)
        assert of("recent_concurrency", "/embed") == 1

        worker.run(
            "import threading; meet = threading.Barrier(4)\n"
            "for _ in range(4): threading.Thread(target=serve, args=('/embed', meet.wait)).start()"
        )
        assert wait_for_metric(daemon, "request_recent_concurrency", 4, endpoint="/embed") == 4
        assert daemon.metric("headroom_request_records_total", outcome="unreadable") == 0


def test_requests_that_only_reuse_freed_memory_still_show_their_cost(daemon, address):
    with ReportingWorker(address) as worker:
        worker.run(
            "import resource, time; resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))\n"
            "def take(size): held = [b'x' * 50_000 for _ in range(size // 50)]; time.sleep(0.3)\n"
            "blocks = [b'x' * n for n in [50_000] * 2500]; del blocks[:-1]\n"
            "serve('/embed', lambda: take(50), 50)\n"
            "for size in range(100_000, 0, -10_000):\n"
            "    serve('/embed', lambda: take(size), size); serve('/flat', lambda: take(40_000), size)"
        )
        wait_for_metric(daemon, "worker_requests_total", 21)
        assert 500_000 < wait_for_metric(daemon, "request_safe_size_bytes", endpoint="/embed") < 1_000_000
        assert daemon.metric("headroom_request_safe_size_bytes", endpoint="/flat") is None


def test_a_program_that_closes_every_descriptor_keeps_its_new_files_and_still_reports(daemon, address):
    with ReportingWorker(address) as worker:
        closed_in_child = worker.run(
            "report_memory(); os.closerange(3, 100)\n"
            "own = [os.open(os.devnull, os.O_RDONLY) for _ in range(9)]\n"
            "if not (child := os.fork()):\n"
            "    os._exit(sum(os.path.realpath(f'/proc/self/fd/{fd}') != os.devnull for fd in own))\n"
            "result = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]); held = b'x' * 200 * 2**20"
        )
        assert closed_in_child == 0
        wait_for_metric(daemon, "worker_anonymous_bytes", 200 * MIB)


@pytest.mark.parametrize("start", ["report_memory()", "serve('/embed', int)"])
def test_a_forked_child_reports_its_own_memory(daemon, address, start):
    with ReportingWorker(address) as worker:
        child = worker.run(
            f"{start}; reader, writer = os.pipe()\n"
            "if not (result := os.fork()):\n"
            f"    held = b'x' * 200 * 2**20; {start if 'serve' in start else 'pass'}\n"
            "    os.close(writer); os.read(reader, 1); os._exit(0)"
        )

        def sizes():
            return sorted(sample.value for sample in daemon.samples("headroom_worker_anonymous_bytes"))

        daemon.wait_for(lambda: len(sizes()) == 2 and sizes()[0] < 50 * MIB < 200 * MIB < sizes()[1])
        daemon.wait_for(lambda: {w["pid"] for w in daemon.status()["workers"]} == {worker.process.pid, child})


def test_two_containers_with_the_same_pid_are_told_apart(serve, address):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    with (
        ReportingWorker(address, prefix=container) as small,
        ReportingWorker(address, prefix=container) as large,
    ):
        daemon = serve(
            "--pid",
            small.process.pid,
            "--pid",
            large.process.pid,
            "--interval",
            0.2,
            config={"requests": {"listen": address}},
        )
        assert small.run("report_memory(); result = os.getpid()") == 1
        assert large.run("held = b'x' * 200 * 2**20; report_memory(); result = os.getpid()") == 1
        daemon.wait_for(lambda: len(daemon.samples("headroom_worker_anonymous_bytes")) == 2)
        outside = {worker["name"]: worker["rss_bytes"] for worker in daemon.status()["workers"]}
        for sample in daemon.samples("headroom_worker_anonymous_bytes"):
            assert sample.value == pytest.approx(outside[sample.labels["worker"]], abs=30 * MIB)


def test_requests_are_served_with_no_room_for_a_thread(address):
    with ReportingWorker(address) as worker:
        served = worker.run(
            "import resource, encodings.idna; size = int(open('/proc/self/statm').read().split()[0]) * 4096\n"
            "resource.setrlimit(resource.RLIMIT_AS, (size + 2**21,) * 2); result = []\n"
            "for _ in range(3): serve('/embed', lambda: result.append(1))"
        )
        assert served == [1, 1, 1]
        assert worker.run("import threading; result = threading.active_count()") == 1


def test_retried_allocations_warn(daemon, address):
    with ReportingWorker(address, installed_servers.program("torch", "python")) as worker:
        worker.run(STAND_IN_ALLOCATOR + "report_memory()")
        wait_for_metric(daemon, "worker_anonymous_bytes")
        assert not daemon.samples("headroom_torch_reserved_bytes")  # CUDA has not been started.

        worker.run("torch.cuda._initialized = True")
        assert wait_for_metric(daemon, "torch_reserved_bytes") == 3 * GIB
        assert daemon.metric("headroom_torch_allocated_bytes", device="cuda:1") == GIB
        assert not daemon.alerts(alert="HeadroomGpuAllocationsRetried")

        worker.run("counters['retries'] = 2")
        [alert] = daemon.wait_for(lambda: daemon.alerts(alert="HeadroomGpuAllocationsRetried"))
        assert "cuda:1 refused an allocation by python-0 2 times" in alert["description"]
        assert "expandable_segments" in alert["remedies"][0]


def test_the_released_middlewares_datagrams_still_count(daemon, address):
    line = {
        "method": "POST",
        "path": "/embed",
        "status": 200,
        "request_body_bytes": 70,
        "headroom_dropped": 2,
    }
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(
            json.dumps(line, separators=(",", ":")).encode(), ("127.0.0.1", int(address.split(":")[1]))
        )
    assert wait_for_metric(daemon, "request_size_bytes_sum", endpoint="/embed") == 70
    assert daemon.metric("headroom_request_records_total", outcome="dropped") == 2
    assert daemon.metric("headroom_source_up", source="worker_memory") == 1


@pytest.mark.xdist_group("browser")
def test_a_quadratic_endpoints_safe_size_is_in_status_and_on_the_page(daemon, address):
    with ReportingWorker(address) as worker:
        worker.run(
            "import resource, time\n"
            "def work(size): held = b'x' * size * size; time.sleep(0.1)\n"
            "serve('/embed', int); size = int(open('/proc/self/statm').read().split()[0]) * 4096\n"
            "resource.setrlimit(resource.RLIMIT_AS, (size + 36_000**2,) * 2)\n"
            "for size in (9, 6, 11, 7, 12, 8, 10): serve('/embed', lambda: work(1000 * size), 1000 * size)"
        )
        wait_for_metric(daemon, "worker_requests_total", 8)

        def is_right():
            return 0.75 < (daemon.metric("headroom_request_safe_size_bytes") or 0) / 36_000 < 1.05

        daemon.wait_for(is_right, "the safe size")
        status = headroom("status", "--url", daemon.url).stdout
        assert re.search(r"SAFE SIZE.*\n.*/embed.* 11.7 KiB +[23]\d.\d KiB", status)
        with chromium() as browser:
            page = browser.new_page()
            page.goto(daemon.url)
            expect(page.get_by_text("bound by")).to_contain_text("python-0 (RLIMIT_AS)", timeout=60_000)


def test_the_middlewares_limit_disproves_what_was_accepted_before_it(daemon, address):
    with ReportingWorker(address) as worker:
        worker.run("serve('/embed', int, 900_000)")
        wait_for_metric(daemon, "worker_requests_total")
    with ReportingWorker(address) as worker:
        worker.run("os.environ['HEADROOM_MAX_REQUEST_BYTES'] = '55000'; serve('/embed', int, 100)")
        assert wait_for_metric(daemon, "request_enforced_limit_bytes", endpoint="/embed") == 55_000
