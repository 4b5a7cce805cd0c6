import os
from pathlib import Path

import pytest

from headroom.core.workers import Worker
from headroom.sources.models.servers import find_servers
from rigs.waiting import wait_for

GPUS = {  # NVIDIA_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES; then the GPUs that the server can use.
    "a host": (None, None, None),
    "a host's choice": (None, "1,0", "1,0"),
    "all of a node's": ("all", None, None),
    "a choice among all": ("all", "1", "1"),
    "a pod's": ("GPU-a,GPU-b", None, "GPU-a,GPU-b"),
    "indexes count a pod's own": ("GPU-a,GPU-b,GPU-c", "2,0", "GPU-c,GPU-a"),
    "a UUID among a pod's": ("GPU-a,GPU-b", "GPU-b", "GPU-b"),
    "none of a pod's": ("GPU-a", "", ""),
}


@pytest.mark.parametrize(("allotted", "chosen", "visible"), GPUS.values(), ids=GPUS)
def test_a_servers_gpus_follow_from_its_variables(spawn, allotted, chosen, visible):
    variables = {"PATH": os.defpath, "NVIDIA_VISIBLE_DEVICES": allotted, "CUDA_VISIBLE_DEVICES": chosen}
    pid = spawn("sleep", "300", env={name: text for name, text in variables.items() if text is not None}).pid
    wait_for(Path(f"/proc/{pid}/environ").read_bytes, "its variables")
    worker = Worker("vllm-server", "vllm", pid, rss=0, argv=("vllm", "serve", "/model"))

    [server] = find_servers(Path("/proc"), [worker])

    assert server.visible_gpus == visible
