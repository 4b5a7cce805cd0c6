import json

import pytest

import headroom
from headroom.config.load import load_config
from headroom.core.errors import InputError
from headroom.core.pools import PoolId
from headroom.core.reserve import Reserve, parse_reserve
from headroom.core.units import GIB
from rigs.daemon import headroom as run

SPELLINGS = {
    "15%": Reserve(percent=15),
    " 7.5 % ": Reserve(percent=7.5),
    "10GiB": Reserve(amount=10 * GIB),
    "10gi": Reserve(amount=10 * GIB),
    "500M": Reserve(amount=500_000_000),
    "0": Reserve(),
}
REFUSALS = {"0.15": "like 15%", "100%": "under 100%", "-5%": "neither", "7,5%": "neither", "lots": "neither"}


@pytest.mark.parametrize(("text", "expected"), SPELLINGS.items())
def test_reads_a_share_or_a_size(text, expected):
    assert parse_reserve(text) == expected


@pytest.mark.parametrize(("text", "words"), REFUSALS.items())
def test_a_bad_reserve_names_its_flag_and_its_cause(text, words):
    with pytest.raises(InputError, match=f"--reserve.*{words}"):
        load_config(flags={"--reserve": text}, environment={})


def test_the_first_matching_entry_wins_over_the_general_reserve():
    entries = '[{pool: /data, reserve: 0}, {pool: "/d*", reserve: 1Gi, inodes: 5%}]'
    volumes = load_config(
        environment={"HEADROOM_RESERVE": "15%", "HEADROOM_VOLUMES_RESERVES": entries}
    ).volumes

    assert volumes.reserve_of(PoolId("volume", "/data")) == Reserve()
    assert volumes.reserve_of(PoolId("volume", "/disk")) == Reserve(amount=GIB)
    assert volumes.reserve_of(PoolId("volume", "/data", "inodes")) == Reserve(percent=5)
    assert volumes.reserve_of(PoolId("volume", "/")) == Reserve(percent=15)
    assert volumes.reserve_of(PoolId("volume", "/", "inodes")) is None


@pytest.fixture
def fill_to_86_percent(tmp_path):
    """From 40 %, over five days."""
    rows = (f"{1_700_000_000 + 600 * i},{int((40 + 46 * i / 720) * GIB)},{100 * GIB}" for i in range(721))
    (tmp_path / "fill.csv").write_text("time,used,capacity\n" + "\n".join(rows))
    return tmp_path / "fill.csv"


@pytest.mark.parametrize("reserve", ["15%", "15GiB"])
def test_replay_pages_before_the_reserve_and_not_without_it(fill_to_86_percent, reserve):
    def pages(**options):
        return [
            a
            for a in headroom.replay(fill_to_86_percent, **options).as_json()["alerts"]
            if a["severity"] == "critical"
        ]

    assert pages(kind="volume") == []
    assert pages(reserve=reserve, kind="host") == []
    assert pages(reserve=reserve)


def test_the_command_takes_the_reserve_from_its_flag_or_the_config(fill_to_86_percent, tmp_path):
    (tmp_path / "c.yaml").write_text("volumes: {reserve: 15%}")
    arguments = ("replay", fill_to_86_percent, "--json", "--kind", "volume")

    flagged, configured = (
        run(*arguments, "--reserve", "15%"),
        run(*arguments, "--config", tmp_path / "c.yaml"),
    )

    assert any(alert["severity"] == "critical" for alert in json.loads(flagged.stdout)["alerts"])
    assert flagged.stdout == configured.stdout


def test_a_reserve_of_the_whole_volume_is_refused(fill_to_86_percent):
    with pytest.raises(InputError, match="leaves nothing"):
        headroom.replay(fill_to_86_percent, reserve="1TiB")
