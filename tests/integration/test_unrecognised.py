"""A script that no setting names, under a real kernel's limit, on a GPU, and before `doctor`."""

import json
import subprocess
import sys

import pytest

from headroom.core.units import GIB, MIB
from rigs.daemon import HEADROOM
from rigs.guest import Guest
from rigs.guest_daemon import GuestDaemon, hog
from rigs.nvml import Gpu, Nvml
from rigs.waiting import wait_for

pytestmark = pytest.mark.extended
DISCOVER = {"HEADROOM_WORKERS_DISCOVER": "true"}


@pytest.mark.timeout(600)
def test_a_script_that_fills_the_host_is_named_in_its_page(tmp_path):
    with Guest(tmp_path, cgroup_version=2, memory_mib=512) as guest:
        daemon = GuestDaemon(guest, "serve")
        guest.start(f"exec {hog(guest, 'main.py', 512, seconds=40)} --token hunter2")

        [page, *_] = daemon.wait_for(lambda: daemon.alerts("critical", kind="host"), "a page")

        assert "main.py-0" in page["description"]
        assert "hunter2" not in daemon.log


def test_a_process_on_a_gpu_is_given_its_share(sandbox, serve):
    sandbox.start("/bin/sh", "-c", "echo $$; exec sleep 600")
    pid = int(wait_for(sandbox.output))
    nvml = Nvml(sandbox.folder, Gpu(used=4 * GIB, processes={pid: 3 * GIB}))

    daemon = serve(namespace=sandbox, env=DISCOVER | nvml.env)

    share = {"kind": "gpu", "worker": "sleep-0"}
    assert daemon.wait_for(lambda: daemon.metric("headroom_worker_memory_bytes", **share)) == 3 * GIB


def test_doctor_finds_a_gap_beside_a_large_server_until_it_is_named(sandbox):
    (sandbox.folder / "meminfo").write_text("MemTotal: 1000000 kB\nMemAvailable: 700000 kB\n")
    subprocess.run(sandbox.command("mount", "--bind", "meminfo", "/proc/meminfo"), check=True)
    script = f"import time; held = b'x' * {200 * MIB}; print('up', flush=True); time.sleep(600)"
    (sandbox.folder / "main.py").write_text(script)
    (sandbox.folder / "named.yaml").write_text("workers: {patterns: [{name: app, command_line: main.py}]}")
    sandbox.start(sys.executable, "main.py")
    wait_for(sandbox.output)

    def checks(*flags):
        command = sandbox.command(*HEADROOM, "doctor", "--json", "--only", "workers", *flags)
        done = subprocess.run(command, capture_output=True, check=False)
        return [(check["state"], check["text"]) for check in json.loads(done.stdout)["checks"]]

    [(state, text)] = checks()
    assert (state, text[:12]) == ("gap", "main.py-0 (2")
    assert checks("--config", "named.yaml") == [("ok", "app-0")]
