import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from headroom.config.model import ModelConfig
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.servers.registry import SERVERS
from headroom.sources.base import SourceError
from headroom.sources.models import kv_cache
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


def test_a_server_that_is_not_listening_is_given_time_to_start(monkeypatch):
    url = f"http://127.0.0.1:{free_port()}/metrics"
    reading = kv_cache.KvCacheSource(url).read(NO_WORKERS)
    assert not reading.facts
    assert "waiting for the server" in reading.notes[0]

    monkeypatch.setattr(kv_cache, "START_UP_SECONDS", 0)
    with pytest.raises(SourceError, match="refused"):
        kv_cache.KvCacheSource(url).read(NO_WORKERS)
