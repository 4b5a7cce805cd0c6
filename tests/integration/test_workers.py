import os
import signal
import subprocess
import sys

import pytest

from rigs.daemon import headroom
from rigs.processes import proc_rss

APP = """
weights = bytearray(b"x") * (64 * 2**20)
def app(environ, start_response): ...
"""


@pytest.fixture
def gunicorn(tmp_path, spawn):
    (tmp_path / "model.py").write_text(APP)
    options = ["--workers", 2, "--preload", "--bind", "127.0.0.1:0"]
    return spawn(
        sys.executable,
        "-m",
        "gunicorn",
        *options,
        "model:app",
        cwd=tmp_path,
        env=os.environ | {"HOME": str(tmp_path)},
    )


def workers(daemon):
    return {worker["name"]: worker for worker in daemon.status()["workers"]}


def test_real_workers_reach_prometheus_with_their_rss(gunicorn, serve, prometheus):
    daemon = serve("--pid", gunicorn.pid)
    server = prometheus(daemon)
    found = daemon.wait_for(lambda: len(w := workers(daemon)) == 3 and w, "three workers")

    for name, worker in found.items():
        query = f'headroom_worker_memory_bytes{{kind="host",worker="{name}"}}'
        daemon.wait_for(lambda q=query, pid=worker["pid"]: abs(server.value(q) / proc_rss(pid) - 1) < 0.02)
        assert worker["server"] == "gunicorn"


def test_a_server_is_found_with_no_configuration(gunicorn, serve):
    daemon = serve(env={"HEADROOM_WORKERS_DISCOVER": "true"})
    daemon.wait_for(lambda: gunicorn.pid in [worker["pid"] for worker in workers(daemon).values()])


def test_a_killed_worker_comes_back_under_its_name(gunicorn, serve):
    daemon = serve("--pid", gunicorn.pid)
    before = daemon.wait_for(lambda: len(w := workers(daemon)) == 3 and w, "three workers")
    name, victim = next((name, w["pid"]) for name, w in before.items() if w["pid"] != gunicorn.pid)

    os.kill(victim, signal.SIGKILL)

    daemon.wait_for(lambda: workers(daemon).get(name, {"pid": victim})["pid"] != victim, "the new worker")
    assert workers(daemon).keys() == before.keys()
    assert "source workers is down" not in daemon.log


def test_pss_divides_the_pages_that_forks_share(gunicorn, serve):
    first = serve("--pid", gunicorn.pid)
    first.wait_for(lambda: len(workers(first)) == 3, "three workers")
    daemon = serve("--pid", gunicorn.pid)

    found = daemon.wait_for(lambda: all(w["pss_bytes"] for w in workers(daemon).values()) and workers(daemon))

    assert all(worker["pss_bytes"] < worker["rss_bytes"] - 40 * 2**20 for worker in found.values())


def test_pss_does_not_outlive_the_memory_that_it_counted(serve, spawn):
    code = "held = bytearray(b'x') * 300 * 2**20; print(flush=True); input(); del held; input()"
    worker = spawn(sys.executable, "-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    worker.stdout.readline()
    daemon = serve("--pid", worker.pid)

    def sizes():
        found = [(each["rss_bytes"], each["pss_bytes"]) for each in workers(daemon).values()]
        assert all(pss is None or pss <= rss for rss, pss in found)
        return found[0] if found else (None, None)

    daemon.wait_for(lambda: (sizes()[1] or 0) > 300 * 2**20, "the first PSS")
    os.write(worker.stdin.fileno(), b"\n")

    daemon.wait_for(lambda: 0 < (sizes()[1] or 0) < 100 * 2**20, "a new PSS")


def test_a_process_is_matched_after_it_execs_and_its_helpers_are_summed(serve, spawn, tmp_path):
    (tmp_path / "go.sh").write_text(
        f'sleep 2; exec sh -c "sleep 600 & sleep 600 & wait" --token=hunter2 {tmp_path}/mine'
    )
    daemon = serve(config={"workers": {"patterns": [{"name": "embed", "command_line": f"{tmp_path}/mine"}]}})
    process = spawn("sh", tmp_path / "go.sh")

    daemon.wait_for(lambda: workers(daemon).keys() == {"embed-0", "embed-0-children"})

    assert workers(daemon)["embed-0"]["pid"] == process.pid
    assert "hunter2" not in daemon.get("/api/v1/status")[1] + daemon.get("/metrics")[1] + daemon.log


def test_a_tree_that_has_gone_leaves_no_series_and_says_so(serve, spawn):
    process = spawn("sleep", 600)
    daemon = serve("--pid", process.pid)
    assert daemon.metric("headroom_worker_memory_bytes", worker="sleep-0") > 0

    process.kill()

    daemon.wait_for(lambda: f"process {process.pid}, given as a root to watch, has exited" in daemon.log)
    daemon.wait_for(lambda: not daemon.samples("headroom_worker_memory_bytes"))


def test_a_pid_that_does_not_exist_is_refused():
    done = headroom("serve", "--listen", "127.0.0.1:0", "--pid", 2**22)
    assert (done.returncode, done.stderr) == (2, f"headroom: --pid {2**22}: no such process\n")
