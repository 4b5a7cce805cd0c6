"""The install script's use of pip, as when an image is built: in a mount namespace, with no systemd."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.extended,
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, as the install script does"),
]

ROOT = Path(__file__).parents[2]
INSTALL = ROOT / "deploy/systemd/install.sh"
# No index is asked: the dependencies are this environment's.
OFFLINE = {
    "PYTHON": sys.executable,
    "PYTHONPATH": sysconfig.get_path("purelib"),
    "PIP_NO_INDEX": "1",
    "PIP_NO_DEPS": "1",
    "PIP_COMPILE": "0",
    "PIP_IGNORE_INSTALLED": "1",
}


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
        return subprocess.run(command, env=os.environ | OFFLINE | variables, capture_output=True, text=True)

    return run


def test_a_wheel_installs_and_a_failed_upgrade_changes_nothing(machine, namespace, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    prefix, settings = namespace.path("/opt/headroom"), namespace.path("/etc/headroom/headroom.yaml")

    done = machine(INSTALL, wheel)
    assert done.returncode == 0, done.stderr
    [first] = prefix.glob("venv-*")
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


def test_user_data_stops_without_a_repository(machine):
    done = machine(INSTALL.with_name("user-data.sh"))

    assert (done.returncode, done.stdout) == (1, "")
    assert "set repository" in done.stderr
