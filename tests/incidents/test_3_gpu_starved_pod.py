"""Incident 3, the GPU half: the model is loaded, the pod is Running, and every request runs out of VRAM."""

import pytest

from headroom.core.units import GIB, MIB
from rigs.nvml import Gpu, Nvml

pytestmark = pytest.mark.extended

A100 = int(39.39 * GIB)
OUT_OF_MEMORY = (
    "Traceback (most recent call last):\n"
    '  File "model.py", line 88, in forward\n'
    "torch.cuda.OutOfMemoryError: CUDA out of memory. Tried to allocate 14.00 MiB (GPU 0; 39.39 GiB total "
    "capacity; 38.51 GiB already allocated; 5.94 MiB free; 38.52 GiB reserved in total by PyTorch)"
)
# Logs ANSWER twice a second, as if for a request, while the file TRAFFIC exists.
SERVER = 'echo $$ > "$TRAFFIC.pid"; while :; do test -e "$TRAFFIC" && echo "$ANSWER"; sleep 0.5; done'


@pytest.fixture
def pod(serve, tmp_path):
    def start(used, answer):
        nvml, traffic = Nvml(tmp_path, Gpu(total=A100, used=used, name="NVIDIA A100")), tmp_path / "traffic"
        daemon = serve(
            *("--", "sh", "-c", SERVER),
            command="run",
            config={"failures": {"readiness": {"recovery": "5s"}}, "disable": ["host", "cgroup"]},
            env=nvml.env | {"TRAFFIC": str(traffic), "ANSWER": answer},
        )
        nvml.update(0, processes={int(traffic.with_suffix(".pid").read_text()): used})
        daemon.wait_for(lambda: daemon.metric("headroom_worker_memory_bytes", kind="gpu"), "the worker")
        return daemon, traffic

    return start


def test_a_starved_pod_leaves_service_and_returns_by_itself(pod):
    daemon, traffic = pod(A100 - int(5.94 * MIB), OUT_OF_MEMORY)
    assert daemon.get("/readyz")[0] == 200  # Full, but nothing has failed.
    assert daemon.metric("headroom_failures_total", cause="gpu_oom") == 0

    traffic.touch()
    body = daemon.wait_for(lambda: (answer := daemon.get("/readyz"))[0] == 503 and answer[1], "not ready")
    assert "GPU memory ran out on gpu 0 (39.4 GiB): a request for 14.0 MiB failed." in body
    assert daemon.get("/healthz")[0] == 200
    assert daemon.metric("headroom_failures_total", cause="gpu_oom") >= 3
    assert daemon.alerts("critical", "HeadroomRanOut", kind="gpu", pool="0", cause="gpu_oom")
    [failure] = daemon.status()["failures"]
    assert (failure["worker"], failure["certainty"], failure["usage"]["limit"]) == ("sh-0", "certain", A100)
    assert "That pool had 5.94 MiB left." in failure["evidence"]

    traffic.unlink()  # As the Service does.
    daemon.wait_for(lambda: daemon.get("/readyz")[0] == 200, "recovery")


def test_a_healthy_server_at_95_percent_stays_ready(pod):
    daemon, traffic = pod(int(0.95 * A100), "INFO: POST /generate 200 OK, GPU KV cache usage: 97.1%")
    traffic.touch()

    def served_for_a_while():
        assert daemon.get("/readyz")[0] == 200
        return daemon.log.count("200 OK") >= 16

    daemon.wait_for(served_for_a_while)
    assert daemon.ever_fired() == []
    assert {sample.value for sample in daemon.samples("headroom_failures_total")} == {0}
