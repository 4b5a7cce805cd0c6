"""llama-server answers bad JSON with 500, and quotes it back."""

import json

import pytest

from headroom.core.units import MIB
from rigs.cpu_servers import LlamaServer
from rigs.daemon import headroom
from rigs.runnable_gguf import TOY, write_runnable


@pytest.mark.extended
def test_its_limit_is_told_from_its_parse_errors(tmp_path):
    model = write_runnable(tmp_path / "toy.gguf", TOY)
    with LlamaServer(tmp_path, model, "-c", 256, "--log-disable") as server:
        server.complete()
        probe = headroom("probe", f"{server.url}/completion", "--json", "--timeout", "5m")
        assert probe.returncode == 0, probe.stderr
        result = json.loads(probe.stdout)
        assert (result["limit_bytes"], result["rejection"]) == (100 * MIB, "HTTP 413")
        assert (result["size_refusal"], result["caveat"]) == (True, None)
        assert server.complete()
