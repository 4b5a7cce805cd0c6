"""Big headers are read in little memory, and a limit is checked before its cost is paid."""

import io
import json
import os
import re
import struct
import tarfile
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom import weights
from headroom.core.errors import InputError
from headroom.core.units import MIB
from headroom.weights import archives, local, safetensors, stream
from headroom.weights.cache import SizedCache
from headroom.weights.errors import MalformedError
from headroom.weights.files import parse
from headroom.weights.local import fingerprint, read_model
from rigs import model_files as rig

INDEX = "model.safetensors.index.json"


@contextmanager
def peak_under(limit):
    import ijson  # noqa: F401  # Imported on first use, which is no part of a read's cost.

    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def read(name, data):
    return parse(name, io.BytesIO(data), len(data))


@pytest.mark.extended
@pytest.mark.parametrize("shards", [1, 20], ids=["one header", "an index alone"])
def test_no_object_is_held_for_each_tensor(tmp_path, shards):
    size = rig.write_experts(tmp_path, layers=30, experts=256, shards=shards, arrived=0)
    with peak_under(3 * MIB):  # The names alone of its 46,082 tensors take 4.6 MiB.
        assert read_model(tmp_path).stored_bytes == size


def test_a_vocabulary_is_passed_over(tmp_path):
    size = rig.write_gguf_with_vocabulary(tmp_path / "m.gguf", 50_000)
    with peak_under(MIB):
        model = read_model(tmp_path)
    assert (model.stored_bytes, model.shape.vocabulary) == (size, 50_000)


def test_a_tokenizer_stored_as_one_string_is_passed_over(tmp_path):
    header, size = rig.gguf_header({"tokenizer.huggingface.json": "x" * 8 * MIB}, {"a": (32, 2)})
    rig.write_sparse(tmp_path / "m.gguf", header, size)
    with peak_under(MIB):
        assert read_model(tmp_path).stored_bytes == size


AWKWARD_TEXT = st.text('{}",: \\aé', max_size=8) | st.just("},")


@settings(max_examples=60, deadline=None)
@given(st.lists(AWKWARD_TEXT, min_size=1, max_size=9, unique=True), st.integers(1, 200), st.booleans())
def test_where_chunks_end_changes_nothing(names, chunk_bytes, indented):
    indent = 2 if indented else None
    entries = {
        name: {"x": {"y": {}, "z": name}, "dtype": "F16", "shape": [2, 2], "data_offsets": [8 * n, 8 * n + 8]}
        for n, name in enumerate(names)
    }
    header = json.dumps({"__metadata__": dict.fromkeys(names, "},")} | entries, indent=indent).encode()
    shards = {f"{name}.weight": name for name in names}
    index = json.dumps({"weight_map": shards, "metadata": {"total_size": 7}}, ensure_ascii=False).encode()
    with mock.patch.object(stream, "CHUNK_BYTES", chunk_bytes):
        groups = read("m.safetensors", struct.pack("<Q", len(header)) + header).groups
        assert read(INDEX, index) == safetensors.Index(7, dict.fromkeys(names, ()))
    assert sum(groups.values()) == 8 * len(names)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("total", [9, 9.0, "9"])
def test_an_index_is_read_however_it_was_saved(encoding, total):
    text = json.dumps({"metadata": {"total_size": total}, "weight_map": {"a": "b"}}, indent=1)
    assert read(INDEX, text.replace("\n", "\r\n").encode(encoding)) == safetensors.Index(9, {"b": ()})


BAD_INDEXES = {
    "cut short": (b'{"weight_map": {"a": "b", "c', "truncated"),
    "nested": (b'{"weight_map":' + b"[" * 100_000, "nested more than"),
    "a list": (b'{"weight_map": ["a"]}', "names no shards"),
    "a number for a shard": (b'{"weight_map": {"a": 1}}', "not a file's name"),
    "a negative size": (b'{"metadata": {"total_size": -1}, "weight_map": {"a": "b"}}', "not a shard index"),
}


@pytest.mark.parametrize(("data", "cause"), BAD_INDEXES.values(), ids=BAD_INDEXES)
def test_a_bad_index_is_refused_with_the_cause(data, cause):
    with pytest.raises(MalformedError, match=cause):
        read(INDEX, data)


@pytest.mark.parametrize("name", [INDEX, "config.json"])
def test_an_oversized_file_is_refused_from_its_size(tmp_path, name):
    rig.write_safetensors(tmp_path / "model.safetensors", {"up.weight": ("F32", (4, 4))})
    rig.write_sparse(tmp_path / name, b"{", 300 * MIB)
    with peak_under(MIB), pytest.raises(InputError, match="above the limit"):
        read_model(tmp_path)


@pytest.fixture(scope="module")
def crowded_zip(tmp_path_factory):
    """With more members than the plain end record can count, so that it has a zip64 one."""
    return rig.write_crowded_zip(tmp_path_factory.mktemp("zip") / "m.mar", 101_000)


@pytest.mark.extended
@pytest.mark.parametrize("name", ["m.mar", "pytorch_model.bin"])
def test_a_crowded_zip_is_refused_from_its_end_record(tmp_path, crowded_zip, name):
    os.link(crowded_zip, tmp_path / name)
    with peak_under(MIB), pytest.raises(InputError, match="101,000 members, above the limit"):
        read_model(tmp_path / name)


@pytest.mark.extended
def test_a_count_of_members_that_wrapped_around_is_not_believed(tmp_path, crowded_zip):
    data = crowded_zip.read_bytes()
    start, end = data.index(b"PK\x01\x02"), data.rindex(b"PK\x06\x06")
    wrapped = 101_000 % 2**16
    record = struct.pack("<4s4xHHIIH", b"PK\x05\x06", wrapped, wrapped, end - start, start, 0)
    (tmp_path / "m.mar").write_bytes(data[:end] + record)
    with peak_under(MIB), pytest.raises(InputError, match="members, above the limit"):
        read_model(tmp_path / "m.mar")


def test_a_zip_with_too_many_weights_is_refused_before_any_is_inflated(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.mar", "w") as archive:
        for number in range(archives.MAX_PARSED_MEMBERS + 1):
            archive.writestr(f"{number}.bin", b"x")
    with mock.patch.object(archives, "parse") as parser, pytest.raises(InputError, match="files of weights"):
        read_model(tmp_path / "m.mar")
    assert not parser.called


def test_the_headers_of_a_tar_files_members_are_not_kept(tmp_path):
    with tarfile.open(tmp_path / "m.tar.gz", "w:gz") as archive:
        for number in range(200):
            member = tarfile.TarInfo(f"{number}.py")
            member.pax_headers = {"comment": "x" * 50_000}
            archive.addfile(member)
    with peak_under(2 * MIB), (tmp_path / "m.tar.gz").open("rb") as file:
        assert len(archives.list_archive(file)) == 200


def test_a_fingerprint_holds_no_listing_and_stops_at_the_limit(tmp_path, monkeypatch):
    for number in range(3000):
        (tmp_path / f"{number:0200}").touch()
    monkeypatch.setattr(local, "MAX_FILES", 2999)
    with peak_under(MIB // 4), pytest.raises(InputError, match="more than 2,999 files"):
        fingerprint(tmp_path)


def test_a_cache_drops_the_least_recently_used_to_stay_within_its_size():
    cache = SizedCache(10)
    cache.put("a", 1, 4)
    cache.put("b", 2, 4)
    cache.get("a")
    cache.put("c", 3, 4)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]
    cache.put("too large", 4, 11)
    assert cache.get("too large") is None


def test_the_package_names_no_model_server():
    servers = re.compile(r"vllm|\btgis?\b|llama\.cpp|ollama|torchserve|triton", re.IGNORECASE)
    assert [p.name for p in Path(weights.__file__).parent.glob("*.py") if servers.search(p.read_text())] == []
