"""`headroom doctor` in real namespaces. The unit's side is in test_systemd.py."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from headroom.core.errors import InputError
from headroom.tools.doctor.fixes import fix_for
from headroom.tools.doctor.unit import service_settings, twin_of
from rigs.daemon import ISOLATED, headroom
from rigs.neuron import NeuronSysfs
from rigs.nvml import DRIVER_NOT_LOADED, VERSION_MISMATCH, Gpu, Nvml
from rigs.waiting import free_port, wait_for

T4 = ("0x10de", "0x1eb8", "0x030200")
NVSWITCH = ("0x10de", "0x22a3", "0x068000")
INF2 = ("0x1d0f", "0x7264", "0x088000")
ENA = ("0x1d0f", "0xec20", "0x020000")
NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc"]
needs_root = pytest.mark.skipif(
    os.geteuid() != 0, reason="needs root, to make namespaces and drop privileges"
)


def doctor(subject, place, *flags, env=None, prefix=()):
    arguments = ("--json", "--only", subject, "--place", place, *flags)
    done = headroom("doctor", *arguments, env=ISOLATED | (env or {}), prefix=prefix)
    assert done.stdout, done.stderr
    checks = json.loads(done.stdout)["checks"]
    assert done.returncode == any(check["state"] == "gap" for check in checks)
    return [(check["state"], check["text"], check["fix"]) for check in checks]


def sysfs(root, *cards, module=None):
    (root / "bus/cpu").mkdir(parents=True)
    for number, card in enumerate(cards):
        device = root / f"bus/pci/devices/0000:00:{number:02}.0"
        device.mkdir(parents=True)
        for name, value in zip(("vendor", "device", "class"), card, strict=True):
            (device / name).write_text(f"{value}\n")
    if module:
        (root / "module" / module).mkdir(parents=True)
    return {"HEADROOM_PATHS_SYS": str(root)}


NVIDIA = {  # Cards, the kernel's module, NVML's GPUs and error; then the state and words of the last result.
    "no card": ([NVSWITCH], None, [], DRIVER_NOT_LOADED, "absent", "has no NVIDIA GPU"),
    "no driver": ([T4], None, [], DRIVER_NOT_LOADED, "gap", "modprobe nvidia"),
    "no device files": ([T4], "nvidia", [], DRIVER_NOT_LOADED, "gap", "PrivateDevices=no"),
    "denied": ([T4], "nvidia", [Gpu(fault="denied")], 0, "gap", "PrivateDevices=no"),
    "one of two": ([T4, T4], "nvidia", [Gpu()], 0, "gap", "NVML shows 1"),
    "upgraded": ([T4], "nvidia", [], VERSION_MISMATCH, "gap", "reboot"),
    "working": ([T4], "nvidia", [Gpu()], 0, "ok", "GPU 0"),
}


@pytest.mark.extended
@pytest.mark.parametrize(("cards", "module", "gpus", "error", "state", "words"), NVIDIA.values(), ids=NVIDIA)
def test_tells_a_hidden_gpu_from_an_absent_one(tmp_path, cards, module, gpus, error, state, words):
    env = sysfs(tmp_path / "sys", *cards, module=module) | Nvml(tmp_path, *gpus, init_error=error).env

    found = doctor("nvidia", "unit", env=env)[-1]

    assert found[0] == state
    assert words in str(found)


def test_a_gpu_without_its_library_gets_the_pods_fix(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("")  # Shadows a real one.
    env = sysfs(tmp_path / "sys", T4, module="nvidia") | {"LD_LIBRARY_PATH": str(tmp_path)}

    [(state, _, fix)] = doctor("nvidia", "sidecar", env=env)

    assert (state, fix) == ("gap", fix_for("nvidia_library", "sidecar"))


@pytest.mark.parametrize(
    ("card", "module", "counters", "state", "words"),
    [
        (ENA, None, False, "absent", "has no Inferentia"),
        (INF2, None, False, "gap", "aws-neuronx-dkms"),
        (INF2, "neuron", False, "gap", "sysfs is hidden"),
        (INF2, "neuron", True, "ok", "memory banks"),
    ],
)
def test_tells_hidden_neuron_devices_from_absent_ones(tmp_path, card, module, counters, state, words):
    if counters:
        NeuronSysfs(tmp_path, "inf2")

    [found] = doctor("neuron", "shell", env=sysfs(tmp_path, card, module=module))

    assert found[0] == state
    assert words in str(found)


def test_without_sysfs_nothing_is_called_absent(tmp_path):
    [(state, text, _)] = doctor("neuron", "shell", env={"HEADROOM_PATHS_SYS": str(tmp_path)})

    assert state == "gap"
    assert "unknown" in text


@pytest.mark.extended
@needs_root
@pytest.mark.parametrize(
    ("place", "setting"),
    [("sidecar", "shareProcessNamespace"), ("daemonset", "hostPID"), ("container", "--pid=host")],
)
def test_a_pid_namespace_of_its_own_is_a_gap(place, setting):
    [(state, _, fix)] = doctor("processes", place, prefix=OWN_PIDS)

    assert state == "gap"
    assert setting in fix


def test_a_check_that_fails_has_not_passed():
    [(state, text, _)] = doctor("processes", "shell", env={"HEADROOM_PATHS_PROC": "/no/such"})

    assert state == "gap"
    assert "could not be checked" in text


@pytest.mark.extended
@needs_root
def test_hidepid_is_a_gap():
    # PID 1 is the shell, which has capabilities that headroom lacks. Root's group is exempt by default.
    script = 'mount -t proc -o hidepid=2,gid=1234 proc /proc && "$@"; exit $?'

    [(state, _, fix)] = doctor(
        "processes", "unit", prefix=[*OWN_PIDS, "sh", "-c", script, "sh", *NO_CAPABILITIES]
    )

    assert (state, fix) == ("gap", fix_for("hidepid", "unit"))


@pytest.mark.extended
@needs_root
def test_another_users_worker_is_listed_but_closed(spawn):
    worker = spawn("sleep", "300", user=65534)

    seen, closed = doctor("workers", "sidecar", "--pid", worker.pid, prefix=NO_CAPABILITIES)

    assert seen[:2] == ("ok", "sleep-0")
    assert closed[0] == "gap"
    assert "runAsUser" in closed[2]


@pytest.mark.extended
@needs_root
def test_each_log_is_really_opened(tmp_path):
    (tmp_path / "open").touch()
    (tmp_path / "closed").touch(0o000)
    names = ("open", "closed", "not-yet", "unmounted/log", ".")

    found = doctor("logs", "sidecar", *(f"--error-log={tmp_path / n}" for n in names), prefix=NO_CAPABILITIES)

    assert [state for state, _, _ in found] == ["ok", "gap", "note", "gap", "gap"]
    assert "volumeMounts" in found[3][2]


@pytest.mark.extended
@needs_root
def test_the_state_directory_is_tried_and_not_made(tmp_path):
    assert doctor("state", "unit", "--state-dir", tmp_path / "a/b")[0][0] == "ok"
    assert not list(tmp_path.iterdir())
    tmp_path.chmod(0o500)
    assert doctor("state", "unit", "--state-dir", tmp_path / "a/b", prefix=NO_CAPABILITIES)[0][0] == "gap"


def test_a_port_in_use_is_a_gap_unless_headroom_has_it(serve):
    with socket.create_server(("127.0.0.1", 0)) as other:
        [(state, text, _)] = doctor("listen", "shell", "--listen", f"127.0.0.1:{other.getsockname()[1]}")
    assert state == "gap"
    assert "is taken by" in text

    [(state, _, _)] = doctor("listen", "shell", "--listen", serve().url.removeprefix("http://"))
    assert state == "ok"


def test_the_daemon_under_run_is_known_as_headroom():
    port = free_port()
    listen = f"127.0.0.1:{port}"
    command = [sys.executable, "-m", "headroom", "run", "--listen", listen, "--", "cat"]

    def is_listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | ISOLATED):
        wait_for(is_listening)
        [(state, text, _)] = doctor("listen", "shell", "--listen", listen)

    assert (state, text) == ("ok", f"headroom is listening on {listen}")


def test_the_text_names_the_place_and_escapes_paths(tmp_path):
    env = ISOLATED | {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}

    done = headroom("doctor", "--only", "logs", "--error-log", "/no/such\x1b[2J", env=env)

    assert done.stdout.startswith("Looking from a pod")
    assert "GAP     logs       /no/such\\x1b[2J: No such file" in done.stdout
    assert done.stdout.endswith("\n1 gap.\n")


@pytest.mark.parametrize(
    "flags", [("--slack", "@/no/such"), ("--web-config", "/no/such"), ("--unit", "--interval", "2s")]
)
def test_settings_that_the_daemon_would_refuse_are_bad_input(flags):
    done = headroom("doctor", "--only", "settings", *flags)

    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_the_units_twin_has_its_drop_ins_and_none_of_its_commands():
    shown = (
        "# /etc/systemd/system/headroom.service\n[Unit]\nOnFailure=page.service\n"
        "[Service]\nUser=headroom\nExecStart=/bin/headroom serve\nExecStopPost=/bin/page\nRestart=always\n"
        "# edit.conf\n[Service]\nPrivateTmp = yes\nExecStart=\n"
        "ExecStart=/srv/serve/headroom serve \\\n# why\n  --volume /data\n"
    )

    lines = twin_of(service_settings(shown), [], Path("/run/x")).splitlines()

    assert {"User=headroom", "PrivateTmp=yes"} <= set(lines)
    assert [line.split() for line in lines if line.startswith(("Exec", "Restart", "OnFailure"))] == [
        ["ExecStart=/srv/serve/headroom", "doctor", "--json", "--place", "unit", "--volume", "/data"]
    ]
    with pytest.raises(InputError, match="not `headroom serve`"):
        twin_of([("ExecStart", "/bin/vllm serve model")], [], Path("/run/x"))
