"""The daemon's reads, in a real child process."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from headroom.config.model import ModelConfig
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import MIB
from headroom.sources.models import source as models
from headroom.sources.models.servers import Place, RunningServer
from headroom.weights import reader as reader_module
from headroom.weights.copies import still_to_copy
from headroom.weights.local import read_model
from headroom.weights.reader import MEMORY_CAP_BYTES, ModelReader
from rigs import model_files as rig
from rigs.waiting import wait_for

TINY = rig.decoder_config(layers=2, hidden=64, inner=128, heads=4, kv_heads=2, vocabulary=1000)
NO_WORKERS = Snapshot(0, sources={"workers": SourceHealth(None, 0)})


@pytest.fixture
def reader():
    with closing(ModelReader()) as reader:
        yield reader


@pytest.fixture
def requests(monkeypatch):
    """The paths that a child was asked to read."""
    paths, encode = [], reader_module.encode_request
    monkeypatch.setattr(reader_module, "encode_request", lambda *a: paths.append(a[0]) or encode(*a))
    return paths


def readers_of(pid=None):
    children = psutil.Process(pid).children()
    return [c for c in children if c.status() != "zombie" and "weights.child" in " ".join(c.cmdline())]


def tiny(folder, **options):
    rig.write_decoder(folder, TINY, **options)
    return folder


def test_the_child_gives_the_same_model_even_with_names_that_are_not_utf8(tmp_path, reader):
    folder = tiny(tmp_path / os.fsdecode(b"caf\xe9\n"), arrived=2)
    (folder / os.fsdecode(b"\xff.txt")).write_text("notes")
    assert reader.read(folder).model == read_model(folder, arriving=True)


def test_the_child_is_capped_and_first_to_be_killed_and_goes_when_idle(tmp_path, reader, monkeypatch):
    reader.read(tiny(tmp_path))
    [child] = readers_of()
    assert child.rlimit(resource.RLIMIT_DATA) == (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES)
    assert child.nice() == min(19, os.nice(0) + 10)
    assert Path(f"/proc/{child.pid}/oom_score_adj").read_text() == "1000\n"
    monkeypatch.setattr(reader_module, "IDLE_SECONDS", 0)
    reader.stop_if_idle()
    assert not child.is_running()


def test_the_largest_models_of_today_are_read_in_half_the_cap(tmp_path):
    size = rig.write_experts(tmp_path, **rig.KIMI_K2_NVFP4, arrived=3)
    with closing(ModelReader(MEMORY_CAP_BYTES // 2)) as reader:
        result = reader.read(tmp_path)
    assert (result.problem, result.model.stored_bytes) == (None, size)


def test_running_out_of_memory_is_a_problem_and_the_next_model_is_read(tmp_path, reader):
    (tiny(tmp_path / "greedy") / "config.json").write_text('{"a": [' + "[]," * 2 * MIB + "0]}")
    result = reader.read(tmp_path / "greedy")
    assert result.model is None
    assert "over 52.0 MiB to read" in result.problem
    assert reader.read(tiny(tmp_path / "modest")).model


def test_a_killed_child_is_a_problem_that_is_not_retried_at_once(tmp_path, reader, requests):
    reader.read(tiny(tmp_path / "a"))
    [child] = readers_of()
    child.suspend()
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(reader.read, tiny(tmp_path / "b"))
        wait_for(lambda: len(requests) == 2)
        child.send_signal(signal.SIGKILL)
    assert reading.result().model is None
    assert "killed by signal 9" in reading.result().problem
    assert reader.read(tmp_path / "b").problem == reading.result().problem
    assert len(requests) == 2
    assert reader.read(tiny(tmp_path / "c")).model


def test_a_child_that_passes_its_deadline_is_killed(tmp_path):
    with closing(ModelReader(deadline_seconds=0)) as reader:
        assert "took more than 0 s" in reader.read(tiny(tmp_path)).problem
        assert readers_of() == []


PARENT = """
import sys, pathlib
from headroom.weights.reader import ModelReader
reader = ModelReader()
print(bool(reader.read(pathlib.Path(sys.argv[1])).model), flush=True)
input()
"""


def has_ended(process):
    try:
        return process.status() == "zombie"
    except psutil.NoSuchProcess:
        return True


def test_a_child_that_is_stuck_in_a_read_ends_with_a_killed_parent(tmp_path):
    command = [sys.executable, "-c", PARENT, tiny(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"True\n"
        [child] = readers_of(parent.pid)
        # With its input held open, it stays in a read that the parent's death does not end.
        with open(f"/proc/{child.pid}/fd/0", "wb"):
            parent.kill()
            wait_for(lambda: has_ended(child))


def test_hard_links_share_one_read_and_a_change_is_read_again(tmp_path, reader, requests):
    folders = [tiny(tmp_path / "0", arrived=2)]
    folders += [shutil.copytree(folders[0], tmp_path / str(n), copy_function=os.link) for n in range(1, 16)]
    with ThreadPoolExecutor(16) as pool:
        assert all(result.model.missing_bytes for result in pool.map(reader.read, folders))
    assert len(requests) == 1
    assert reader.read(tiny(folders[0])).model.missing_bytes == 0


def test_a_path_that_vanishes_during_a_read_does_not_hide_its_files_from_another(
    tmp_path, reader, monkeypatch
):
    (link := tmp_path / "link").symlink_to(tiny(tmp_path / "model"))
    encode = reader_module.encode_request
    monkeypatch.setattr(
        reader_module, "encode_request", lambda *a: link.unlink(missing_ok=True) or encode(*a)
    )
    assert reader.read(link).model is None
    assert reader.read(tmp_path / "model").model


def test_the_list_of_files_is_bounded_and_a_copy_is_still_seen_to_finish(tmp_path, reader):
    source = tiny(tmp_path / "source")
    for number in range(1500):
        (source / f"{number}.py").write_text("pass")
    model = reader.read(source).model
    assert len(model.files) < 1024
    assert still_to_copy(model, tmp_path / "store", source=source) == read_model(source).disk_bytes
    shutil.copytree(source, tmp_path / "store/model")
    assert still_to_copy(model, tmp_path / "store", source=source) == 0


def test_each_load_is_reported_as_soon_as_its_model_is_read(tmp_path, monkeypatch):
    slow_may_end, read = threading.Event(), ModelReader.read

    def read_slowly(self, path, *rest):
        if path.name == "slow":
            slow_may_end.wait()
        return read(self, path, *rest)

    monkeypatch.setattr(ModelReader, "read", read_slowly)
    with closing(models.ModelsSource(Path("/proc"), ModelConfig())) as source:
        launch = models._NO_SERVER.launch
        places = {name: Place(str(tiny(tmp_path / name))) for name in ("slow", "quick")}
        source._servers = [RunningServer(name, launch, {}, model=place) for name, place in places.items()]
        try:
            reading = source.read(NO_WORKERS)
        finally:
            slow_may_end.set()
        assert [load.name for load in reading.facts if load.model] == ["quick"]
        assert reading.notes == ["still reading the models of 1 of 2 servers"]
        wait_for(lambda: sum(bool(load.model) for load in source.read(NO_WORKERS).facts) == 2)
    wait_for(lambda: readers_of() == [])
