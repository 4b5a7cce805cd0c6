import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import subprocess, sys, pytest

@pytest.fixture
def namespace(): ...

@pytest.fixture
def volume(namespace): ...

def test_stock():
    subprocess.run(["true"])
    subprocess.run([sys.executable, "-V"])

def test_unmarked():
    subprocess.run(["id"])

@pytest.mark.extended
def test_marked():
    subprocess.run(["id"])

def test_marked_by_its_fixture(volume):
    subprocess.run(["id"])
"""


def test_only_an_extended_test_may_start_a_program_that_is_not_listed(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env["PATH"] = os.defpath
    command = [sys.executable, "-m", "pytest", "-p", "rigs.tiers", "-o", "markers=extended"]
    out = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in out
    assert "FAILED test_it.py::test_unmarked" in out
    assert "a quick test may not start id: add @pytest.mark.extended" in out
