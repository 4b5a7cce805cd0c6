from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.storage.slots import SLOT_BYTES, SlotFile


def reread(path):
    with closing(SlotFile(path)) as file:
        return file.read()


@settings(max_examples=30)
@given(position=st.integers(0, 28), byte=st.integers(1, 255))
def test_a_spoiled_write_leaves_the_one_before(tmp_path_factory, position, byte):
    path = tmp_path_factory.mktemp("state") / "file"
    with closing(SlotFile(path)) as file:
        file.reserve()
        for data in (b"first", b"old", b"new"):
            file.write(data, sync=False)
    assert reread(path) == b"new"
    content = bytearray(path.read_bytes())
    content[SLOT_BYTES + position] ^= byte
    path.write_bytes(content)
    assert reread(path) == b"old"


@pytest.mark.parametrize("content", [b"", b"head", b"headroom" + b"\xff" * 100])
def test_another_kind_of_file_holds_nothing(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert reread(tmp_path / "file") is None


def test_two_daemons_cannot_share_one(tmp_path):
    with closing(SlotFile(tmp_path / "file")), pytest.raises(OSError, match="another headroom"):
        SlotFile(tmp_path / "file")
