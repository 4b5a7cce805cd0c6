"""A made-up serving machine that needs no root: stand-in accelerators, a container, a model and a server."""

import gzip
import json
import subprocess
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template

import yaml

from rigs import model_files, neuron
from rigs.daemon import RunningDaemon
from rigs.nvml import Gpu, Nvml

GIB = 2**30
RELEASED = Path(__file__).with_name("released")
STORED_FILES = ("history.bin", "failures.bin", "last-minute.bin")
BODY_LIMIT_BYTES = 10_000
OOM_LINE = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. "
    "GPU 0 has a total capacity of 16.00 GiB of which 1.00 GiB is free.\n"
)


class _Handler(BaseHTTPRequestHandler):
    """A model server with a limit on bodies, which also takes notifications."""

    def do_GET(self):
        self._answer(200, b"vllm:kv_cache_usage_perc 0.5\nvllm:num_preemptions_total 3\n")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if is_notification := self.path.startswith(("/webhook", "/slack", "/alertmanager", "/notify")):
            self.server.posts.append((self.path, self.headers, json.loads(body)))
        self._answer(413 if not is_notification and len(body) > BODY_LIMIT_BYTES else 200)

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Machine(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.posts, self._started = folder, [], time.monotonic()
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.posts, self.url = self.posts, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        self.worker = self.enter_context(subprocess.Popen(["sleep", "600"]))
        self.callback(self.worker.kill)

        self.nvml = Nvml(folder, Gpu(16 * GIB, 8 * GIB, processes={self.worker.pid: GIB}))
        sysfs = neuron.NeuronSysfs(folder / "sys", "inf2")
        sysfs.use(0, 1, constants=GIB)
        sysfs.use_host(0, dma_buffers=GIB)
        neuron.NeuronMonitor(folder, neuron.report("inf2", {self.worker.pid: {1: {"constants": GIB}}}))
        model_files.write_decoder(folder / "model", model_files.decoder_config(layers=80))
        container = f"cgroup/kubepods/pod1/{'ab' * 32}"
        pressure = "avg10=0.00 avg60=0.00 avg300=0.00 total=1000\n"
        for name, text in {
            "web.yaml": "http_server_config: {headers: {X-Served-By: headroom}}",
            "server.log": "",
            "access.log": "",
            "cache/file": "",
            f"containers/embed-0_serving_server-{'ab' * 32}.log": "",
            "cgroup/cgroup.controllers": "memory",
            f"{container}/memory.max": GIB,
            f"{container}/memory.current": GIB - 4096,
            f"{container}/memory.stat": f"active_anon {GIB - 4096}\n"
            + "".join(
                f"{key} 0\n" for key in ("inactive_anon", "unevictable", "active_file", "inactive_file")
            ),
            f"{container}/memory.events": "oom 0\noom_kill 0\n",
            f"{container}/memory.pressure": f"some {pressure}full {pressure}",
        }.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(str(text))

    def full_config(self):
        text = Template((RELEASED / "headroom.yaml").read_text())
        return text.safe_substitute(folder=self.folder, server=self.url, worker=self.worker.pid)

    def serve(self, config, env=None):
        """`config` is the text of the file."""
        file = self.folder / "given.yaml"
        file.write_text(config)
        env = self.nvml.env | (env or {})
        daemon = RunningDaemon(self.folder / "daemon", "--config", file, env=env, isolated=False)
        self.callback(daemon.stop)
        return daemon.wait_until_listening()

    def make_trouble(self):
        """Leak GPU memory, log a failure, and log requests. Call it again and again."""
        seconds = time.monotonic() - self._started
        self.nvml.update(0, used=(13 + seconds % 14 * 0.2) * GIB)
        with (self.folder / "server.log").open("a") as log:
            log.write(OOM_LINE)
        with (self.folder / "access.log").open("a") as log:
            log.write('"POST /embed HTTP/1.1" 200 900\n"POST /embed HTTP/1.1" 413 200000\n')

    def serve_with_state(self, env=None):
        """A daemon that watches only the GPU, the container and the error log, so that it stores no more."""
        full = yaml.safe_load(self.full_config())
        config = {key: full[key] for key in ("state_dir", "node", "failures")}
        config |= {
            "interval": "500ms",
            "disable": ["host", "workers", "volumes", "writes", "neuron", "models"],
        }
        return self.serve(yaml.safe_dump(config), env)

    def reopen_stored_files(self, killed_at):
        """Start on the released files, a minute after they were written: old history is dropped by design."""
        (self.folder / "state").mkdir(exist_ok=True)
        for name in STORED_FILES:
            (self.folder / "state" / name).write_bytes(
                gzip.decompress((RELEASED / f"{name}.gz").read_bytes())
            )
        (self.folder / "sitecustomize.py").write_text(
            "import time\n"
            f"real, shift = time.time, {killed_at + 60} - time.time()\n"
            "time.time = lambda: real() + shift\n"
            "time.time_ns = lambda: int(time.time() * 1e9)\n"
        )
        return self.serve_with_state({"PYTHONPATH": str(self.folder)})
