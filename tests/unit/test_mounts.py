import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.facts.volumes import MountTable
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import SourceError
from headroom.sources.procfs import parse_stat
from headroom.sources.volumes.filesystems import View, group_by_filesystem
from headroom.sources.volumes.mounts import MAX_MOUNTS, Mount, parse_mountinfo, read_mountinfo, volume_of


def table(*mounts):
    return b"".join(b"%d %d 0:%d / %s rw shared:1 - tmpfs  rw\n" % (n, up, n, at) for n, up, at in mounts)


def test_covered_mounts_are_left_out():
    text = table(
        (1, 0, b"/"),
        (2, 1, b"/dev/shm"),
        (3, 2, b"/dev/shm"),
        (4, 1, b"/data/inner"),
        (5, 1, b"/data"),
        (6, 2, b"/dev/shm/buried"),
        (7, 5, b"/data/later"),
    )
    assert [mount.id for mount in parse_mountinfo(text)] == [1, 3, 5, 7]


def test_a_root_that_is_its_own_parent_is_visible():
    assert [mount.point for mount in parse_mountinfo(table((1, 1, b"/"), (2, 1, b"/a")))] == ["/", "/a"]


@given(st.binary(min_size=1).filter(lambda name: b"/" not in name))
def test_any_mount_point_reads_back(name):
    escaped = b"".join(b"\\%03o" % byte if byte in b" \t\n\\" else bytes([byte]) for byte in name)
    [mount] = parse_mountinfo(table((1, 0, b"/" + escaped)))
    assert (os.fsencode(mount.point), mount.fstype) == (b"/" + name, "tmpfs")


@given(st.binary(max_size=15))
def test_any_process_name_reads_back(name):
    stat = parse_stat(b"7 (" + name + b") S 3 " + b"0 " * 17 + b"99 0 0\n")
    assert (os.fsencode(stat.name), stat.parent, stat.start_ticks) == (name, 3, 99)


def test_a_path_draws_on_its_nearest_mount_or_a_tighter_budget():
    room = {"/": 50, "/data": 90, "budget:/data/cache": 5, "w:/data": 70}
    ids = {name: PoolId("volume", name) for name in room}
    snapshot = Snapshot(
        0,
        pools={ids[name]: Pool(ids[name], 100, 100 - free, free) for name, free in room.items()},
        facts=(
            MountTable(frozenset(), {"/": ids["/"], "/data": ids["/data"], "/proc": None}),
            MountTable(frozenset([7]), {"/data": ids["w:/data"]}),
        ),
    )

    assert volume_of("/database", snapshot).id.name == "/"
    assert volume_of("/data/new/file", snapshot).id.name == "/data"
    assert volume_of("/data/cache/x", snapshot).id.name == "budget:/data/cache"
    assert volume_of("/data/x", snapshot, pid=7).id.name == "w:/data"
    assert volume_of("/proc/x", snapshot) is None


def test_an_overlays_layers_are_not_kept_and_too_many_mounts_are_refused(tmp_path):
    path = tmp_path / "mountinfo"
    overlay = b"2 1 0:2 / /a,workdir=b rw - overlay overlay ro%s,xino=off\n"
    path.write_bytes(
        overlay % (b",lowerdir=" + b"/layer:" * 500 + b",upperdir=/u,workdir=/w") + table((1, 0, b"/"))
    )
    assert read_mountinfo(path) == overlay % b"" + table((1, 0, b"/"))
    path.write_bytes(table((1, 0, b"/")) * (MAX_MOUNTS + 1))
    with pytest.raises(SourceError, match="more than 20,000 mounts"):
        read_mountinfo(path)


def test_each_filesystem_is_asked_once_however_many_overlays_there_are(monkeypatch):
    asked, figures = [], os.statvfs("/")
    monkeypatch.setattr(os, "statvfs", lambda path: asked.append(path) or figures)
    kinds = ["overlay"] * 200 + ["ext4"]
    views = [View(Mount(n, 0, f"0:{n}", "/", f"/{n}", kind, frozenset())) for n, kind in enumerate(kinds)]
    assert list(map(len, group_by_filesystem(views))) == [len(asked)] == [201]
