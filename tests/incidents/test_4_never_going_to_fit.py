"""Incident 4: TGI is given 12.9 billion parameters in 16 bits, and one T4. Full size, in sparse files."""

import time

import pytest

from headroom.core.units import GIB
from rigs import model_files as rig
from rigs.model_server import StandIn
from rigs.nvml import Gpu, Nvml

pytestmark = pytest.mark.extended

T4 = int(14.58 * GIB)
MIXTRAL = rig.decoder_config(model_type="mixtral", num_local_experts=2)
SNAPSHOT = "data/hub/models--org--mixtral/snapshots/0a1b"


@pytest.fixture
def pod(serve, spawn, tmp_path):
    def start(**settings):
        nvml = Nvml(tmp_path, Gpu(total=T4))
        launcher = StandIn(tmp_path / "bin", "text-generation-launcher", "--num-shard", "1")
        launcher.start(spawn, MODEL_ID="org/mixtral", HF_HOME=str(tmp_path / "data"), **settings)
        daemon = serve("--pid", launcher.pid, env=nvml.env, config={"disable": ["host", "cgroup"]})
        return daemon, launcher, nvml

    return start


def test_it_pages_as_soon_as_the_index_exists(pod, tmp_path):
    daemon, _, _ = pod()

    rig.write_decoder(tmp_path / SNAPSHOT, MIXTRAL, arrived=0)
    known_at = time.time()

    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", "HeadroomModelWillNotFit"))
    assert alert["start"] - known_at < 2
    assert alert["labels"] == {"kind": "gpu", "pool": "0"}
    assert "needs at least 24.2 GiB of gpu 0, which has 14.6 GiB available" in alert["description"]
    assert alert["remedies"] == [
        "Quantize to int8: --quantize eetq.",
        "Quantize to nf4: --quantize bitsandbytes-nf4.",
        "Run it on 2 GPUs of 14.6 GiB: --num-shard 2.",
    ]


def test_quantized_it_loads_and_fills_the_gpu_in_silence(pod, tmp_path):
    rig.write_decoder(tmp_path / SNAPSHOT, MIXTRAL)
    daemon, launcher, nvml = pod(QUANTIZE="eetq")
    assert 12 * GIB < daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", kind="gpu")) < 13 * GIB
    shard = launcher.child("text-generation-server", "serve", "org/mixtral").pid

    # The weights, a warm-up, then the KV cache in one step.
    for used in (*(12.6 * GIB * step / 40 for step in range(41)), *[12.8 * GIB] * 8, 14.3 * GIB):
        nvml.update(0, used=used, processes={shard: used})
        time.sleep(0.4)

    daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", kind="gpu") == 0, "the demand to be met")
    time.sleep(5)
    assert daemon.ever_fired() == []
