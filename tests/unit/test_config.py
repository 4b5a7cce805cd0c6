from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.config.load import load_config
from headroom.config.schema import Config
from headroom.core.errors import InputError

CLEAN = """\
interval: 250ms
state_dir: /var/lib/headroom
workers:
  discover: false
volumes:
  paths: [/data]
  budgets:
    - {path: /cache, size: 1Gi}
"""
SAME = {
    "BOM and CRLF": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "letter case and dashes": CLEAN.replace("state_dir", "State-Dir").replace("false", "No").encode(),
    "one item without brackets": CLEAN.replace("[/data]", "/data").encode(),
    "an empty section": f"---\n{CLEAN}log:\n\n".encode(),
    "long comments": ("# A note.\n" * 5000 + CLEAN).encode(),
    "other spellings": CLEAN.replace("1Gi", "1024 MiB").replace("250ms", "0.25").encode(),
}
ALIAS_BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
FAULTS = {
    "intervall: 1s": "line 1: intervall: no such setting; did you mean interval?",
    "log: {}\ninterval: soon": "line 2: interval: 'soon' is not a duration",
    "log: {}\ninterval: 1ms": "line 2: interval must be from 50ms to 5m",
    "interval: 1s\ninterval: 2s": "line 2: interval: is given twice",
    "interval:\xa01s\nlog: {}": "a no-break space",
    "interval:1s": "with a space after each colon",
    "interval: [1s]": "interval: takes one value",
    "listen: 9849": "listen must be HOST:PORT",
    "version: 2": "version: must be 1",
    "log:\n\tformat: json": "line 2: not valid YAML: indent with spaces",
    "log: {format: xml}": "log.format: must be one of text, json",
    "workers: {limit: 0}": "workers.limit: must be >= 1",
    "workers: {pids: [one]}": "workers.pids[0]: must be a whole number",
    "workers: {discover: maybe}": "workers.discover: must be true or false",
    "workers: {patterns: [{name: a}]}": "workers.patterns[0]: give process, command_line or both",
    "workers: {patterns: [{name: a, process: '('}]}": "process is not a regular expression",
    "volumes: {budgets: [{path: /a, size: 1}, {path: /a/, size: 2}]}": "volumes: budgets has /a twice",
    "volumes: {budgets: [{path: /a}]}": "volumes.budgets[0]: size is missing",
    "volumes: {paths: [" + "/a," * 1001 + "]}": "more than 1,000 items",
    "[" * 5000: "nested too deeply",
    "volumes: {paths: [" + "a," * 500_000 + "]}": "line 1: more than 20,000 keys and values",
    ALIAS_BOMB: "more than 20,000 keys and values, with aliases written out",
    f"volumes: {{exclude: [&a {'x' * 30_000}{', *a' * 9}]}}": "more than 262,144 characters",
    "listen: " + "ab " * 300_000: "a value is longer than 32,768 characters",
    "log: &a {<<: *a}": "an alias is inside its own anchor",
    "log: {<<: json}": "log: expected `name: value` lines",
    'listen: "\\UFFFFFFFF"': "not valid YAML",
    f"workers: {{patterns: [{{name: a, process: '{'(' * 5000}'}}]}}": "is not a regular expression",
    "workers:\n  pids:\n    -\n    - 0": "line 4: workers.pids[1]: must be >= 1",
    "model: {gpu_memory_fraction: half}": "model.gpu_memory_fraction: must be a number",
    "model: {workers: 1.5}": "model.workers: must be a whole number",
    "identity: {labels: {team: [a]}}": "identity.labels.team: takes one value",
    "#" * (2**20 + 1): "larger than 1 MiB",
}


def load(tmp_path, content, flags=None, environment=None):
    file = tmp_path / "headroom.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(file, flags, environment or {})


def test_reads_typed_values(tmp_path):
    config = load(tmp_path, CLEAN)

    assert (config.interval, config.state_dir) == (0.25, Path("/var/lib/headroom"))
    assert (config.workers.discover, config.volumes.paths) == (False, (Path("/data"),))
    assert [(budget.path, budget.size) for budget in config.volumes.budgets] == [(Path("/cache"), 2**30)]


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, CLEAN)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_gives_the_defaults(tmp_path, content):
    assert load(tmp_path, content) == Config()


@pytest.mark.parametrize(("content", "message"), FAULTS.items(), ids=FAULTS.values())
def test_an_error_names_the_key_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError) as error:
        load(tmp_path, content)
    assert str(error.value).startswith(str(tmp_path / "headroom.yaml"))
    assert message in str(error.value)


def test_numbers_and_text_keep_their_spellings(tmp_path):
    content = (
        "workers: {pids: [+5, 007, 10_000]}\nthresholds: {peak_ratio: .2}\nidentity: {pod: no, node: 1:30}"
    )

    config = load(tmp_path, content)

    assert (config.workers.pids, config.thresholds.peak_ratio) == ((5, 7, 10_000), 0.2)
    assert (config.identity.pod, config.identity.node) == ("no", "1:30")


def test_merge_keys_fill_in_what_a_mapping_leaves_out(tmp_path):
    content = """
    delivery:
      webhooks:
        - &a {url: 'http://a', severity: critical}
        - &b {url: 'http://b', severity: warning, token: t}
        - {URL: 'http://c', <<: *a}
        - {<<: [*a, *b]}
    """

    merged = load(tmp_path, content).delivery.webhooks[2:]

    assert [(hook.url, hook.severity, hook.token) for hook in merged] == [
        ("http://c", "critical", None),
        ("http://a", "critical", "t"),
    ]


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"HEADROOM_VOLUME": "[" * 5000}, "HEADROOM_VOLUME, line 1: nested too deeply"),
        ({"HEADROOM_VOLUME": "a," * 60_000}, "HEADROOM_VOLUME: volumes.paths: more than 1,000 items"),
        (dict.fromkeys(("HEADROOM_VOLUME", "HEADROOM_SLACK"), f"[{'a,' * 11_000}]"), "more than 20,000 keys"),
    ],
    ids=["nesting", "commas", "all variables together"],
)
def test_variables_have_the_limits_of_a_file(environment, message):
    with pytest.raises(InputError, match=message):
        load_config(environment=environment)


def test_a_syntax_error_does_not_quote_the_line(tmp_path):
    with pytest.raises(InputError) as error:
        load(tmp_path, "listen: 'hunter2\ninterval: 1s")
    assert "hunter2" not in str(error.value)


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    environment = {"HEADROOM_INTERVAL": "2s", "HEADROOM_STATE_DIR": "/env", "HEADROOM_VOLUME": "/a, /b"}

    config = load(tmp_path, CLEAN, {"--interval": "3s"}, environment)

    assert (config.interval, config.state_dir) == (3, Path("/env"))
    assert config.volumes.paths == (Path("/a"), Path("/b"))
    assert config.workers.discover is False


def test_a_variable_may_hold_a_list_of_sections():
    config = load_config(environment={"HEADROOM_VOLUMES_BUDGETS": "[{path: /c, size: 2KiB}]"})
    assert config.volumes.budgets[0].size == 2048


def test_a_bad_variable_is_named():
    with pytest.raises(InputError, match=r"^HEADROOM_INTERVAL: interval must be"):
        load_config(environment={"HEADROOM_INTERVAL": "1h"})


def test_variables_that_kubernetes_sets_for_a_service_are_ignored():
    environment = {
        "HEADROOM_PORT": "tcp://svc:9849",
        "HEADROOM_SERVICE_HOST": "svc",
        "HEADROOM_VERSION": "0.1",
    }
    assert load_config(environment=environment) == Config()


PIECES = ["interval", "workers", "patterns", "volumes", "budgets", "size", ": ", "\n", "  ", "- ", "[", "]"]
PIECES += ["{", "}", ", ", "&a ", "*a", "? ", "!!int ", "1s", "~", "'", "\0", "<<"]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_no_file_gives_anything_but_settings_or_one_clear_error(tmp_path_factory, content):
    with suppress(InputError):
        assert isinstance(load(tmp_path_factory.getbasetemp(), content), Config)
