"""A pod and a host, each with a real daemon and something going wrong, and a real Prometheus.

Only the GPU and PyTorch's counters are stand-ins.
"""

import time
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from headroom.core.units import MIB
from rigs.daemon import RunningDaemon
from rigs.prometheus import Prometheus
from rigs.reporting_worker import ReportingWorker
from rigs.servers import free_datagram_port
from rigs.trouble import Trouble
from rigs.waiting import free_port

# As long as EKS's and a Deployment's names.
NODE, POD = "ip-10-20-112-134.us-west-2.compute.internal", "llama-3-chat-7d9f8b6c5d-x2k4q"
POD_INSTANCE, HOST_INSTANCE = "10.20.113.217:9849", "10.20.4.18:9849"
_SERVER = """
import resource, sys, time, types
retries = 0
def stats(device):
    sizes = {"allocated_bytes": 9, "reserved_bytes": 13, "inactive_split_bytes": 2}
    each = lambda gib: {"all": {"current": gib * 2**30, "peak": gib * 2**30, "allocated": 0, "freed": 0}}
    return {"num_alloc_retries": retries, "num_ooms": 0} | {name: each(gib) for name, gib in sizes.items()}
sys.modules["torch.cuda"] = types.SimpleNamespace(
    is_initialized=lambda: True, get_allocator_backend=lambda: "native", device_count=lambda: 1,
    memory_stats_as_nested_dict=stats, get_device_properties=lambda index: None,
)
def work(size):
    held = b"x" * size * size
    time.sleep(0.1)
serve("/embed", int)
size = int(open("/proc/self/statm").read().split()[0]) * 4096
resource.setrlimit(resource.RLIMIT_AS, (size + 20_000**2,) * 2)
"""


class SmallFleet:
    def __init__(self, folder, cleanup):
        self._folder, self._cleanup = folder, cleanup
        for name in ("host", "pod"):
            (folder / name).mkdir()
        self.host = Trouble(folder / "host", cleanup, "cache")
        self.pod, self._worker, self._cache = self._start_pod(folder / "pod")
        targets = {
            self.host.daemon.url: {"instance": HOST_INSTANCE, "host": "embed-gpu-02"},
            self.pod.url: {"instance": POD_INSTANCE, "namespace": "ml-serving", "pod": POD, "node": NODE},
            f"http://127.0.0.1:{free_port()}": {"instance": "10.20.4.19:9849", "host": "embed-gpu-03"},
        }
        static = [{"targets": [urlsplit(url).netloc], "labels": labels} for url, labels in targets.items()]
        jobs = [{"job_name": "headroom", "static_configs": static}]
        config = {"global": {"scrape_interval": "3s"}, "scrape_configs": jobs}
        self.prometheus = Prometheus(folder / "prometheus", [], config)
        cleanup.callback(self.prometheus.stop)
        self.prometheus.wait_until_ready()

    def _start_pod(self, folder):
        namespace, address = self.host.namespace, f"127.0.0.1:{free_datagram_port()}"
        disk = namespace.tmpfs(folder / "disk", 256 * MIB)
        volume = disk / "pods/uid/volumes/kubernetes.io~empty-dir/cache"
        namespace.run("mkdir", "-p", volume, folder / "cache")
        namespace.bind(volume, folder / "cache")
        worker = self._cleanup.enter_context(ReportingWorker(address))
        worker.run(_SERVER)
        config = {
            "pod": {"enabled": True, "size_limits": {"cache": "100Mi"}},
            "workers": {"pids": [worker.process.pid]},
            "requests": {"listen": address, "limit": "1MB"},
        }
        daemon = RunningDaemon(folder, config=config, namespace=namespace)
        self._cleanup.callback(daemon.stop)
        return daemon.wait_until_listening(), worker, namespace.path(volume / "shard")

    def play(self, seconds, steps=30):
        """Serve requests while a volume and an emptyDir fill, with a GPU's OOM half way."""
        started = time.monotonic()
        for step in range(steps):
            self.host.send_requests(times=1 + step % 4)
            size = 1000 * (3, 6, 4, 7, 5)[step % 5]
            self._worker.run(f"retries = {step // 10}; serve('/embed', lambda: work({size}), {size})")
            if step == steps // 2:
                self.host.fail()
            with self._cache.open("ab") as file:
                file.write(bytes(80 * MIB // steps))
            due = started + seconds * (step + 1) / steps
            self.host.fill(0.7 / steps, max(0.05, due - time.monotonic()))


@contextmanager
def small_fleet(folder):
    with ExitStack() as cleanup:
        yield SmallFleet(folder, cleanup)
