"""Drives one daemon with every heavy load at once, and prints what that cost it, as JSON.

    python -m rigs.overload INPUTS WORK FACTOR SECONDS [CGROUP]

INPUTS comes from `write_inputs`. It mounts volumes under WORK and starts servers for the daemon to find,
so it runs in mount and PID namespaces of its own, or in a guest. The daemon alone is put into CGROUP.
"""

import base64
import json
import math
import os
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPException
from pathlib import Path

import bcrypt
import psutil

from rigs import overload_writers as writers
from rigs.daemon import HEADROOM
from rigs.model_files import decoder_config, write_decoder
from rigs.overload_inputs import Sizes
from rigs.waiting import free_port, wait_for

READ_PATIENCE_SECONDS = 150
POLL_SECONDS = 0.2
# A receiver that is slow at one path, and rate-limited at any other.
RECEIVER = """
import sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])), flush=True)
        time.sleep(11 * (self.path == "/slow"))
        self.send_response(200 if self.path == "/slow" else 429)
        self.send_header("Retry-After", "20")
        self.end_headers()
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


class Meter:
    """The worst of each figure, over every look at the daemon."""

    def __init__(self, pid, url):
        self.process, self.url = psutil.Process(pid), url
        self.worst, self.metrics = {"failed_scrapes": 0}, ""
        self._deleted_since = {}

    def get(self, path):
        login = base64.b64encode(b"prometheus:password").decode()
        request = urllib.request.Request(self.url + path, headers={"Authorization": f"Basic {login}"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=120
        ) as answer:
            return answer.read().decode()

    def try_get(self, path):
        """None if it gives no answer in its time, as under emulation it may not. It must be alive."""
        assert self.process.status() != psutil.STATUS_ZOMBIE, "the daemon has died"
        with suppress(OSError, HTTPException):
            return self.get(path)

    def metric(self, series):
        found = re.search(rf"^{series} (\S+)", self.metrics, re.MULTILINE)
        return float(found[1]) if found else 0.0

    def look(self):
        asked = time.time()
        if metrics := self.try_get("/metrics"):
            self.metrics = metrics
            self._note(
                "sample_age_seconds", time.time() - self.metric("headroom_last_sample_timestamp_seconds")
            )
        self.worst["failed_scrapes"] += not metrics
        self._note("scrape_seconds", time.time() - asked)
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self._note("peak_mib", int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024)
        with suppress(psutil.Error):
            family = [self.process, *self.process.children(recursive=True)]
            self._note("with_children_mib", sum(p.memory_full_info().pss for p in family) / 2**20)
        self._note("threads", self.process.num_threads())
        self._look_at_descriptors()

    def _look_at_descriptors(self):
        descriptors, watches, deleted = list(Path(f"/proc/{self.process.pid}/fd").iterdir()), 0, set()
        for descriptor in descriptors:
            with suppress(OSError):
                target = os.readlink(descriptor)
                if "inotify" in target:
                    watches += Path(str(descriptor).replace("/fd/", "/fdinfo/")).read_text().count(" wd:")
                elif target.endswith(" (deleted)"):
                    deleted.add(descriptor.stat().st_ino)
        now = time.monotonic()
        self._deleted_since = {inode: self._deleted_since.get(inode, now) for inode in deleted}
        self._note("deleted_held_seconds", now - min(self._deleted_since.values(), default=now))
        self._note("descriptors", len(descriptors))
        self._note("watches", watches)

    def _note(self, name, value):
        self.worst[name] = max(value, self.worst.get(name, -math.inf))


def run_writer(make_steps, arguments, rate, seconds):
    os.nice(10)  # Together they take every core, and this is not to measure the scheduler.
    return writers.paced(make_steps(*arguments), rate, seconds)


def mount_volume(stack, point, options):
    point.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", point], check=True)
    stack.callback(subprocess.run, ["umount", "--lazy", point])
    return point


def start(stack, *argv, **options):
    process = stack.enter_context(subprocess.Popen(list(map(str, argv)), **options))
    stack.callback(process.kill)
    return process


def start_daemon(stack, inputs, work, cgroup):
    receiver_port, address = free_port(), f"127.0.0.1:{free_port()}"
    received = stack.enter_context((work / "received").open("w"))
    start(stack, sys.executable, "-c", RECEIVER, receiver_port, stdout=received, stderr=subprocess.DEVNULL)
    hashed = bcrypt.hashpw(b"password", bcrypt.gensalt(10)).decode()
    (work / "web.yaml").write_text(json.dumps({"basic_auth_users": {"prometheus": hashed}}))
    budgets = [{"path": str(inputs / "budget"), "size": "1GiB"}]
    (work / "headroom.yaml").write_text(json.dumps({"volumes": {"budgets": budgets}}))
    receiver = f"http://127.0.0.1:{receiver_port}"
    flags = [
        *("--listen", address, "--config", work / "headroom.yaml", "--web-config", work / "web.yaml"),
        *("--error-log", work / "logs/server.log", "--access-log", work / "requests/access.log"),
        *("--webhook", f"{receiver}/slow", "--slack", f"{receiver}/limited", "--state-dir", work / "state"),
    ]
    join = ["sh", "-c", f'echo $$ > {cgroup}/cgroup.procs && exec "$@"', "sh"] if cgroup else []
    log = stack.enter_context((work / "daemon.log").open("w"))
    daemon = start(stack, *join, *HEADROOM, "serve", *flags, stderr=log)
    meter = Meter(daemon.pid, f"http://{address}")
    wait_for(lambda: meter.try_get("/metrics"), "the daemon", 300, explain=(work / "daemon.log").read_text)
    return meter


def start_servers(stack, work, models):
    """Idle processes with vLLM's command line."""
    (work / "vllm").write_text("import time; time.sleep(86400)")
    for model in models:
        start(stack, sys.executable, "-S", work / "vllm", "serve", model)


def watch(meter, error_log, seconds):
    """Measure for `seconds`. A third of the way in, log an error and time how long it takes to be counted."""
    began, logged, delay = time.monotonic(), None, None
    while time.monotonic() < began + seconds:
        meter.look()
        if logged is None and time.monotonic() > began + seconds / 3:
            with error_log.open("a") as log:
                log.write(writers.OOM_LINE)
            logged = time.monotonic()
        if logged and delay is None and meter.metric('headroom_failures_total{cause="gpu_oom"}'):
            delay = time.monotonic() - logged
        time.sleep(POLL_SECONDS)
    return delay


def status_once_models_are_read(meter):
    """The child that reads them counts against the limit too, and the loads may have starved it.

    Under emulation a read may pass its deadline and be tried again for ever, so the wait has an end.
    """
    began = time.monotonic()
    while True:
        # An emulated daemon leaves its nice child no time.
        with suppress(psutil.Error):
            for child in meter.process.children():
                child.nice(-5)
        asked = time.monotonic()
        meter.look()
        status = meter.try_get("/api/v1/status")
        is_late = time.monotonic() > began + READ_PATIENCE_SECONDS
        if status and (is_late or not re.search("still (being read|reading)", status)):
            return status
        assert time.monotonic() < began + 3 * READ_PATIENCE_SECONDS, "no status"
        time.sleep(1 + time.monotonic() - asked)  # An answer takes the processor from the reader.


def overload(inputs, work, sizes, seconds, cgroup=None):
    with ExitStack() as stack:
        logs = mount_volume(stack, work / "logs", "size=400m,nr_inodes=0")
        requests = mount_volume(stack, work / "requests", "size=1g")
        model = mount_volume(stack, work / "model", "size=100m,nr_inodes=0")
        write_decoder(model, decoder_config(layers=2))
        (logs / "server.log").touch()
        (requests / "access.log").touch()
        models = [model, inputs / "huge", inputs / "model.mar", *inputs.glob("served-*")]
        start_servers(stack, work, models)
        meter = start_daemon(stack, inputs, work, cgroup)
        loads = {
            "log_bytes": (writers.flood_log, [logs / "server.log"], sizes.log_bytes_per_second),
            "requests": (writers.log_requests, [requests / "access.log"], sizes.requests_per_second),
            "files": (writers.create_files, [logs], sizes.files_per_second),
            "folders": (writers.create_folders, [model, sizes.folders], 2 * sizes.folders / seconds),
            "logins": (writers.guess_passwords, [meter.url], sizes.logins_per_second),
        }
        with ProcessPoolExecutor(len(loads)) as pool:
            running = {name: pool.submit(run_writer, *load, seconds) for name, load in loads.items()}
            delay = watch(meter, logs / "server.log", seconds)
            done = {name: writer.result() for name, writer in running.items()}  # Raises a writer's ENOSPC.
        status = status_once_models_are_read(meter)
        (work / "routes").write_text(status + meter.metrics)
        said = [(work / name).read_text() for name in ("routes", "daemon.log", "received")]
        return meter.worst | {
            "error_seen_after_seconds": delay,
            "secrets_repeated": sum(text.count(writers.SECRET) for text in said),
            "errors_counted": meter.metric('headroom_failures_total{cause="gpu_oom"}'),
            "models": len(models),
            "loads": json.loads(status)["fit"]["loads"],
            "down": {s["source"]: s["error"] for s in json.loads(status)["sources"] if not s["up"]},
            "done": done,
        }


if __name__ == "__main__":
    inputs, work, factor, seconds, *cgroup = sys.argv[1:]
    result = overload(Path(inputs), Path(work), Sizes().times(float(factor)), float(seconds), *cgroup)
    print(json.dumps(result))
