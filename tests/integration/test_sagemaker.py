"""The layer's entry point and variables, started as SageMaker would, and the alarms' filters on its log."""

import json
import os
import re
import shlex
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import yaml

from headroom.config.load import load_config
from headroom.tools.doctor import place
from rigs import sagemaker_server
from rigs.daemon import ISOLATED, http_get
from rigs.waiting import free_port, wait_for

LAYER = Path(__file__).parents[2] / "deploy/sagemaker"
STEPS = (LAYER / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
RESOURCES = yaml.safe_load((LAYER / "alarms.yaml").read_text())["Resources"].values()
FILTERS = [r["Properties"] for r in RESOURCES if r["Type"] == "AWS::Logs::MetricFilter"]
ALARMS = [r["Properties"] for r in RESOURCES if r["Type"] == "AWS::CloudWatch::Alarm"]


def step(start):
    [found] = [line for line in STEPS if line.startswith(start)]
    return found.partition(" ")[2]


def write_entrypoint(prefix, **build_arguments):
    """Run the Dockerfile's own step, with `prefix` for /opt/headroom."""
    (prefix / "bin").symlink_to(Path(sys.executable).parent)
    script = step("RUN printf").replace("/opt/headroom", str(prefix))
    return subprocess.run(
        ["sh", "-c", script], env=os.environ | build_arguments, capture_output=True, text=True
    )


def matches(pattern, event):
    """The part of CloudWatch's JSON filter syntax that the template uses: equalities joined by &&."""
    terms = re.fullmatch(r"\{ (.*) \}", pattern)[1].split(" && ")
    for key, text in (re.fullmatch(r'\(?\$\.(\w+) = ("[^"]*"|\d+)\)?', term).groups() for term in terms):
        wanted, value = json.loads(text), event.get(key)
        if not (fnmatchcase(value, wanted) if isinstance(value, str) else value == wanted):
            return False
    return True


def published(log, metric):
    """The values that the filters would publish, in order."""
    events = [json.loads(line) for line in log.read_text().split("\n")[:-1] if line.startswith("{")]
    return [
        event[value[2:]] if (value := made["MetricValue"]).startswith("$.") else int(value)
        for event in events
        for rule in FILTERS
        for made in rule["MetricTransformations"]
        if made["MetricName"] == metric and matches(rule["FilterPattern"], event)
    ]


def answers(url):
    with suppress(OSError):
        return http_get(url)[0] == 200


def test_it_serves_alarms_and_stops(tmp_path, spawn):
    server = shlex.join([sys.executable, sagemaker_server.__file__])
    assert write_entrypoint(tmp_path, SERVER_ENTRYPOINT=server).returncode == 0
    port, log = free_port(), tmp_path / "log"
    variables = dict(word.split("=") for word in step("ENV").split()) | ISOLATED
    variables |= {
        "SAGEMAKER_BIND_TO_PORT": str(port),
        "HEADROOM_LISTEN": "127.0.0.1:0",
        "HEADROOM_DISABLE": "host,cgroup",  # Other tests share them.
        "HEADROOM_LOG_SUMMARY_INTERVAL": "1s",
    }
    [entrypoint] = json.loads(step("ENTRYPOINT"))
    with log.open("wb") as output:
        program = entrypoint.replace("/opt/headroom", str(tmp_path))
        container = spawn(program, "serve", env=os.environ | variables, stdout=output, stderr=output)

    wait_for(lambda: answers(f"http://127.0.0.1:{port}/ping"), "the server", explain=log.read_text)
    wait_for(lambda: published(log, "WarningAlerts"), "a summary", explain=log.read_text)
    assert '"alert": "Other"' in log.read_text()
    assert set(published(log, "CriticalAlerts")) == {0}

    with pytest.raises(urllib.error.HTTPError):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}/invocations", b""
        )
    wait_for(lambda: published(log, "CriticalAlerts")[-3:] == [1] * 3, "the alarm", explain=log.read_text)
    container.terminate()

    assert container.wait(30) == 0  # SageMaker kills it after that long.
    # One value more than there are summaries: the alert's own line.
    assert len(published(log, "CriticalAlerts")) == len(published(log, "WarningAlerts")) + 1


def test_the_layer_assumes_no_kind_of_endpoint_and_doctor_still_knows_it(tmp_path, monkeypatch):
    config = load_config(environment=dict(word.split("=") for word in step("ENV").split()))
    assert config.requests.platform is None

    [entrypoint] = json.loads(step("ENTRYPOINT"))
    assert entrypoint == place.SAGEMAKER_LAYER
    write_entrypoint(tmp_path, SERVER_ENTRYPOINT="")
    monkeypatch.setattr(place, "SAGEMAKER_LAYER", tmp_path / "entrypoint")
    for variable in ("INVOCATION_ID", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(variable, raising=False)
    assert place.find_place(config) == "sagemaker"


def test_the_build_asks_for_the_servers_entry_point(tmp_path):
    done = write_entrypoint(tmp_path)

    assert done.returncode != 0
    assert "give the ENTRYPOINT of the base image" in done.stderr


def test_an_image_with_no_entry_point_runs_its_serve_program(tmp_path):
    write_entrypoint(tmp_path, SERVER_ENTRYPOINT="")
    (tmp_path / "serve").write_text("#!/bin/sh\nexit 7\n")
    (tmp_path / "serve").chmod(0o755)
    variables = ISOLATED | {"PATH": f"{tmp_path}:/usr/bin:/bin", "HEADROOM_LISTEN": "127.0.0.1:0"}

    assert subprocess.run([tmp_path / "entrypoint", "serve"], env=variables).returncode == 7


def test_each_alarm_watches_a_metric_that_a_filter_makes():
    made = [
        (m["MetricNamespace"], m["MetricName"]) for rule in FILTERS for m in rule["MetricTransformations"]
    ]
    assert len(ALARMS) == 3
    assert all((alarm["Namespace"], alarm["MetricName"]) in made for alarm in ALARMS)
