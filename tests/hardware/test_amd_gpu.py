import json
import shutil
import subprocess

import pytest

from headroom.core.units import MIB
from rigs.daemon import headroom


@pytest.mark.hardware
@pytest.mark.skipif(not shutil.which("rocm-smi"), reason="no AMD GPU")
def test_vram_agrees_with_rocm_smi():
    """Wants idle, discrete GPUs that are not partitioned."""
    cards = json.loads(subprocess.check_output(["rocm-smi", "--showmeminfo", "vram", "--json"])).values()
    pools = [
        p for p in json.loads(headroom("status", "--json").stdout)["pools"] if p["pool"].startswith("amd")
    ]

    for ours, theirs in (("capacity", "VRAM Total Memory (B)"), ("used", "VRAM Total Used Memory (B)")):
        stated = sorted(int(card[theirs]) for card in cards)
        assert sorted(pool[ours] for pool in pools) == pytest.approx(stated, abs=8 * MIB)
