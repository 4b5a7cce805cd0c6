import glob
import json
import shutil
import subprocess

import pytest

from headroom.core.snapshot import Snapshot
from headroom.sources.neuron.source import NeuronSource


@pytest.mark.hardware
@pytest.mark.skipif(not (glob.glob("/dev/neuron*") and shutil.which("neuron-ls")), reason="no Neuron device")
def test_capacity_agrees_with_neuron_ls():
    devices = json.loads(subprocess.check_output(["neuron-ls", "--json-output"]))
    source = NeuronSource()
    pools = source.read(Snapshot(0)).pools
    source.close()

    assert sum(pool.capacity for pool in pools) == sum(device["memory_size"] for device in devices)
