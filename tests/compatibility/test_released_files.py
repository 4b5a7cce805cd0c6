"""The files that the first release left when it was killed show what they showed in that release."""

import json

import pytest

from compatibility import observe
from compatibility.machine import RELEASED, STORED_FILES, Machine

STORED = json.loads((RELEASED / "stored.json").read_text())


@pytest.fixture(scope="module")
def reopened(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")) as machine:
        daemon = machine.reopen_stored_files(STORED["killed_at"])
        contents = observe.stored_contents(daemon, STORED["killed_at"])
        assert "starting without" not in daemon.log
        return contents


def leaves(value, path=""):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, inner in pairs for key, leaf in leaves(inner, f"{path}/{name}").items()}
    return {path: value}


@pytest.mark.extended
@pytest.mark.parametrize("name", STORED_FILES)
def test_opens_whole(reopened, name):
    expected, found = leaves(STORED["contents"][name]), leaves(reopened[name])

    assert len(expected) > 10
    # Times pass through the offset between two clocks, which is measured anew at each start.
    for key, value in expected.items():
        if key == "/evidence/0":  # A stored log line may hold a secret, so only its known parts are shown.
            assert "CUDA out of memory. Tried to allocate 2.00 GiB" in found[key]
            continue
        assert found.get(key) == (pytest.approx(value, abs=0.2) if isinstance(value, float) else value), key
