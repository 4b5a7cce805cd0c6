"""Under a real kernel and the sidecar's real memory limit, every heavy load at once kills nothing."""

from dataclasses import replace

import pytest

from rigs.overload_guest import overload_in_guest
from rigs.overload_inputs import Sizes, write_inputs

pytestmark = pytest.mark.extended


@pytest.mark.timeout(1200)
def test_the_daemon_lives_through_every_load_at_once(tmp_path):
    # The guest reads the tree over 9p, and would not get through more of it.
    write_inputs(tmp_path / "inputs", replace(Sizes(), hard_links=50_000))

    result = overload_in_guest(tmp_path, tmp_path / "inputs", factor=1, seconds=45)

    assert result["oom_kills"] == 0
    assert result["peak_mib"] < 64
    assert result["secrets_repeated"] == 0
    assert any(not load.get("problem") for load in result["loads"]), "no model was read"
    assert all(result["done"].values()), "a load never ran"
