"""Metrics pages that are found from command lines. The test's own process listens, under a server's flags."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.facts.models import KvCache
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.sources.base import SourceError
from headroom.sources.listeners import parse_listeners
from headroom.sources.models.kv_cache import FoundKvCacheSource
from headroom.sources.models.servers import find_servers

PROC = Path("/proc")
VLLM = b"vllm:kv_cache_usage_perc 0.5\nvllm:num_preemptions_total 3\n"


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_): ...


@pytest.fixture
def page():
    with HTTPServer(("127.0.0.1", 0), Page) as server:
        server.asked, server.status, server.body = [], 200, VLLM
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def snapshot(page, server="vllm", role="vllm-server", command="vllm serve m --port", pid=None):
    argv = (*command.split(), str(page.server_port))
    return Snapshot(0, workers=(Worker(role, server, pid or os.getpid(), 1, argv=argv, role=role),))


SGLANG = b'sglang:token_usage{tp_rank="0"} 0.25\nsglang:token_usage_other 1\n'
TGI = b"tgi_batch_current_max_tokens 10\ntgi_batch_max_total_tokens 40\n"
TRTLLM = b'trtllm_kv_cache_utilization{model_name="m"} 0.75\n'


@pytest.mark.parametrize(
    ("worker", "body", "path", "cache"),
    [
        ((), b"other 1\n" * 100_000 + VLLM, "/metrics", KvCache(0.5, 3)),
        (("sglang", "sglang-server", "sglang serve m --port"), SGLANG, "/metrics", KvCache(0.25, 0)),
        (("tgi", "tgi-router", "text-generation-router --port"), TGI, "/metrics", KvCache(0.25, None)),
        (
            ("tensorrt-llm", "trtllm-server", "trtllm-serve m --port"),
            TRTLLM,
            "/prometheus/metrics",
            KvCache(0.75, None),
        ),
        (("kserve", "kserve", "python -m huggingfaceserver --http_port"), VLLM, "/metrics", KvCache(0.5, 3)),
    ],
    ids=["vllm", "sglang", "tgi", "tensorrt-llm", "kserve"],
)
def test_the_cache_is_read_with_no_configuration(page, worker, body, path, cache):
    page.body = body
    assert FoundKvCacheSource(PROC).read(snapshot(page, *worker)).facts == [cache]
    assert page.asked == [path]


def test_a_port_that_another_process_listens_on_is_never_asked(page, spawn):
    reading = FoundKvCacheSource(PROC).read(snapshot(page, pid=spawn("sleep", 60).pid))
    assert (list(reading.facts), page.asked) == ([], [])
    assert "cannot be seen listening" in reading.notes[0]


@pytest.mark.parametrize("status", [302, 404])
def test_a_page_that_is_off_is_a_note_and_is_left_alone_for_a_while(page, status):
    page.status = status
    source, latest = (
        FoundKvCacheSource(PROC),
        snapshot(page, "sglang", "sglang-server", "sglang serve --port"),
    )
    for _ in range(2):
        assert source.read(latest).notes[0].endswith("start it with --enable-metrics")
    assert page.asked == ["/metrics"]


def test_a_page_that_stops_answering_makes_the_cache_unknown(page):
    source = FoundKvCacheSource(PROC)
    assert source.read(snapshot(page)).facts
    page.status = 500
    with pytest.raises(SourceError, match="status 500"):
        source.read(snapshot(page))
    assert not source.read(Snapshot(0)).facts


def row(address, state="0A"):
    return f"0: {address} 00000000:0000 {state} 0:0 00:0 0 0 0 77 1"


@pytest.mark.parametrize(
    ("address", "host"),
    [
        ("00000000:1F40", "127.0.0.1"),
        ("0200007F:1F40", "127.0.0.2"),
        ("0" * 32 + ":1F40", "::1"),
        ("0000000000000000FFFF00000100007F:1F40", "127.0.0.1"),
        ("0A0200C0:1F40", None),  # 192.0.2.10
        ("00000000:1F41", None),
    ],
)
def test_only_what_loopback_reaches_is_a_listener(address, host):
    lines = ["sl local_address", row(address), row("0100007F:1F40", state="01")]
    assert list(parse_listeners(lines, 8000)) == ([(host, "77")] if host else [])


@given(st.binary(min_size=4, max_size=4) | st.binary(min_size=16, max_size=16))
def test_no_address_leads_off_loopback(address):
    for host, _ in parse_listeners(["", row(f"{address.hex()}:1F40")], 8000):
        assert host == "::1" or host.startswith("127.")


def test_an_engine_takes_its_model_and_flags_from_the_server_that_started_it(spawn):
    argv = ("python", "-m", "huggingfaceserver", "--model_dir=/m", "--tensor_parallel_size=4")
    engine = Worker("vllm-engine-0", "vllm", spawn("sleep", 60).pid, 1, argv=("VLLM::EngineCore",))

    [server] = find_servers(PROC, [Worker("kserve-0", "kserve", os.getpid(), 1, argv=argv), engine])

    plan = server.launch.plan
    assert (server.model.path, plan.server, plan.tensor_parallel) == ("/m", "vllm", 4)
    assert list(server.started) == [engine.pid]
