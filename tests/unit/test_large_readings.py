"""What other programs hand the daemon may be huge, and must not become its own size."""

import threading
import tracemalloc
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

from headroom.core.facts.models import KvCache
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB
from headroom.sources import procfs
from headroom.sources.models.kv_cache import KvCacheSource


def test_a_huge_metrics_page_costs_little_more_than_its_bytes(tmp_path):
    histogram = b'vllm:request_latency_seconds_bucket{le="1.0"} 1\n'
    (tmp_path / "metrics").write_bytes(histogram * 300_000 + b"vllm:kv_cache_usage_perc 0.5\r\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        tracemalloc.start()
        try:
            reading = KvCacheSource(f"http://127.0.0.1:{server.server_port}/metrics").read(Snapshot(0))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert [(type(fact), fact.used_ratio) for fact in reading.facts] == [(KvCache, 0.5)]
    assert peak < 20 * MIB


def test_only_the_first_arguments_of_a_command_line_are_kept(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/cmdline").write_bytes(b"rm\0" + b"file\0" * 20_000)

    assert procfs.argv(tmp_path, 7) == ("rm", *["file"] * (procfs.MAX_ARGUMENTS - 1))
