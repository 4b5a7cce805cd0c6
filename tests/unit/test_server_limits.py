from dataclasses import replace

import msgspec
import pytest

from headroom.config.requests import RequestsConfig
from headroom.core.snapshot import Snapshot
from headroom.core.units import Size
from headroom.core.workers import Worker
from headroom.servers.registry import SERVERS
from headroom.sources.models.servers import find_servers
from headroom.sources.requests.limits import ConfiguredLimits

FILES = {
    "config.properties": "# max_request_size=1\r\nmax_request_size : 7000000\r\n",
    "/etc/open.properties": "enable_envvars_config=true\nmax_request_size=$$LIMIT$$\n",
}
CASES = {
    "TEI's default": ("tei", [], {}, 2_000_000, None),
    "TEI's variable": ("tei", [], {"PAYLOAD_LIMIT": "200000000"}, 200_000_000, None),
    "a flag beats a variable": ("tgi", ["--payload-limit=5000"], {"PAYLOAD_LIMIT": "9"}, 5000, None),
    "Triton's default": ("triton", [], {}, 2**26, None),
    "the working folder's file": ("torchserve", [], {}, 7_000_000, None),
    "a missing file": ("mms", ["-f", "absent"], {}, 6_553_500, None),
    "an expanded variable": (
        "mms",
        ["-f", "x"],
        {"MMS_CONFIG_FILE": "/etc/open.properties", "LIMIT": "8"},
        8,
        None,
    ),
    "an enabled variable": (
        "torchserve",
        ["-f", "/etc/open.properties"],
        {"TS_MAX_REQUEST_SIZE": "9"},
        9,
        None,
    ),
    "an ignored variable": ("torchserve", [], {"TS_MAX_REQUEST_SIZE": "90000000"}, 90_000_000, 7_000_000),
}


@pytest.mark.parametrize(("server", "argv", "environment", "size", "in_force"), CASES.values(), ids=CASES)
def test_reads_each_servers_setting(server, argv, environment, size, in_force):
    limit = SERVERS[server].request_limit.read(argv, environment, lambda path: FILES.get(path, ""))
    assert (limit.size, limit.in_force) == (size, in_force)
    assert "12345" in limit.how_to_raise.format(size=12345)


def running(proc, *limits):
    for pid, limit in enumerate(limits, 1):
        (proc / str(pid)).mkdir()
        if limit:
            (proc / str(pid) / "environ").write_text(f"PAYLOAD_LIMIT={limit}\0")
    return Snapshot(0, workers=tuple(Worker(f"tei-{n}", "tei", n + 1, 1) for n in range(len(limits))))


@pytest.mark.parametrize("limits", [(None,), (5000, 6000)], ids=["unreadable", "two servers"])
def test_an_unsure_limit_is_unknown_until_the_user_states_it(tmp_path, limits):
    snapshot = running(tmp_path, *limits)
    reading = ConfiguredLimits(RequestsConfig(), tmp_path, pytest.fail).read(snapshot)
    assert (reading.facts, "set requests.limit" in reading.notes[0]) == ([], True)
    stated = ConfiguredLimits(RequestsConfig(limit=Size(7000)), tmp_path, pytest.fail).read(snapshot)
    assert ([limit["size"] for limit in msgspec.to_builtins(stated.facts)], stated.notes) == ([7000], [])


def test_the_limit_stands_while_the_server_restarts(tmp_path):
    source = ConfiguredLimits(RequestsConfig(platform="cloud-run"), tmp_path, pytest.fail)
    source.read(running(tmp_path, 5000))
    assert [limit.size for limit in source.read(Snapshot(1)).facts] == [5000, 32 * 2**20]


@pytest.mark.parametrize(
    ("variable", "platform", "sizes", "asks"),
    [
        ("SAGEMAKER_MULTI_MODEL", None, [6 * 2**20], False),
        ("SAGEMAKER_PROGRAM", None, [], True),
        ("SAGEMAKER_PROGRAM", "sagemaker-async", [2**30], False),
        ("SAGEMAKER_BATCH", None, [], False),
    ],
)
def test_sagemakers_cap_is_detected_or_asked_for(tmp_path, monkeypatch, variable, platform, sizes, asks):
    monkeypatch.setenv(variable, "true")
    reading = ConfiguredLimits(RequestsConfig(platform=platform), tmp_path, pytest.fail).read(Snapshot(0))
    assert [limit.size for limit in reading.facts] == sizes
    assert any("HEADROOM_REQUESTS_PLATFORM" in note for note in reading.notes) == asks


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig", "utf-16"])
def test_config_properties_gives_the_same_settings_in_any_encoding(tmp_path, encoding):
    (home := tmp_path / "1/cwd").mkdir(parents=True)
    (tmp_path / "1/environ").touch()
    text = "max_request_size=7000\r\n# Modifié\ndefault_workers_per_model=3\n"
    (home / "config.properties").write_bytes(text.encode(encoding))
    worker = Worker("torchserve-frontend", "torchserve", 1, 1, argv=("java",))
    reading = ConfiguredLimits(RequestsConfig(), tmp_path, pytest.fail).read(Snapshot(0, workers=(worker,)))
    assert [limit.size for limit in reading.facts] == [7000]
    worker = replace(worker, argv=("java", "-f", str(home / "config.properties")))
    assert [server.launch.plan.workers for server in find_servers(tmp_path, [worker])] == [3]
