import json
import struct

import pytest

from headroom.cli import main
from headroom.core.units import GIB


@pytest.fixture
def model(tmp_path):
    """8 GiB of 32-bit weights, in a sparse file."""
    size, folder = 8 * GIB, tmp_path / "model"
    tensor = {"dtype": "F32", "shape": [1024, size // 4096], "data_offsets": [0, size]}
    header = json.dumps({"model.layers.0.mlp.up_proj.weight": tensor}).encode()
    folder.mkdir()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        file.truncate(8 + len(header) + size)
    return str(folder)


@pytest.fixture
def check(tmp_path, capsys):
    def run(settings, *words):
        (config := tmp_path / "headroom.yaml").write_text(json.dumps({"model": settings}))
        machine = ["--gpu-memory", "6GiB", "--host-memory", "64GiB", "--disk-space", "1GiB"]
        status = main(["check", *words, *machine, "--json", "--config", str(config)])
        return status, *capsys.readouterr()

    return run


SETTINGS = {
    "server": "vllm",
    "dtype": "float16",
    "quantize": "nf4",
    "tensor_parallel": 2,
    "workers": 3,
    "context": 4096,
    "gpu_memory_fraction": 0.5,
    "copy_to": "/nowhere/copy",
}


@pytest.mark.parametrize(("key", "value"), SETTINGS.items())
def test_a_setting_does_what_its_flag_does(check, model, key, value):
    by_flag = check({}, model, f"--{key.replace('_', '-')}", str(value))
    assert check({key: value}, model) == by_flag != check({}, model)


def test_a_flag_overrides_its_setting(check, model):
    assert check({"dtype": "float16", "workers": 3}, model, "--dtype=auto", "--workers=1") == check({}, model)


def test_the_model_may_come_from_the_settings(check, model, tmp_path):
    missing = str(tmp_path / "missing")
    assert check({"path": model}) == check({"search": [missing, model]}) == check({"path": missing}, model)
    status, _, error = check({"search": [missing]})
    assert (status, "give MODEL" in error) == (2, True)
