"""The unit under real systemd, as the install script leaves it. One boot; each test builds on the last."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from headroom.core.units import GIB, MIB
from headroom.tools.doctor.fixes import fix_for
from rigs.guest import Guest
from rigs.guest_daemon import GuestDaemon
from rigs.model_files import write_safetensors
from rigs.nvml import Gpu, Nvml

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900), pytest.mark.xdist_group("systemd")]

SCRIPTS = Path(__file__).parents[2] / "deploy/systemd"
# pip would take minutes under emulation; test_systemd_install.py runs it.
INSTALL = f"{SCRIPTS}/install.sh --command {Path(sys.executable).with_name('headroom')}"
SETTINGS = "/etc/headroom/headroom.yaml"
DROP_INS = "/etc/systemd/system/headroom.service.d"

# The guest starts none of the usual boot, and may be too busy for the usual deadlines. /dev/nvidia0 is
# the autofs device, which a device policy would refuse just as it would a GPU.
MACHINE = f"""set -e
chmod o+x {shlex.join(map(str, [*SCRIPTS.parents, *Path(sys.executable).resolve().parents]))}
mkdir -p {DROP_INS} /home/models /mnt/later /run/server
mknod -m 666 /dev/nvidia0 c 10 235
cat > {DROP_INS}/guest.conf <<END
[Unit]
DefaultDependencies=no
[Service]
TimeoutStartSec=400
WatchdogSec=200
ExecStartPre=/bin/sh -c 'exec 3<> /dev/nvidia0'
Environment=HEADROOM_LISTEN=:$PORT HEADROOM_INTERVAL=3s HEADROOM_ERROR_LOG=/var/tmp/server.log
Environment=LD_LIBRARY_PATH=/exchange NVML_STAND_IN_STATE=/exchange/nvml-state
END
mount -t tmpfs -o size=48m,mode=700 models /home/models
cp -r /exchange/model /home/models/
install -m 600 /dev/null /var/tmp/server.log
chown -R nobody /home/models /var/tmp/server.log
echo 'sleep infinity; exit' > /run/server/serve
cat > /run/systemd/system/vllm.service <<END
[Unit]
DefaultDependencies=no
[Service]
User=nobody
MemoryMax=200M
WorkingDirectory=/run/server
ExecStart=@/bin/bash vllm serve /home/models/model
END
systemctl start vllm
"""


class Service(GuestDaemon):
    def __init__(self, guest, port):
        self.guest, self.url = guest, f"http://127.0.0.1:{port}"

    @property
    def log(self):
        return self.guest.run("systemctl status --no-pager headroom || true")

    def show(self, name):
        return self.guest.run(f"systemctl show --value --property {name} headroom").strip()

    def doctor(self, flags=""):
        done = self.guest.wait(self.guest.start(f"headroom doctor --unit --json {flags}"), timeout=500)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("systemd"), systemd=True) as guest:
        nvml = Nvml(guest.exchange, Gpu(used=GIB))
        shutil.copy(Path(nvml.env["LD_LIBRARY_PATH"], "libnvidia-ml.so.1"), guest.exchange)
        write_safetensors(guest.exchange / "model/model.safetensors", {"weight": ("F16", (64, 64))})
        port = guest.ports.pop()
        guest.run(f"PORT={port}\n{MACHINE}\n{INSTALL}", timeout=600)
        yield Service(guest, port)


def test_it_sees_another_users_server_and_a_later_mount(service):
    service.guest.run("mount -t tmpfs -o size=32m later /mnt/later")

    service.wait_for(lambda: service.metric("headroom_capacity_bytes", pool="/mnt/later") == 32 * MIB)
    service.wait_for(lambda: service.metric("headroom_worker_pss_bytes", worker="vllm-server"))
    # Each source joins when its first read ends, which takes a while under emulation.
    limit = {"pool": "/system.slice/vllm.service"}
    service.wait_for(lambda: service.metric("headroom_capacity_bytes", **limit) == 200 * MIB)
    service.wait_for(lambda: service.metric("headroom_used_bytes", kind="gpu") == GIB)
    service.wait_for(lambda: all(source["up"] for source in service.status()["sources"]))
    status = service.status()
    writable = {pool["pool"] for pool in status["pools"] if not pool["read_only"]}
    assert {"/scratch", "/home/models", "/mnt/later", "/dev/shm"} <= writable
    process = service.guest.run(f"cd /proc/{service.show('MainPID')}; cat oom_score_adj; stat -c %U .")
    assert process.split() == ["-900", "headroom"]


def test_the_watchdog_is_fed(service):
    first = service.show("WatchdogTimestampMonotonic")
    service.wait_for(lambda: service.show("WatchdogTimestampMonotonic") != first)
    assert service.show("NRestarts") == "0"


def test_systemd_scores_it_3_or_lower(service):
    # Offline, since the guest has no D-Bus. The drop-in holds no hardening.
    report = service.guest.run("systemd-analyze security --offline=true /etc/systemd/system/headroom.service")
    assert float(re.search(r"exposure level for headroom.service: ([\d.]+)", report)[1]) <= 3.0


def test_it_passes_doctor(service):
    status, found = service.doctor()

    assert (status, found["place"], found["user"]) == (0, "unit", "headroom"), found
    assert {
        "/tmp, /home and every mount are the host's own",
        "/home/models/model can be read",
        "/var/tmp/server.log can be read",
        "/var/lib/headroom can be written",
        "GPU 0",
    } <= {check["text"] for check in found["checks"] if check["state"] == "ok"}
    service.guest.run("test -d /run/headroom && ! ls /run/systemd/system/headroom-doctor-*")


def test_doctor_names_each_setting_that_blinds_it(service):
    # Not ProtectHome=yes, which might hide this Python too.
    blinkers = "PrivateTmp=yes InaccessiblePaths=/home/models ProcSubset=pid MountFlags=private"
    blinkers += f" BindReadOnlyPaths={SCRIPTS.parents[1]}"  # The checkout may be under /tmp.
    service.guest.run(
        f"printf '%s\\n' '[Service]' {blinkers} > {DROP_INS}/blind.conf; systemctl daemon-reload"
    )
    try:
        status, found = service.doctor("--only volumes --only host")
    finally:
        service.guest.run(f"rm {DROP_INS}/blind.conf; systemctl daemon-reload")

    fixes = {check["fix"] for check in found["checks"] if check["state"] == "gap"}
    assert status == 1
    assert {fix_for(need, "unit") for need in ("tmp", "home", "host_memory", "later_mounts")} <= fixes, found


def test_it_survives_a_good_and_a_bad_reload(service):
    pid, budget = service.show("MainPID"), {"pool": "budget:/mnt/later"}
    good = "volumes: {budgets: [{path: /mnt/later, size: 5MiB}]}"
    service.guest.run(f"echo '{good}' >> {SETTINGS}; systemctl reload headroom")
    service.wait_for(lambda: service.metric("headroom_capacity_bytes", **budget) == 5 * MIB)

    bad = service.guest.wait(
        service.guest.start(f"echo 'intervl: 2s' >> {SETTINGS}; systemctl reload headroom")
    )

    assert bad.returncode != 0
    service.wait_for(lambda: service.metric("headroom_config_last_reload_successful") == 0)
    assert service.metric("headroom_capacity_bytes", **budget) == 5 * MIB
    assert (service.show("MainPID"), service.show("ActiveState")) == (pid, "active")
    assert "intervl" in service.show("StatusText")


def test_installing_again_keeps_the_settings(service):
    pid = service.show("MainPID")

    service.guest.run(f"sed -i /intervl/d {SETTINGS}; {INSTALL}", timeout=600)

    assert service.show("MainPID") not in (pid, "0")
    service.wait_for(lambda: service.metric("headroom_capacity_bytes", pool="budget:/mnt/later") == 5 * MIB)


def test_uninstalling_twice_is_safe(service):
    pid = service.show("MainPID")
    service.guest.run(f"""set -ex
        {SCRIPTS}/uninstall.sh
        test ! -e /proc/{pid} -a -e {SETTINGS} -a -n "$(ls /var/lib/headroom)"
        {SCRIPTS}/uninstall.sh --purge
        {SCRIPTS}/uninstall.sh --purge
        test -z "$(getent passwd headroom; find /etc/systemd/system /usr/local/bin -name 'headroom*')"
        test ! -e /etc/headroom -a ! -e /var/lib/headroom -a ! -e /opt/headroom
    """)
    assert service.show("LoadState") == "not-found"
