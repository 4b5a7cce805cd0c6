"""The one file watcher, and those who use it, against the kernel's inotify."""

import json
import os
import struct
import threading
import tracemalloc

import pytest

from headroom._released.model_folder import ModelFolder
from headroom.core.units import KIB
from headroom.sources import file_events
from headroom.sources.file_events import MAX_WATCHES, FolderWatches
from headroom.sources.logs.follow import LogFollower
from headroom.sources.models import folder as model_folder
from headroom.sources.models.folder import MAX_WATCHED_FOLDERS
from rigs.descriptors import inotify_watches, open_files
from rigs.waiting import wait_for


@pytest.fixture(autouse=True)
def own_watcher(monkeypatch):
    """Other tests' sources may still hold watches."""
    monkeypatch.setattr(file_events, "_WATCHER", file_events._Watcher())


def folders(top, count):
    for number in range(count):
        (top / str(number)).mkdir(parents=True)
    return [str(top / str(number)) for number in range(count)]


def write_model(folder):
    header = json.dumps({"w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))


def test_all_owners_share_one_instance_one_thread_and_a_limit(tmp_path):
    instances, watches = len(open_files("anon_inode:inotify")), inotify_watches()
    threads = set(threading.enumerate())
    owners = {folder: FolderWatches(["create"], print) for folder in folders(tmp_path, MAX_WATCHES + 20)}
    assert sum(owner.add(folder) for folder, owner in owners.items()) == MAX_WATCHES
    assert inotify_watches() == watches + MAX_WATCHES
    assert len(open_files("anon_inode:inotify")) == instances + 1
    assert len(set(threading.enumerate()) - threads) == 1
    for owner in owners.values():
        owner.clear()
    assert inotify_watches() == watches


def test_a_folder_stays_watched_for_the_owners_that_remain(tmp_path):
    heard = []
    faulty = FolderWatches(["create"], lambda folder: 1 / 0)
    staying, leaving = FolderWatches(["create"], heard.append), FolderWatches(["delete"], heard.append)
    assert all(owner.add(str(tmp_path)) for owner in (faulty, staying, leaving))
    leaving.clear()
    for number in range(100):
        (tmp_path / str(number)).touch()
    assert wait_for(lambda: heard) == [str(tmp_path)]


def test_new_files_beside_a_log_and_under_a_model_leave_memory_level(tmp_path):
    write_model(tmp_path)
    follower, folder = LogFollower(tmp_path / "server.log"), ModelFolder(tmp_path, None, "main")
    list(follower.read())
    folder.refresh()
    tracemalloc.start()
    try:
        for number in range(5000):
            os.mknod(f"{tmp_path}/sample-{number}.json")
        (tmp_path / "server.log").touch()
        wait_for(lambda: open_files(tmp_path / "server.log"), "the hint to be heard")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        follower.close()
        folder.close()
    assert peak < 200 * KIB


def test_a_model_folder_takes_few_watches_and_none_once_refused(tmp_path):
    before = inotify_watches()
    write_model(tmp_path)
    folders(tmp_path / ".cache", 500)
    folder = ModelFolder(tmp_path, None, "main")
    folder.refresh()
    assert folder.model
    assert inotify_watches() == before + MAX_WATCHED_FOLDERS

    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    wait_for(lambda: folder.refresh() or folder.problem)
    assert inotify_watches() == before


def test_a_model_that_arrives_in_a_new_subfolder_is_heard_of(tmp_path, monkeypatch):
    monkeypatch.setattr(model_folder, "RESCAN_SECONDS", 3600)
    before, folder = inotify_watches(), ModelFolder(tmp_path, None, "main")
    folder.refresh()
    (tmp_path / "new").mkdir()
    wait_for(lambda: folder.refresh() or inotify_watches() == before + 2)
    write_model(tmp_path / "new")
    wait_for(lambda: folder.refresh() or folder.model)
    folder.close()
    assert inotify_watches() == before
