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
from rigs.waiting import free_port, wait_for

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


def test_the_draft_model_that_a_command_names_is_read(tmp_path):
    for name, rows in (("model", 64), ("draft", 16)):
        rig.write_safetensors(tmp_path / name / "model.safetensors", {"up.weight": ("F32", (rows, 64))})
    argv = ("vllm", "serve", f"{tmp_path}/model", "--speculative-config", f'{{"model": "{tmp_path}/draft"}}')
    snapshot = replace(NO_WORKERS, workers=(Worker("vllm-server", "vllm", os.getpid(), MIB, argv=argv),))
    source = models.ModelsSource(Path("/proc"), ModelConfig())
    try:
        draft = wait_for(lambda: source.read(snapshot).facts[0].draft, "the draft")
    finally:
        source.close()
    assert draft.stored_bytes == 16 * 64 * 4


def launch_with_config(path):
    argv = ("vllm", "serve", "/m", f"--config={path}")
    [server] = servers.find_servers(
        Path("/proc"), [Worker("vllm-server", "vllm", os.getpid(), MIB, argv=argv)]
    )
    return server.launch


def test_a_config_file_that_cannot_be_read_leaves_no_shortage_certain(tmp_path):
    path = tmp_path / "vllm.yaml"
    assert launch_with_config(path).plan.has_unread_settings
    path.write_text("max-model-len: 2048")
    assert not launch_with_config(path).plan.has_unread_settings


def test_nested_keys_of_a_config_file_are_read_or_named(tmp_path):
    (path := tmp_path / "vllm.yaml").write_text(
        "limit_mm_per_prompt: {image: 0}\nspeculative_config: {model: org/small}\nhf-overrides: {a: {b: 1}}"
    )
    launch = launch_with_config(path)
    assert (launch.plan.media_items, launch.draft_model) == (0, "org/small")
    assert "--hf-overrides" in launch.unknown_flags
