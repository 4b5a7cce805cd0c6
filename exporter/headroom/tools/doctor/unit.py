"""Runs the checks as a systemd unit runs: with its user, capabilities, sandbox, variables and flags."""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from headroom.core.errors import InputError
from headroom.tools.doctor.result import DoctorReport

RUNTIME_UNITS = Path("/run/systemd/system")
START_SECONDS = 300
# What makes the unit a daemon, or would act on the real one's behalf. All else is copied.
_DROPPED = re.compile(
    r"Exec(Start|Stop|Reload|Condition)\w*|Type|Restart\w*|WatchdogSec|PIDFile|BusName|RemainAfterExit"
    r"|Standard(Output|Error)|Timeout\w*|RuntimeDirectoryPreserve|SuccessExitStatus"
)


def service_settings(text: str) -> list[tuple[str, str]]:
    """The [Service] assignments of a unit and its drop-ins, in order, from `systemctl cat`."""
    lines = (line.strip() for line in text.splitlines())
    kept = "\n".join(line for line in lines if not line.startswith(("#", ";")))
    section, settings = "", []
    for line in kept.replace("\\\n", " ").splitlines():
        key, equals, value = line.partition("=")
        if line.startswith("["):
            section = line
        elif equals and section == "[Service]":
            settings.append((key.strip(), value.strip()))
    return settings


def twin_of(settings: list[tuple[str, str]], arguments: Sequence[str], folder: Path) -> str:
    """A unit that differs only in running `doctor` once, with its output in `folder`."""
    start = next((value for key, value in reversed(settings) if key == "ExecStart"), "")
    doctor = " ".join(["doctor --json --place unit", *arguments])
    command, found = re.subn(r"(?<=headroom)([\"']?\s+)serve(?=\s|$)", rf"\1{doctor}", start, count=1)
    if not found:
        raise InputError("the unit's ExecStart is not `headroom serve`")
    lines = [
        *("[Unit]", "Description=headroom doctor", "DefaultDependencies=no", "[Service]"),
        *(f"{key}={value}" for key, value in settings if not _DROPPED.fullmatch(key)),
        *(
            "Type=oneshot",
            f"ExecStart={command}",
            f"TimeoutStartSec={START_SECONDS}",
            "SuccessExitStatus=1 2",
        ),
        "RuntimeDirectoryPreserve=yes",  # It is the running daemon's too.
        *(f"StandardOutput=file:{folder}/out", f"StandardError=file:{folder}/err"),
    ]
    return "\n".join(lines) + "\n"


def examine_unit(name: str, subjects: Sequence[str]) -> DoctorReport:
    if not RUNTIME_UNITS.is_dir():
        raise InputError("--unit needs systemd, which is not running here")
    if os.geteuid() != 0:
        raise InputError("--unit starts a copy of the unit, which needs root: use sudo")
    shown = _systemctl("cat", "--", name)
    if shown.returncode:
        raise InputError(f"--unit {name}: {shown.stderr.strip()}")
    twin = RUNTIME_UNITS / f"headroom-doctor-{os.getpid()}.service"
    with tempfile.TemporaryDirectory(prefix="headroom-doctor-", dir="/run") as temporary:
        out, err = Path(temporary, "out"), Path(temporary, "err")
        arguments = [f"--only {subject}" for subject in subjects]
        text = twin_of(service_settings(shown.stdout), arguments, Path(temporary))
        try:
            out.touch()
            err.touch()
            twin.touch(0o600)  # Environment= may hold secrets.
            twin.write_text(text, errors="surrogateescape")
            _systemctl("start", twin.name)
        finally:
            _systemctl("stop", twin.name)
            _systemctl("reset-failed", twin.name)
            twin.unlink(missing_ok=True)
        try:
            return msgspec.json.decode(out.read_bytes(), type=DoctorReport)
        except msgspec.DecodeError:
            said = err.read_text(errors="replace").strip().splitlines()
            cause = "".join(said[-1:]).removeprefix("headroom: ")
            raise InputError(
                cause or f"the unit cannot start headroom; see journalctl -u {twin.name}"
            ) from None


def _systemctl(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = ["systemctl", "--no-pager", *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
