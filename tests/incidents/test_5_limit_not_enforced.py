"""Incident 5: TEI is configured for 200 MB and enforces 2 MiB. It logs no sizes, so nginx is in front."""

import contextlib

import pytest

from headroom.core.units import MIB
from rigs.nginx import shipped_proxy
from rigs.servers import free_datagram_port, tei_stand_in

pytestmark = pytest.mark.extended

CONFIGURED = 200_000_000
GROWING = (200_000, 800_000, 1_400_000, 1_800_000)
FATAL = 2_400_000
MISMATCH, NEAR, REJECTED = (
    "HeadroomRequestLimitMismatch",
    "HeadroomRequestsNearLimit",
    "HeadroomRequestsRejected",
)


@pytest.fixture
def deploy(tmp_path, serve):
    with contextlib.ExitStack() as stack:

        def start(enforced, **settings):
            log_port = free_datagram_port()
            tei = stack.enter_context(tei_stand_in(tmp_path / "tei", CONFIGURED, enforced))
            proxy = stack.enter_context(shipped_proxy(tmp_path / "nginx", tei.port, log_port))
            settings |= {"listen": f"127.0.0.1:{log_port}", "probe_urls": [f"{proxy.url}/embed"]}
            daemon = serve("--pid", tei.process.pid, "--interval", "200ms", config={"requests": settings})
            return tei, proxy, daemon

        yield start


def request_alerts(daemon):
    return [name for name in daemon.ever_fired() if "Request" in name]


def send(proxy, daemon, size):
    """Returns the status, once the daemon has judged that request."""
    before = daemon.metric("headroom_request_size_bytes_count", endpoint="/embed") or 0
    status = proxy.post("/embed", size)
    daemon.wait_for(
        lambda: daemon.metric("headroom_request_size_bytes_count", endpoint="/embed") == before + 1
    )
    return status


def test_the_mismatch_fires_before_any_request_and_growth_warns_before_the_first_413(deploy):
    tei, proxy, daemon = deploy(enforced=2 * MIB)

    [mismatch] = daemon.wait_for(lambda: daemon.alerts(alert=MISMATCH), "the mismatch")
    for figure in ("200,000,000 bytes", "PAYLOAD_LIMIT", "2,097,152 bytes", "1.0%"):
        assert figure in mismatch["description"]
    assert daemon.metric("headroom_request_limit_bytes", endpoint="/embed", basis="probed") == 2 * MIB
    assert daemon.metric("headroom_request_limit_bytes", endpoint="/embed", basis="configured") == CONFIGURED
    assert not (tei.folder / "inferences").exists()

    assert [send(proxy, daemon, size) for size in GROWING[:-1]] == [200] * 3
    assert not daemon.alerts(alert=NEAR)
    assert send(proxy, daemon, GROWING[-1]) == 200
    [near] = daemon.wait_for(lambda: daemon.alerts(alert=NEAR, endpoint="/embed"), "the warning")
    assert "86% of the limit" in near["description"]
    assert daemon.metric("headroom_request_rejections_total", endpoint="/embed") == 0

    assert send(proxy, daemon, FATAL) == 413
    daemon.wait_for(lambda: request_alerts(daemon) == [MISMATCH, NEAR, REJECTED], "the rejection")
    assert daemon.metric("headroom_request_size_bytes_sum", endpoint="/embed") == sum(GROWING) + FATAL


def test_the_twin_that_enforces_what_is_configured_stays_silent(deploy):
    _, proxy, daemon = deploy(enforced=CONFIGURED, probe_max="16MiB")

    daemon.wait_for(lambda: "no limit up to 16.0 MiB" in daemon.get("/api/v1/status")[1], "the probe")
    assert [send(proxy, daemon, size) for size in (*GROWING, FATAL)] == [200] * 5
    assert daemon.metric("headroom_request_enforced_limit_bytes", endpoint="/embed") == CONFIGURED
    assert request_alerts(daemon) == []
    assert not daemon.alerts(alert=MISMATCH)
