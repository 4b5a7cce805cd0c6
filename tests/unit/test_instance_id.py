"""EC2's instance id, from a file as the kernel's dmi-id driver writes it."""

import pytest

from headroom.config.identity import Identity
from headroom.config.load import load_config
from headroom.notify.identity import identity_labels

ID = "i-0af01c0123456789a"
TAGS = {
    "Nitro": (f"{ID}\n".encode(), ID),
    "padded": (f"{ID}   \n".encode(), ID),
    "a short id": (b"i-1a2b3c4d\n", "i-1a2b3c4d"),
    "a blank tag": (b"\n", None),
    "another maker's": (b"Default string\n", None),
    "only begins like one": (f"{ID}-rack7\n".encode(), None),
    "not text": (b"\xff\xfe\n", None),
    "no DMI": (None, None),
}


@pytest.mark.parametrize(("tag", "expected"), TAGS.values(), ids=TAGS)
def test_only_an_instance_id_becomes_the_label(tmp_path, tag, expected):
    if tag is not None:
        (tmp_path / "tag").write_bytes(tag)

    for identity in (Identity(), Identity(pod="p")):
        assert identity_labels(identity, {}, asset_tag_file=tmp_path / "tag").get("instance_id") == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("{instance_id: i-given}", "i-given"),
        ("{labels: {instance_id: own}}", "own"),
        ("{instance_id: ''}", None),
    ],
)
def test_a_setting_replaces_or_removes_it(tmp_path, settings, expected):
    (tmp_path / "tag").write_text(ID)
    (tmp_path / "headroom.yaml").write_text(f"identity: {settings}")
    identity = load_config(environment={"HEADROOM_CONFIG": str(tmp_path / "headroom.yaml")}).identity

    assert identity_labels(identity, {}, asset_tag_file=tmp_path / "tag").get("instance_id") == expected
