"""The five incidents and their twins, staged for benchmarks/warning_time.py.

Each function sets its scene, and returns the load: a function that returns when the failure came, or None.
"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/incidents"))

import test_1_copy_onto_the_small_disk as first
import test_2_four_workers as second
import test_4_never_going_to_fit as fourth
import test_5_limit_not_enforced as fifth
from side_by_side import Machine

from headroom.core.units import GIB, MIB
from rigs import model_files
from rigs.alertmanager import Receiver
from rigs.daemon import RunningDaemon
from rigs.guest_daemon import GuestCgroup, GuestDaemon, hog
from rigs.model_server import StandIn
from rigs.neuron import NeuronSysfs
from rigs.nginx import shipped_proxy
from rigs.nvml import Gpu, Nvml
from rigs.servers import free_datagram_port, tei_stand_in
from rigs.waiting import free_port

EPOCH = time.time() - time.monotonic()
PACE = 0.1  # Seconds between steps of a load, and between looks at one.
# Writes a cgroup's working set, as cAdvisor reckons it, twice a second.
WORKING_SET = """
import sys, time
directory, output = sys.argv[1:]
with open(output, "w", buffering=1) as file:
    while True:
        stat = dict(line.split() for line in open(f"{directory}/memory.stat"))
        file.seek(0)
        print(f"{int(open(f'{directory}/memory.current').read()) - int(stat['inactive_file']):20}", file=file)
        time.sleep(0.5)
"""


class Scene(Machine):
    """One machine, with headroom and its peers on it."""

    def __init__(self, folder):
        folder.mkdir()
        super().__init__(folder)
        self.targets = []
        self.alerts = []  # The time and the name of each that headroom raised.
        self._closed = threading.Event()
        self.callback(self._closed.set)

    def keep_doing(self, action):
        def repeat():
            while not self._closed.wait(PACE):
                action()

        threading.Thread(target=repeat, daemon=True).start()

    def watch(self, *flags, config, env=None):
        """Start headroom. An alert's time is when its webhook arrived."""
        receiver = Receiver()
        self.callback(receiver.close)
        config = config | {"delivery": {"webhooks": [receiver.url]}}
        daemon = RunningDaemon(
            self.folder / "headroom", *flags, config=config, env=env, namespace=self.namespace
        )
        self.callback(daemon.stop)
        daemon.wait_until_listening()

        def collect():
            self.alerts = [
                (EPOCH + message.time, alert["labels"]["alertname"])
                for message in receiver.messages
                for alert in message.body["alerts"]
                if alert["status"] == "firing"
            ]

        self.keep_doing(collect)

    def peer(self, *argv):
        self.targets.append(address := f"127.0.0.1:{free_port()}")
        with (self.folder / f"{argv[0]}.log").open("wb") as log:
            self.spawn(*argv, f"--web.listen-address={address}", stderr=log)

    def node_peer(self, collector, *flags):
        only = ("--collector.disable-defaults", "--web.disable-exporter-metrics", f"--collector.{collector}")
        self.peer("prometheus-node-exporter", *only, *flags)

    def true_figures(self, capacity):
        """For a pool that neither exporter reads. Returns a function that takes what is used."""
        self.node_peer("textfile", f"--collector.textfile.directory={self.folder}")

        def publish(used):
            draft = self.folder / "pool.draft"
            draft.write_text(f"pool_capacity_bytes {capacity}\npool_available_bytes {capacity - used}\n")
            draft.replace(self.folder / "pool.prom")

        publish(0)
        return publish


def ramp(seconds):
    """Yields the share of that time that has passed, ending with 1."""
    began = time.monotonic()
    while (share := (time.monotonic() - began) / seconds) < 1:
        yield share
        time.sleep(PACE)
    yield 1


def small_disk(scene, fits, told):
    available = (26 if not fits else 48 if told else 200) * first.GB
    root = scene.namespace.tmpfs(scene.folder / "root", 26 * first.GB + available)
    (scene.namespace.path(root) / "image").write_bytes(bytes(26 * first.GB))
    model, staged = scene.folder / "model", scene.folder / "staged"
    model.mkdir()
    first.write_model(staged)
    flags = ("--model", model, "--copy-to", root / first.STORE) if told else ()
    scene.watch("--volume", root, *flags, config={"disable": ["host", "cgroup"]})
    # node_exporter lists the mounts of PID 1, which is outside the namespace.
    (scene.folder / "proc").mkdir()
    (scene.folder / "proc/1").symlink_to("/proc/self")
    scene.node_peer("filesystem", f"--path.procfs={scene.folder}/proc")

    def load():
        staged.replace(model)
        return first.copy_model(model, scene.namespace.path(root / first.STORE / "model"))

    return load


def four_workers(scene, fits, at_once):
    folder, total = scene.folder, (560 if fits else 280) * MIB
    instance = second.Instance(folder, total)
    scene.callback(instance.stopped.set)
    scene.namespace.bind(instance.meminfo, "/proc/meminfo")
    model_files.write_sparse(folder / "store/bert/model.pt", model_files.neuron_torchscript(20 * MIB), 0)
    (folder / "config.properties").write_text("default_workers_per_model=4\n")
    flags = ("-f", folder / "config.properties", "-s", folder / "store", "-m", "bert")
    frontend = StandIn(folder / "bin", "java", "org.pytorch.serve.ModelServer", *flags).start(scene.spawn)
    scene.watch(
        "--pid", frontend.pid, env=NeuronSysfs(folder / "sys", "inf1").env, config={"disable": ["cgroup"]}
    )
    scene.node_peer("meminfo")
    (folder / "processes.yml").write_text(f"process_names: [{{name: server, cmdline: ['{folder}/bin/']}}]")
    scene.peer("prometheus-process-exporter", f"--config.path={folder}/processes.yml", "--threads=false")
    ran_out = []

    def look():
        with suppress(OSError, IndexError):  # The scene is being taken down.
            if second.PLATFORM_BYTES + sum(map(second.anonymous_bytes, instance.pids)) >= total:
                ran_out.append(time.time())

    def start(core):
        worker = frontend.child("ts/model_service_worker.py", "--sock-name", f"/tmp/.ts.sock.{9000 + core}")
        instance.pids.append(worker.pid)
        return worker

    def grow(worker):
        parts = 4 if at_once else 1
        for _ in range(parts):
            worker.take(second.WORKER_BYTES // parts, 7)

    def load():
        scene.keep_doing(look)
        if at_once:
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(grow, [start(core) for core in range(4)]))
        else:
            for core in range(4):
                grow(start(core))
        return min(ran_out, default=None)

    return load


def killed_shard(scene, fits, guest):
    name, limit = f"pod-{int(fits)}", (320 if fits else 160) * MIB
    pod, inside, outside = GuestCgroup(guest, f"/{name}", limit), f"/exchange/{name}", guest.exchange / name
    outside.mkdir()
    shard = hog(guest, f"{name}/text-generation-server", 160, seconds=20, after=f"{inside}/go")
    launcher = outside / "text-generation-launcher"
    launcher.write_text(f"#!/bin/bash\nRANK=0 {shard} serve &\nwait $!\necho 'Shard 0 failed' >&2\nexit 1\n")
    launcher.chmod(0o755)
    setup = f"{pod.join}; export HEADROOM_WORKERS_DISCOVER=false"
    daemon = GuestDaemon(guest, "run", f"-- {inside}/text-generation-launcher", setup=setup)
    (outside / "working_set.py").write_text(WORKING_SET)
    guest.start(f"python -S {inside}/working_set.py {pod.directory} {inside}/used")
    publish, killed = scene.true_figures(limit), []

    def look():
        """The guest can reach no receiver, so an alert's time is when its log line reached the host."""
        with suppress(OSError, ValueError):  # Not written yet.
            scene.alerts += [(time.time(), alert) for alert in daemon.ever_fired()[len(scene.alerts) :]]
            if "Shard 0 failed" in daemon.log:
                killed.append(time.time())
            publish(int((outside / "used").read_text()))

    scene.keep_doing(look)

    def load():
        (outside / "go").touch()
        daemon.wait_for(lambda: killed or int((outside / "used").read_text()) > 170 * MIB, "the load")
        assert not killed or "Memory cgroup out of memory" in guest.run("dmesg")
        return min(killed, default=None)

    return load


def small_gpu(scene, fits):
    nvml = Nvml(scene.folder, Gpu(total=fourth.T4))
    settings = {"MODEL_ID": "org/mixtral", "HF_HOME": str(scene.folder / "data")}
    launcher = StandIn(scene.folder / "bin", "text-generation-launcher", "--num-shard", "1")
    launcher.start(scene.spawn, **settings, **({"QUANTIZE": "eetq"} if fits else {}))
    scene.watch("--pid", launcher.pid, env=nvml.env, config={"disable": ["host", "cgroup"]})
    publish = scene.true_figures(fourth.T4)

    def load():
        model_files.write_decoder(scene.folder / fourth.SNAPSHOT, fourth.MIXTRAL)
        shard = launcher.child("text-generation-server", "serve", "org/mixtral").pid

        def use(size):
            nvml.update(0, used=size, processes={shard: size})
            publish(size)

        for share in ramp(51):
            use(share * (12.6 * GIB if fits else fourth.T4 - 82 * MIB))
        if not fits:
            return time.time()
        for size in (12.8 * GIB, 14.3 * GIB):  # A warm-up, then the KV cache in one step.
            use(size)
            time.sleep(3)
        return None

    return load


def unenforced_limit(scene, fits, peers_told):
    enforced, log_port = fifth.CONFIGURED if fits else 2 * MIB, free_datagram_port()
    tei = scene.enter_context(tei_stand_in(scene.folder / "tei", fifth.CONFIGURED, enforced))
    proxy = scene.enter_context(shipped_proxy(scene.folder / "nginx", tei.port, log_port))
    requests = {"listen": f"127.0.0.1:{log_port}", "probe_urls": [f"{proxy.url}/embed"], "probe_max": "16MiB"}
    scene.watch("--pid", tei.process.pid, config={"requests": requests, "disable": ["host", "cgroup"]})
    publish = scene.true_figures(enforced if peers_told else fifth.CONFIGURED)

    def load():
        for size in (*fifth.GROWING, fifth.FATAL):
            if proxy.post("/embed", size) == 413:
                return time.time()
            publish(size)
            time.sleep(10)
        return None

    return load
