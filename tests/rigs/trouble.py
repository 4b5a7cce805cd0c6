"""A real daemon on a machine where something of every kind is going wrong. Only the GPU is a stand-in."""

import json
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from subprocess import PIPE, Popen

from headroom.core.units import GIB, MIB
from rigs.daemon import RunningDaemon
from rigs.model_files import decoder_config, write_decoder
from rigs.namespace import Namespace
from rigs.nvml import Gpu, Nvml

VOLUME_SIZE = 64 * MIB
CUDA_OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB. "
    "GPU 0 has a total capacity of 14.58 GiB of which 81.56 MiB is free."
)


class _QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Trouble:
    """`name` names the volume, the model's folder, the error log and a worker's program."""

    def __init__(self, folder, cleanup, name):
        self.namespace = Namespace()
        cleanup.callback(self.namespace.close)
        self.volume = self.namespace.tmpfs(folder / "mnt" / name, VOLUME_SIZE)
        (folder / name).symlink_to("/bin/cat")
        commands = [folder / name], [sys.executable, "-c", "import sys; sys.stdin.read()"]
        self.workers = [cleanup.enter_context(Popen(command, stdin=PIPE)) for command in commands]
        gpu = Gpu(total=15 * GIB, reserved=GIB // 2, used=GIB, processes={self.workers[0].pid: GIB})
        self.nvml = Nvml(folder, gpu)
        write_decoder(folder / "models" / name, decoder_config(layers=56))

        (folder / "metrics").write_text("vllm:kv_cache_usage_perc 0.5\n")
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietFiles, directory=folder))
        threading.Thread(target=cleanup.enter_context(server).serve_forever).start()
        cleanup.callback(server.shutdown)

        self._access_log, self._error_log = folder / "access.log", folder / f"{name}.log"
        self._access_log.touch()
        self._error_log.touch()
        config = {
            "interval": "250ms",
            "workers": {"pids": [worker.pid for worker in self.workers]},
            "volumes": {"paths": [self.volume]},
            "failures": {"logs": [self._error_log]},
            "requests": {"access_logs": [self._access_log], "limit": "200MB"},
            "model": {
                "path": folder / "models" / name,
                "metrics_url": f"http://127.0.0.1:{server.server_port}/metrics",
            },
        }
        self.daemon = RunningDaemon(folder, config=config, env=self.nvml.env, namespace=self.namespace)
        cleanup.callback(self.daemon.stop)
        self.daemon.wait_until_listening()
        self.daemon.wait_for(lambda: self.daemon.metric("headroom_capacity_bytes", kind="volume"))

    def send_requests(self, path="/embed", times=1):
        with self._access_log.open("a") as log:
            for size, status in ((4000, 200), (1_900_000, 200), (2_400_000, 413)) * times:
                line = {"method": "POST", "path": path, "status": status, "request_body_bytes": size}
                print(json.dumps(line), file=log)

    def fail(self, remark=""):
        with self._error_log.open("a") as log:
            print(CUDA_OOM, remark, file=log)

    def fill(self, share, seconds):
        """Write this share of the volume, at a steady pace."""
        with self.namespace.path(self.volume / "shard").open("ab", buffering=0) as file:
            started, written = time.monotonic(), 0
            while written < int(share * VOLUME_SIZE):
                time.sleep(0.05)
                due = int(share * VOLUME_SIZE * min(1, (time.monotonic() - started) / seconds))
                written += file.write(bytes(due - written))


@contextmanager
def trouble_in(folder, name="cache"):
    with ExitStack() as cleanup:
        yield Trouble(folder, cleanup, name)
