import gzip
import os
import tarfile
import zipfile

import pytest

from headroom.core.errors import InputError
from headroom.core.units import GIB, MIB
from headroom.weights.copies import still_to_copy
from headroom.weights.local import read_model
from rigs import model_files as rig

TENSORS = {"up.weight": ("F32", (512, 512))}
TINY = rig.decoder_config(layers=2, hidden=64, inner=128, heads=4, kv_heads=2, vocabulary=1000)
SHARD = "model-00003-of-00003.safetensors"


def test_two_formats_count_once_for_memory_and_twice_for_disk(tmp_path):
    rig.write_safetensors(tmp_path / "model.safetensors", TENSORS)
    (tmp_path / "pytorch_model.bin").write_bytes(rig.torch_zip(TENSORS))
    model = read_model(tmp_path)
    assert (model.stored_bytes, round(model.disk_bytes / MIB)) == (MIB, 2)


OTHER_COPIES = [
    "consolidated.safetensors",
    "model.fp16.safetensors",
    "onnx/model.onnx",
    "original/a.pth",
    "optimizer.pt",
]


@pytest.mark.parametrize("other", OTHER_COPIES)
def test_other_copies_are_not_even_read(tmp_path, other):
    rig.write_safetensors(tmp_path / "model.safetensors", TENSORS)
    rig.write_sparse(tmp_path / other, b"version https://git-lfs.github.com/spec/v1\n", 0)
    assert read_model(tmp_path).stored_bytes == MIB


def test_the_index_of_a_format_that_was_never_downloaded_is_ignored(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(rig.torch_zip(TENSORS))
    rig.write_index(tmp_path / "model.safetensors.index.json", {SHARD: TENSORS})
    model = read_model(tmp_path)
    assert (model.format, model.missing_bytes) == ("pytorch", 0)


@pytest.mark.parametrize("arrived", [0, 1, 2])
@pytest.mark.parametrize("tied", [False, True])
def test_an_index_gives_the_full_size_before_the_shards(tmp_path, arrived, tied):
    size = rig.write_decoder(tmp_path, TINY | {"tie_word_embeddings": tied}, arrived=arrived)
    model = read_model(tmp_path)
    assert model.stored_bytes == size - tied * 1000 * 64 * 2
    present = sum(path.stat().st_size for path in tmp_path.glob("*.safetensors"))
    assert model.missing_bytes == pytest.approx(size - present, abs=2000)  # Less the headers.


@pytest.mark.parametrize("name", ["model.safetensors.index.json", SHARD, "config.json"])
def test_naming_one_file_of_a_sharded_model_means_all_of_it(tmp_path, name):
    size = rig.write_decoder(tmp_path, TINY)
    model = read_model(tmp_path / name)
    assert (model.stored_bytes, model.missing_bytes) == (size, 0)


def test_missing_shards_without_an_index_are_unknown(tmp_path):
    rig.write_safetensors(tmp_path / SHARD, TENSORS)
    assert "no index" in read_model(tmp_path).unknown


def test_a_short_shard_is_an_error_unless_it_is_arriving(tmp_path):
    size = rig.write_decoder(tmp_path, TINY)
    os.truncate(tmp_path / SHARD, (tmp_path / SHARD).stat().st_size - 5000)
    with pytest.raises(InputError, match=f"{SHARD}: truncated.*5,000 bytes short"):
        read_model(tmp_path)
    model = read_model(tmp_path, arriving=True)
    assert (model.stored_bytes, model.missing_bytes, model.unknown) == (size, 5000, None)


def test_a_hub_cache_resolves_its_revision_and_credits_partial_blobs(tmp_path):
    cached = tmp_path / "models--org--name"
    size = rig.write_decoder(cached / "snapshots/abc", TINY, arrived=0)
    rig.write_safetensors(cached / "snapshots/newer/model.safetensors", TENSORS)
    rig.write_sparse(cached / "refs/main", b"abc", 0)
    rig.write_sparse(cached / "blobs/0f.incomplete", b"x" * 8192, 0)
    for path in (tmp_path, cached):
        assert read_model(path).missing_bytes == size - 8192


def test_compiled_formats_go_by_size(tmp_path):
    rig.write_sparse(tmp_path / "onnx/model.onnx", b"\x08\x07", 998)
    rig.write_sparse(tmp_path / "onnx/model.onnx_data", b"x", 4999)
    rig.write_sparse(tmp_path / "onnx/model_quantized.onnx", b"\x08\x07", 300)
    rig.write_sparse(tmp_path / "inf/model.pt", data := rig.neuron_torchscript(MIB), 0)
    assert (
        read_model(tmp_path / "onnx").stored_bytes
        == read_model(tmp_path / "onnx/model.onnx").stored_bytes
        == 6000
    )
    model = read_model(tmp_path / "inf")
    assert (model.format, model.stored_bytes) == ("neuron", len(data))


def test_a_triton_repository_loads_the_newest_version_of_every_model(tmp_path):
    for name, size in (("a/1", 100), ("a/10", 200), ("b/1", 4000)):
        rig.write_sparse(tmp_path / name / "model.onnx", b"x", size - 1)
    (tmp_path / "a/config.pbtxt").touch()
    assert read_model(tmp_path).stored_bytes == 4200


def test_several_models_are_named_rather_than_added(tmp_path):
    for name in ("small", "large"):
        rig.write_safetensors(tmp_path / name / "model.safetensors", TENSORS)
    with pytest.raises(InputError, match=r"2 models \(large, small\)"):
        read_model(tmp_path)


@pytest.mark.parametrize("name", ["model.tar.gz", "model.tar", "model.mar"])
def test_an_archive_reads_like_its_folder(tmp_path, name):
    folder = tmp_path / "model"
    rig.write_decoder(folder, TINY)
    if name.endswith("mar"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            for path in folder.iterdir():
                archive.write(path, path.name)
    else:
        with tarfile.open(tmp_path / name, "w:gz" if name.endswith("gz") else "w") as archive:
            archive.add(folder, "./")
    packed, plain = read_model(tmp_path / name), read_model(folder)
    assert (packed.groups, packed.disk_bytes, packed.shape) == (plain.groups, plain.disk_bytes, plain.shape)

    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size // 2)
    with pytest.raises(InputError, match=f"{name}.*truncated"):
        read_model(tmp_path / name)


@pytest.mark.parametrize(
    ("kind", "cause"), [(tarfile.REGTYPE, "archive bomb"), (tarfile.XHDTYPE, "claims 7.00 GiB")]
)
def test_an_archive_that_claims_gigabytes_is_refused_at_the_claim(tmp_path, kind, cause):
    member = tarfile.TarInfo("model.safetensors")
    member.size, member.type = 7 * GIB, kind
    (tmp_path / "model.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(MIB)))
    with pytest.raises(InputError, match=f"model.tar.gz: .*{cause}"):
        read_model(tmp_path / "model.tar.gz")


@pytest.mark.parametrize("target", ["loop", "."])
def test_a_symlink_loop_is_named(tmp_path, target):
    (tmp_path / "loop").symlink_to(target)
    with pytest.raises(InputError, match="loop: a symlink loop"):
        read_model(tmp_path)


def test_a_pipe_is_never_opened(tmp_path):
    os.mkfifo(tmp_path / "model.safetensors")
    for path in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(InputError):
            read_model(path)


def test_a_copy_is_credited_wherever_under_the_target_it_is_made(tmp_path):
    source = rig.write_safetensors(tmp_path / "source/model.safetensors", TENSORS).parent
    model = read_model(source)
    assert still_to_copy(model, tmp_path, source=source) == model.disk_bytes
    rig.write_sparse(tmp_path / "store/name/model.safetensors", b"", 1000)
    rig.write_sparse(tmp_path / "store/unrelated.log", b"", 5000)
    assert still_to_copy(model, tmp_path / "store", source=source) == model.disk_bytes - 1000


@pytest.mark.parametrize(
    ("stems", "counted", "doubt"),
    [
        (["best", "epoch_1", "epoch_2"], 1, "parts or alternatives"),
        (["adapter_model"], 1, "base model"),
        (["adapter_model", "base"], 1, None),
        (["consolidated.00", "consolidated.01"], 2, None),
    ],
)
def test_files_are_added_up_only_if_they_are_known_to_be_one_model(tmp_path, stems, counted, doubt):
    for stem in stems:
        rig.write_safetensors(tmp_path / f"{stem}.safetensors", TENSORS)
    model = read_model(tmp_path)
    assert model.stored_bytes == counted * MIB
    assert doubt in model.unknown if doubt else model.unknown is None
