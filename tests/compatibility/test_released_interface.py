"""Everything in the first release's inventory is still there. Additions are free.

The inventory has what the release showed in ten seconds on the made-up machine. That leaves out the metrics
for bursts, for the forecast of inodes and for unknown pools.
"""

import json
import os
from contextlib import suppress

import pytest
import yaml

from compatibility import observe
from compatibility.machine import BODY_LIMIT_BYTES, GIB, RELEASED, Machine
from rigs.daemon import headroom

INVENTORY = {
    name: set(lines) for name, lines in json.loads((RELEASED / "inventory.json").read_text()).items()
}
IDENTITY = {"pod": "embed-0", "namespace": "serving", "node": "node-1", "host": "host-1", "team": "search"}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")) as made:
        yield made


@pytest.fixture(scope="module")
def daemon(machine):
    return machine.serve(machine.full_config())


def missing(part, seen):
    return sorted(INVENTORY[part] - seen)


def test_commands_keep_their_flags():
    assert missing("flags", observe.flags(INVENTORY["commands"])) == []


def test_variables_are_still_read():
    assert missing("variables", observe.variables_that_are_read(INVENTORY["variables"])) == []


@pytest.mark.extended
def test_variables_that_take_any_text_are_still_read(machine, tmp_path):
    names = ("pod", "namespace", "node", "host")
    env = {f"HEADROOM_IDENTITY_{name.upper()}": f"from-{name}" for name in names}

    assert headroom("notify", "--webhook", f"{machine.url}/notify", env=env).returncode == 0

    [alert] = next(body["alerts"] for path, _, body in machine.posts if path == "/notify")
    assert [alert["labels"][name] for name in names] == [f"from-{name}" for name in names]
    result = headroom("replay", os.devnull, env={"HEADROOM_CONFIG": str(tmp_path / "named.yaml")})
    assert "named.yaml" in result.stderr


@pytest.mark.extended
def test_commands_keep_their_json(machine):
    assert missing("command_outputs", observe.command_outputs(machine)) == []


@pytest.mark.extended
def test_the_daemon_keeps_its_routes_metrics_json_and_notifications(machine, daemon):
    seen = set()

    def has_shown_everything():
        machine.make_trouble()
        seen.update(observe.daemon_outputs(machine, daemon))
        return not missing("daemon_outputs", seen)

    with suppress(AssertionError):  # The assertion below says more than a timeout does.
        daemon.wait_for(has_shown_everything)

    assert missing("daemon_outputs", seen) == []
    printed = json.loads(headroom("status", "--json", "--url", daemon.url).stdout)
    assert printed.keys() == daemon.status().keys()


@pytest.mark.extended
def test_a_config_with_every_setting_loads_and_takes_effect(machine, daemon):
    written = observe.shape(yaml.safe_load(machine.full_config()), "")
    # The other receivers are written as bare URLs, and have the same settings as a webhook.
    settings = {key for key in INVENTORY["settings"] if "alertmanagers[]" not in key and "slack[]" not in key}
    assert {key for key in settings if f".{key}" not in written} == set()

    def posted(path):
        machine.make_trouble()
        return next((post for post in machine.posts if post[0] == path), None)

    _, headers, body = daemon.wait_for(lambda: posted("/webhook"), "a notification")
    assert (headers["X-Team"], headers["Authorization"]) == ("serving", "Bearer sesame")
    assert IDENTITY.items() <= body["alerts"][0]["labels"].items()
    assert "https://runbooks.example.com/headroom/" in json.dumps(body)

    def values(name, **labels):
        machine.make_trouble()
        return {sample.value for sample in daemon.samples(f"headroom_{name}", **labels)}

    for name, labels, expected in (
        ("capacity_bytes", {"kind": "volume"}, 20 * GIB),
        ("capacity_bytes", {"kind": "cgroup"}, GIB),
        ("floor_bytes", {"kind": "gpu"}, 64 * 2**20),
        ("floor_bytes", {"kind": "volume"}, int(0.02 * 20 * GIB)),
        ("request_limit_bytes", {"basis": "configured"}, 2_000_000),
        ("request_limit_bytes", {"basis": "probed"}, BODY_LIMIT_BYTES),
        ("kv_cache_used_ratio", {}, 0.5),
    ):
        daemon.wait_for(lambda: expected in values(name, **labels), f"{name} {labels}")  # noqa: B023
    daemon.wait_for((machine.folder / "termination-log").read_text, "the termination log")
