"""scripts/test-hardware seldom meets a GPU, so its own logic is tried on the stand-ins."""

import os
import subprocess
from pathlib import Path

import pytest

from headroom.core.units import GIB, MIB
from rigs.nvml import Gpu, Nvml

SCRIPT = Path(__file__).parents[2] / "scripts/test-hardware"

pytestmark = pytest.mark.extended


def run(env, tests="nvidia_gpu and not pytorch"):
    return subprocess.run([SCRIPT, "-k", tests], env=os.environ | env, capture_output=True, text=True)


def test_passes_on_a_gpu_that_fills(tmp_path):
    nvml = Nvml(tmp_path, Gpu(80 * GIB, reserved=480 * MIB, name="NVIDIA H100 80GB HBM3"), driver="580.65.06")

    result = run(nvml.env_with_tools())

    assert result.returncode == 0, result.stdout
    assert " 9 passed" in result.stdout


def test_leaves_a_busy_gpu_alone(tmp_path):
    nvml = Nvml(tmp_path, Gpu(used=8 * GIB))

    result = run(nvml.env_with_tools())

    assert (result.returncode, "GPU 0 is in use" in result.stdout) == (1, True)
    assert "cuInit" not in nvml.calls()


def test_does_not_pass_without_hardware():
    result = run({}, "neuron_device")  # Harmless even on a machine that has one.

    assert result.returncode == (0 if " 1 passed" in result.stdout else pytest.ExitCode.NO_TESTS_COLLECTED)
