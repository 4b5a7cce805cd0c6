"""The Hub's real client downloads from a Hub of the test's own, which holds back the weights' first byte."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headroom.alerts.catalogue.fit import WILL_NOT_FIT
from headroom.core.units import MIB

COMMIT = "c" * 40
SIZES = {"model.safetensors": 339 * MIB, "pytorch_model.bin": 400 * MIB}


def digest(name):
    return hashlib.sha256(name.encode()).hexdigest()


class StalledHub(BaseHTTPRequestHandler):
    def _begin(self, size, **headers):
        self.send_response(200)
        for name, value in {"Content-Length": size, "X-Repo-Commit": COMMIT, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        self._begin(SIZES[name], ETag=f'"{digest(name)}"')

    def do_GET(self):
        if "/resolve/" in self.path:
            self.server.asked.set()
            self.server.ended.wait()
            return
        answer = {"id": "org/name", "sha": COMMIT, "siblings": [{"rfilename": name} for name in SIZES]}
        if "/tree/" in self.path:
            answer = [
                {"type": "file", "path": name, "size": size, "oid": digest(name)[:40]}
                | {"lfs": {"oid": digest(name), "size": size, "pointerSize": 130}}
                for name, size in SIZES.items()
            ]
        self._begin(len(body := json.dumps(answer).encode()))
        self.wfile.write(body)


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), StalledHub) as server:
        server.asked, server.ended = threading.Event(), threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.ended.set()
        server.shutdown()


@pytest.mark.parametrize(("target", "room_mib"), [("local_dir", 200), ("cache_dir", 200), ("cache_dir", 400)])
def test_a_download_is_judged_before_its_first_byte(serve, spawn, namespace, hub, tmp_path, target, room_mib):
    volume = namespace.tmpfs(tmp_path / "volume", room_mib * MIB)
    daemon = serve("--volume", volume, "--model", volume / "model", namespace=namespace)
    options = {target: str(volume / "model"), "allow_patterns": "*.safetensors"}
    program = f"import huggingface_hub as hub; hub.snapshot_download('org/name', **{options})"
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
    env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DOWNLOAD_TIMEOUT": "600", "PATH": "/usr/bin:/bin"}
    spawn(*namespace.command(sys.executable, "-c", program), env=env)
    assert hub.asked.wait(120)

    daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", kind="volume") == 339 * MIB, timeout=20)
    alerts = daemon.alerts("critical", WILL_NOT_FIT.name, kind="volume")
    assert ["339 MiB to download" in alert["description"] for alert in alerts] == [True] * (room_mib < 339)
