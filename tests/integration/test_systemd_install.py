"""The install script's use of pip, as when an image is built: in a mount namespace, with no systemd."""

import hashlib
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from release import LOCKS, artifacts

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, as the install script does"),
]

ROOT = Path(__file__).parents[2]
INSTALL = ROOT / "deploy/systemd/install.sh"
QUICKLY = {"PYTHON": sys.executable, "PIP_COMPILE": "0"}


@pytest.fixture
def machine(namespace, tmp_path):
    """Runs a command where /etc, /opt and the like are copies."""
    # The script wants a Python that any user can reach, and a copy of /root is open.
    above = {*ROOT.parents, *Path(sys.executable).resolve().parents}
    closed = sorted(folder for folder in above if not folder.stat().st_mode & 0o001)
    for number, point in enumerate((*closed, "/etc", "/opt", "/usr/local/bin", "/var/lib", "/var/log")):
        changes = namespace.tmpfs(tmp_path / str(number), "200m")
        namespace.run("mkdir", changes / "upper", changes / "work")
        options = f"lowerdir={point},upperdir={changes}/upper,workdir={changes}/work"
        namespace.run("mount", "-t", "overlay", "-o", options, "overlay", point)
    namespace.tmpfs("/run", "1m")

    def run(*argv, **variables):
        command = namespace.command(*argv)
        return subprocess.run(command, env=os.environ | QUICKLY | variables, capture_output=True, text=True)

    return run


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return artifacts.build_wheel(tmp_path_factory.mktemp("wheel"))


def user_data(folder, wheel, sha256=None):
    """The user data, filled in with a bundle of the wheel, and the variables under which apt does nothing."""
    bundle = artifacts.systemd_bundle(wheel, "1.2.3")
    (folder / "bundle.tar.gz").write_bytes(bundle)
    script = INSTALL.with_name("user-data.sh").read_text()
    script = script.replace('bundle=""', f"bundle=file://{folder}/bundle.tar.gz")
    script = script.replace('sha256=""', f"sha256={sha256 or hashlib.sha256(bundle).hexdigest()}")
    (folder / "apt-get").symlink_to("/bin/true")
    return script, {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_bundle_installs_its_lock_and_a_failed_upgrade_changes_nothing(machine, namespace, tmp_path, wheel):
    script, variables = user_data(tmp_path, wheel)
    prefix, settings = namespace.path("/opt/headroom"), namespace.path("/etc/headroom/headroom.yaml")

    done = machine("bash", "-c", script, **variables)
    assert done.returncode == 0, done.stderr
    [first] = prefix.glob("venv-*")
    installed = {path.stem.lower() for path in first.glob("lib/*/site-packages/*.dist-info")}
    locked = re.findall(r"^(\S+)==(\S+) \\$", (LOCKS / "requirements.txt").read_text(), re.MULTILINE)
    assert {f"{name.replace('-', '_')}-{version}" for name, version in locked} < installed
    assert namespace.path("/etc/systemd/system/multi-user.target.wants/headroom.service").is_symlink()
    assert settings.stat().st_mode & 0o777 == 0o640

    settings.write_text("intervl: 2s\n")
    refused = machine(INSTALL, wheel)
    assert (refused.returncode, list(prefix.glob("venv-*"))) == (2, [first])
    assert "intervl" in refused.stderr
    assert machine("/usr/local/bin/headroom", "--version").returncode == 0

    settings.write_text("interval: 2s\n")
    assert machine(INSTALL, "--command", Path(sys.executable).with_name("headroom")).returncode == 0
    assert not first.exists()
    assert settings.read_text() == "interval: 2s\n"


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["headroom-exporter"], {}, "not a checkout, a wheel or a git URL"),
        (["--command", "/etc/passwd"], {}, "is not a program"),
        (["--purge"], {}, "usage:"),
        ([], {"PYTHON": "false"}, "needs Python 3.10"),
    ],
)
def test_bad_input_installs_nothing(machine, namespace, arguments, variables, message):
    done = machine(INSTALL, *arguments, **variables)

    assert done.returncode == 2
    assert message in done.stderr
    assert not namespace.path("/opt/headroom").exists()


def test_a_program_that_only_root_can_run_is_refused(machine, tmp_path):
    (tmp_path / "headroom").write_text("#!/bin/sh\n")
    (tmp_path / "headroom").chmod(0o700)

    done = machine(INSTALL, "--command", tmp_path / "headroom")

    assert done.returncode == 2
    assert "users other than root cannot run" in done.stderr


def test_a_dependency_with_another_hash_is_refused(machine, namespace, tmp_path, wheel):
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(tmp_path / wheel.name, "w") as new:
        for name in old.namelist():
            is_lock = name == "headroom/requirements.txt"
            new.writestr(name, f"webencodings==0.5.1 --hash=sha256:{'0' * 64}" if is_lock else old.read(name))

    done = machine(INSTALL, tmp_path / wheel.name)

    assert done.returncode == 1
    assert "DO NOT MATCH THE HASHES" in done.stderr
    assert not list(namespace.path("/opt/headroom").iterdir())


def test_user_data_refuses_a_bundle_with_another_hash(machine, namespace, tmp_path, wheel):
    script, variables = user_data(tmp_path, wheel, sha256="0" * 64)

    done = machine("bash", "-c", script, **variables)

    assert done.returncode == 1
    assert "did NOT match" in done.stderr
    assert not namespace.path("/opt/headroom").exists()


def test_user_data_stops_without_a_repository(machine):
    done = machine(INSTALL.with_name("user-data.sh"))

    assert (done.returncode, done.stdout) == (1, "")
    assert "set repository" in done.stderr
