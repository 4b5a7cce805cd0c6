"""A real FastAPI server with all-MiniLM-L6-v2, which really fails under an address-space limit."""

import random
import re

import pytest

from headroom.core.units import MIB
from rigs.minilm_server import MiniLMServer, batch
from rigs.servers import free_datagram_port

SAFE_SIZE, TOO_HIGH = "headroom_request_safe_size_bytes", "HeadroomRequestLimitTooHigh"
WORDS, ROOM, LARGEST_SENT = 50, 340 * MIB, 13_000


@pytest.mark.extended
@pytest.mark.timeout(900)
def test_small_requests_foretell_the_fatal_one_and_the_advised_limit_keeps_it_out(tmp_path, serve):
    rng, address = random.Random(7), f"127.0.0.1:{free_datagram_port()}"
    daemon = serve("--interval", 0.25, config={"requests": {"listen": address}})
    bodies = [batch(rng, WORDS, rng.randint(2000, LARGEST_SENT)) for _ in range(20)]

    with MiniLMServer(tmp_path / "unlimited", address) as server:
        server.limit_address_space(ROOM)
        for body in bodies:
            statuses = [server.send(path, body) for path in ("/embed", "/classify")]
            assert [*statuses, server.send("/upload", body * 1000)] == [200] * 3
        [alert] = daemon.wait_for(lambda: daemon.alerts(alert=TOO_HIGH), "the warning")
        [(endpoint, safe)] = [
            (sample.labels["endpoint"], sample.value) for sample in daemon.samples(SAFE_SIZE)
        ]
        served, fatal = server.first_failure(rng, WORDS, 0.85 * safe, 1.12)

    print(f"safe size {safe:.0f}; served {len(served or '')}; failed at {len(fatal)}")
    assert endpoint == "/embed"
    assert "RLIMIT_AS" in alert["description"]
    # The fatal size differs from run to run with the holes in glibc's heap, hence the wide bounds.
    assert served, "a request well under the safe size failed"
    assert safe >= 0.5 * len(fatal)
    assert max(map(len, bodies)) < len(fatal) / 3

    variable, limit = re.search(r"(HEADROOM_\w+)=(\d+)", alert["remedies"][0]).groups()
    with MiniLMServer(tmp_path / "limited", address, {variable: limit}) as server:
        server.limit_address_space(ROOM)
        assert [server.send("/embed", fatal, chunked) for chunked in (False, True)] == [413, 413]
        assert server.send("/embed", batch(rng, WORDS, int(limit) - 500)) == 200

        def is_protected():
            enforced = daemon.metric("headroom_request_enforced_limit_bytes", endpoint="/embed")
            return enforced == int(limit) <= (daemon.metric(SAFE_SIZE, endpoint="/embed") or 0)

        daemon.wait_for(is_protected, "the limit to be known")
