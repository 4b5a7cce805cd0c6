"""Runs headroom, and lists what a program could rely on as sets of lines. A later release may add lines."""

import json
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from prometheus_client.parser import text_string_to_metric_families

from compatibility.machine import OOM_LINE
from rigs.daemon import headroom

ROUTES = ("/", "/metrics", "/healthz", "/readyz", "/api/v1/status", "/api/v1/history")
_KEYED_BY_DATA = re.compile(r".\.(parts|info|workers|devices)$")
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}

# One interpreter runs the command once for each variable, since a hundred starts would take half a minute.
_TRY_VARIABLES = """
import contextlib, io, os, runpy, sys
for variable in sys.argv[1:]:
    os.environ[variable] = "[" + "x" * 5000
    sys.argv = ["headroom", "replay", os.devnull]
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        runpy.run_module("headroom", run_name="__main__")
    if said.getvalue().startswith((f"headroom: {variable}:", f"headroom: {variable},")):
        print(variable)
    del os.environ[variable]
"""


def shape(value, path):
    """Each key of a JSON document, and its type unless it is null."""
    lines = {path} if value is None else {path, f"{path}: {_JSON_TYPES[type(value)]}"}
    if isinstance(value, dict):
        for key, inner in value.items():
            lines |= shape(inner, f"{path}.{'*' if _KEYED_BY_DATA.search(path) else key}")
    elif isinstance(value, list):
        lines = lines.union(*(shape(item, f"{path}[]") for item in value))
    return lines


def flags(commands):
    """Each flag that `--help` lists, whether it takes a value, and its choices."""

    def of(command):
        result = headroom(*command.split()[1:], "--help", env={"COLUMNS": "500", "NO_COLOR": "1"})
        assert result.returncode == 0, result.stderr
        for spellings in re.findall(r"^  (-.*?)(?:  |$)", result.stdout, re.MULTILINE):
            value = re.search(r" ([^-\s]\S*)$", spellings)
            for flag in re.findall(r"(?:^|, )(--?[\w-]+)", spellings):
                yield f"{command} {flag}{' VALUE' if value else ''}"
                if value and value[1].startswith("{"):
                    yield from (f"{command} {flag} {choice}" for choice in value[1].strip("{}").split(","))

    with ThreadPoolExecutor(4) as threads:
        return set().union(*threads.map(lambda command: set(of(command)), commands))


def variables_that_are_read(names):
    """Those that are named when their value is bad. headroom ignores a variable that it does not know."""
    output = subprocess.check_output([sys.executable, "-c", _TRY_VARIABLES, *names], text=True)
    return set(output.split())


def command_outputs(machine):
    """The JSON of each command that needs no daemon."""
    folder = machine.folder
    (folder / "oom.log").write_text(OOM_LINE)
    rows = "".join(f"{60 * n},{min(n, 100) if n < 110 else 5},{n // 2},100\n" for n in range(190))
    (folder / "leak.csv").write_text(f"time,a used,b used,capacity\n{rows}")
    commands = [
        ("check", folder / "model", "--server", "vllm"),
        ("explain", folder / "oom.log", folder / "missing.log"),
        ("replay", folder / "leak.csv"),
        ("probe", f"{machine.url}/embed", "--max", "64KiB"),
        ("doctor", "--listen", "127.0.0.1:0"),
    ]

    def of(command):
        result = headroom(*command, "--json", env=machine.nvml.env)
        assert result.stdout, result.stderr
        return set().union(*(shape(json.loads(line), command[0]) for line in result.stdout.splitlines()))

    with ThreadPoolExecutor(4) as threads:
        return set().union(*threads.map(of, commands))


def daemon_outputs(machine, daemon):
    """The routes, metrics, JSON and notifications of a running daemon, at this moment."""
    lines, bodies = set(), {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for route in ROUTES:
        with opener.open(daemon.url + route, timeout=30) as response:
            bodies[route] = response.read().decode()
            if response.status == 200:
                lines.add(f"route {route}: {response.headers.get_content_type()}")
    for family in text_string_to_metric_families(bodies["/metrics"]):
        for sample in family.samples:
            lines.add(f"metric {sample.name}: {family.type}")
            lines.update(f"metric {sample.name}{{{label}}}" for label in sample.labels)
    for name in ("status", "history"):
        lines |= shape(json.loads(bodies[f"/api/v1/{name}"]), name)
    for path, _, body in list(machine.posts):
        lines |= shape(body, f"post {path}")
    return lines


def stored_contents(daemon, killed_at):
    """What a daemon shows of the run that ended at `killed_at`, without the sentences that it words anew."""
    daemon.wait_for(lambda: len(daemon.status()["failures"]) >= 2, "both reports")
    history = daemon.wait_for(lambda: json.loads(daemon.get("/api/v1/history")[1])["pools"], "the history")
    reports = {failure["cause"]: failure for failure in daemon.status()["failures"]}
    assert daemon.status()["time"] < killed_at + 600, "the clock was not set back"
    return {
        "history.bin": {
            f"{pool['kind']} {pool['pool']}": [point for point in pool["used"] if point[0] <= killed_at]
            for pool in history
        },
        "failures.bin": reports["gpu_oom"],
        "last-minute.bin": {key: reports["host_oom"][key] for key in ("time", "usage", "previous_run")},
    }
