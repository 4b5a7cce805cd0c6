import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.config.model import ModelConfig
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import GIB, MIB
from headroom.core.workers import Worker
from headroom.sources.models.open_models import mapped_weights, open_model
from headroom.sources.models.source import ModelsSource
from rigs import model_files as rig
from rigs.waiting import wait_for

PROC = Path("/proc")
HOLDS = {
    "open": "file = open(path, 'rb')",
    "mapped": "file = open(path, 'rb'); held = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\n"
    "os.closerange(3, 64)",
    "written": "file = open(path, 'r+b'); held = mmap.mmap(file.fileno(), 0)",
}
TENSORS = {"up.weight": ("F32", (2048, 1024))}


@pytest.fixture
def hold(spawn, tmp_path):
    def start(path, how="open", library=None):
        code = f"import mmap, os, sys; path = sys.argv[1]\n{HOLDS[how]}\nprint(flush=True); input()\n"
        if library:
            (tmp_path / library).write_bytes(b"x")
            mapping = f"mmap.mmap(os.open({str(tmp_path / library)!r}, os.O_RDONLY), 0, prot=mmap.PROT_READ)"
            code = f"import mmap, os; library = {mapping}\n{code}"
        code += "os.closerange(3, 64); print(flush=True); input()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = spawn(sys.executable, "-S", "-c", code, path, **pipes)
        process.stdout.readline()
        return process

    return start


@pytest.mark.parametrize("how", ["open", "mapped"])
def test_a_checkpoint_is_its_folder_and_a_lone_file_is_itself(tmp_path, hold, how):
    lone = rig.write_safetensors(tmp_path / "my models/a.safetensors", TENSORS)
    shard = rig.write_safetensors(tmp_path / "llm/model-00002-of-00003.safetensors", TENSORS)
    shard.with_name("config.json").write_text("{}")
    assert open_model(PROC, hold(lone, how).pid).path == str(lone)
    assert open_model(PROC, hold(shard, how).pid).path == str(shard.parent)


def test_a_blob_of_the_hubs_cache_is_its_repository(tmp_path, hold):
    blob = rig.write_safetensors(tmp_path / "models--org--name/blobs" / ("ab" * 32), TENSORS)
    assert open_model(PROC, hold(blob).pid).path == str(tmp_path / "models--org--name")


@pytest.mark.parametrize(
    ("name", "size", "how"),
    [
        ("model.safetensors", 8 * MIB, "written"),
        ("index.bin", 8 * MIB, "mapped"),
        ("optimizer.pt", 8 * MIB, "open"),
        ("site.pth", 100, "open"),
    ],
)
def test_other_files_are_no_model(tmp_path, hold, name, size, how):
    rig.write_sparse(tmp_path / name, b"x", size)
    assert open_model(PROC, hold(tmp_path / name, how).pid) is None


@given(st.lists(st.sampled_from([b" ", b"\n", b"-", b"7f", b"r--p ", b"/a.gguf", b"\xff", b"0 0 0 "])))
def test_any_text_is_read_as_maps(parts):
    assert all(path.endswith(".gguf") for _, path in mapped_weights(b"".join(parts)))


def read_loads(source, *processes):
    workers = tuple(
        Worker(f"main.py-{slot}", None, process.pid, GIB, unrecognised=True)
        for slot, process in enumerate(processes)
    )
    reading = source.read(Snapshot(0, workers=workers, sources={"workers": SourceHealth(None, 0)}))
    return reading.facts


def loads(source, *processes):
    return {load.name: (load.path, list(load.processes)) for load in read_loads(source, *processes)}


@pytest.mark.parametrize("how", ["open", "mapped"])
@pytest.mark.parametrize(
    ("library", "is_judged"), [("libtorch_cpu.so", True), ("libcuda.so.1", True), ("libzstd.so.1", False)]
)
def test_a_model_is_judged_only_in_a_process_that_can_run_it(tmp_path, hold, how, library, is_judged):
    path = rig.write_safetensors(tmp_path / "a.safetensors", TENSORS)
    with closing(ModelsSource(PROC, ModelConfig(search=()))) as source:
        [load] = read_loads(source, hold(path, how, library))
    assert (load.path, load.model is not None) == (str(path), is_judged)
    assert is_judged or "--model" in load.problem


def test_a_backup_of_the_configured_model_is_not_its_server(tmp_path, hold):
    path = rig.write_safetensors(tmp_path / "a.safetensors", TENSORS)
    with closing(ModelsSource(PROC, ModelConfig(path=path))) as source:
        process = hold(path)
        wait_for(lambda: loads(source, process).get("model") == (str(path), []), "a load with no process", 20)


def test_the_model_stays_known_after_its_file_is_closed(tmp_path, hold):
    path = rig.write_safetensors(tmp_path / "a.safetensors", TENSORS)
    process, other = hold(path, library="libtorch_cpu.so"), hold(__file__)
    source = ModelsSource(PROC, ModelConfig(search=()))
    assert loads(source, process) == {"main.py-0": (str(path), [process.pid])}

    process.stdin.write(b"\n")
    process.stdout.readline()

    assert loads(source, process, other) == {"main.py-0": (str(path), [process.pid])}
    source.close()


def test_a_large_bystander_is_not_taken_for_the_configured_models_server(tmp_path, hold):
    path = rig.write_safetensors(tmp_path / "a.safetensors", TENSORS)
    source = ModelsSource(PROC, ModelConfig(path=path))
    assert loads(source, hold(__file__)) == {"model": (str(path), [])}
    source.close()
