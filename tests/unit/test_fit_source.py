import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from headroom.config.model import ModelConfig
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import MIB
from headroom.core.workers import Worker
from headroom.servers.registry import SERVERS
from headroom.sources.base import SourceError
from headroom.sources.models import kv_cache, servers
from headroom.sources.models import source as models
from rigs import model_files as rig
from rigs.waiting import free_port

NO_WORKERS = Snapshot(0, sources={"workers": SourceHealth(None, 0)})


def test_sagemakers_copy_is_expected_once_its_store_exists_and_until_it_is_done(tmp_path, monkeypatch):
    loader = replace(SERVERS["mms"].loader, copies_to=str(store := tmp_path / "store"))
    monkeypatch.setitem(SERVERS, "mms", replace(SERVERS["mms"], loader=loader))
    weights = rig.write_safetensors(tmp_path / "model/model.safetensors", {"up.weight": ("F32", (64, 64))})
    source = models.ModelsSource(Path("/proc"), ModelConfig(search=(weights.parent,)))

    def copies():
        [load] = source.read(NO_WORKERS).facts
        return [write.size for write in load.writes if write.verb == "copy"]

    assert copies() == []
    store.mkdir()
    assert copies() == [os.path.getsize(weights)]
    shutil.copytree(weights.parent, store / "model")
    assert copies() == [0]
    shutil.rmtree(store / "model")
    assert copies() == [0]  # A clean-up afterwards is no new demand.
    source.close()


def load_of(path, snapshot=NO_WORKERS):
    source = models.ModelsSource(Path("/proc"), ModelConfig(path=path))
    try:
        [load] = source.read(snapshot).facts
        return load
    finally:
        source.close()


@pytest.mark.parametrize(
    ("files", "reason"), [(None, "missing"), ((), "no weights"), (("a", "b"), "2 models")]
)
def test_a_configured_model_that_is_missing_empty_or_ambiguous_has_a_problem(tmp_path, files, reason):
    folder = tmp_path / "model"
    if files is not None:
        folder.mkdir()
    for name in files or ():
        rig.write_sparse(folder / f"{name}.gguf", *rig.gguf_header({}, {"w": (32, 32)}))
    assert reason in load_of(folder).problem


@pytest.mark.parametrize(
    ("young_seconds", "rss", "is_its"), [(0, MIB, False), (10**9, MIB, True), (0, 200 * MIB, True)]
)
def test_an_old_and_small_web_server_is_not_the_configured_models(
    tmp_path, monkeypatch, young_seconds, rss, is_its
):
    monkeypatch.setattr(servers, "YOUNG_SECONDS", young_seconds)
    rig.write_safetensors(tmp_path / "model.safetensors", {"up.weight": ("F32", (8192, 8192))})
    worker = Worker("gunicorn", "gunicorn", os.getpid(), rss)
    assert bool(load_of(tmp_path, replace(NO_WORKERS, workers=(worker,))).processes) == is_its


def test_a_server_that_is_not_listening_is_given_time_to_start(monkeypatch):
    url = f"http://127.0.0.1:{free_port()}/metrics"
    reading = kv_cache.KvCacheSource(url).read(NO_WORKERS)
    assert not reading.facts
    assert "waiting for the server" in reading.notes[0]

    monkeypatch.setattr(kv_cache, "START_UP_SECONDS", 0)
    with pytest.raises(SourceError, match="refused"):
        kv_cache.KvCacheSource(url).read(NO_WORKERS)
