"""`from headroom import check, explain, replay`."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

import headroom
from headroom import InputError, check, explain, replay
from headroom.api.checking import CheckArguments
from headroom.cli import main
from headroom.tools.check.options import OPTION_PARSERS
from rigs import model_files as rig


@pytest.fixture
def same_as_command(capsys):
    def compare(result, *words):
        assert capsys.readouterr() == ("", "")
        main([*map(str, words), "--json"])
        assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(result.as_json()))

    return compare


def test_check(tmp_path, same_as_command):
    size = rig.write_decoder(tmp_path, rig.decoder_config())
    result = check(tmp_path, server="tgi", gpu_memory=2**33, host_memory="64GiB")
    assert (result.verdict, result.weights_bytes, result.demands[0].kind) == ("does_not_fit", size, "gpu")
    same_as_command(result, "check", tmp_path, "--server=tgi", "--gpu-memory=8GiB", "--host-memory=64GiB")


def test_explain(tmp_path, same_as_command):
    (log := tmp_path / "log").write_text("started\nOSError: [Errno 28] No space left on device\n")
    result = explain(log)
    assert (result.cause, result.evidence.line_number) == ("enospc", 2)
    same_as_command(result, "explain", log)


def test_replay(tmp_path, same_as_command):
    rows = "".join(f"{1_700_000_000 + 10 * step},{step * 2**20}\n" for step in range(1000))
    (file := tmp_path / "used.csv").write_text(f"time,used\n{rows}")
    result = replay(file, capacity="1GiB")
    assert "HeadroomRunningOut" in {fired.alert for fired in result.alerts}
    assert result.seconds_left == pytest.approx(250, rel=0.2)
    same_as_command(result, "replay", file, "--capacity=1GiB")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check("model", workers=0), "workers: must be a whole number"),
        (lambda: check("model", gpu="L4", gpu_memory=1), "only one of"),
        (lambda: check("model", server="other"), "server: must be one of"),
        (lambda: explain("/no/such/log"), "cannot read"),
        (lambda: replay(), "give either a file"),
        (lambda: replay("used.csv", capacity="much"), "capacity: 'much' is not a size"),
    ],
)
def test_bad_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_types_list_every_name_and_every_flag():
    stub = ast.parse(Path(headroom.__file__).with_suffix(".pyi").read_text())
    imports = {node.names[0].name: node.module for node in stub.body if isinstance(node, ast.ImportFrom)}
    assert imports == {name: getattr(headroom, name).__module__ for name in headroom._PUBLIC}
    assert {"model", *CheckArguments.__annotations__} == OPTION_PARSERS.keys()


def test_the_middleware_imports_none_of_it():
    code = "import sys, headroom.middleware; print(*sorted(m for m in sys.modules if 'headroom.' in m))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["headroom._importer", "headroom._moved", "headroom.middleware"]
