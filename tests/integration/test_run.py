"""`headroom run` around real commands: nothing about them may change."""

import fcntl
import os
import random
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from headroom.tools.run.settings import usable_settings
from rigs.daemon import HEADROOM, ISOLATED
from rigs.terminal import Terminal
from rigs.waiting import wait_for

PIPE = subprocess.PIPE
DAEMON = ("--listen", "127.0.0.1:0")
AS_PID_1 = ("unshare", "-pf" if os.geteuid() == 0 else "-rpf", "--mount-proc", "--kill-child")


@pytest.fixture
def wrap(tmp_path, spawn):
    """Without flags the daemon has a broken dependency: it gives up at once, and so costs little."""
    (tmp_path / "msgspec.py").write_text("raise ImportError('built for another Python')")
    broken = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    def start(*command, flags=(), prefix=(), env=None, **options):
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | options
        env = env or ({} if flags else broken)
        argv = [*prefix, *HEADROOM, "run", *map(str, flags), "--", *command]
        return spawn(*argv, env=os.environ | ISOLATED | env, **options)

    return start


def python(code):
    return sys.executable, "-Suc", code


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def daemon_of(wrapper):
    def find():
        return next(
            (c for c in children(wrapper.pid) if b"watch.py" in Path(f"/proc/{c}/cmdline").read_bytes()), 0
        )

    return wait_for(find, "the daemon's process")


def test_input_and_output_pass_byte_for_byte(wrap):
    data = random.Random(0).randbytes(3_000_000)
    out, _ = wrap("cat", flags=DAEMON).communicate(data)
    assert out == data


def test_streams_stay_apart_or_in_order_when_they_are_one(wrap):
    script = "for n in 1 2 3; do printf o$n; printf e$n >&2; done; sleep 0"
    out, err = wrap("sh", "-c", script).communicate()
    assert (out, b"e3" in err, b"o1" in err) == (b"o1o2o3", True, False)
    quiet = {"HEADROOM_LOG_LEVEL": "warning"}
    both, _ = wrap("sh", "-c", script, flags=DAEMON, env=quiet, stderr=subprocess.STDOUT).communicate()
    assert both.startswith(b"o1e1o2e2o3e3")


EXITS = {
    "success": (("true",), 0),
    "failure": (("sh", "-c", "exit 42"), 42),
    "killed": (("sh", "-c", "kill -KILL $$"), -signal.SIGKILL),
    "broken pipe": (("sh", "-c", "kill -PIPE $$"), -signal.SIGPIPE),
    "not found": (("/no/such/program",), 127),
    "not executable": (("/etc/passwd",), 126),
}


@pytest.mark.parametrize(("command", "expected"), EXITS.values(), ids=EXITS)
def test_exits_as_the_command_did(wrap, command, expected):
    assert wrap(*command).wait(60) == expected


def test_the_command_starts_as_it_would_have_without_the_wrapper(wrap):
    command = (
        "sh",
        "-c",
        "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; env; echo \"$@\"",
        "sh",
    )
    command += ("--", "-h", "--listen", "")
    env = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": "C"}
    direct = subprocess.run(command, env=os.environ | ISOLATED | env, stdin=PIPE, capture_output=True).stdout
    assert sorted(wrap(*command, flags=DAEMON, env=env).communicate()[0].splitlines()) == sorted(
        direct.splitlines()
    )


@pytest.mark.extended
@pytest.mark.parametrize("prefix", [(), AS_PID_1], ids=["child", "PID 1"])
def test_forwards_signals_and_reaps_orphans(wrap, prefix):
    server = """
import os, signal, sys
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGRTMIN):
    signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
with os.popen("sleep 600 > /dev/null & echo $!") as parent:
    orphan = int(parent.read())
print(open(f"/proc/{orphan}/stat").read().split()[3] == str(os.getppid()))
os.kill(orphan, signal.SIGKILL)
while os.path.exists(f"/proc/{orphan}"):
    os.sched_yield()
print("reaped")
sys.stdin.read()
"""
    process = wrap(*python(server), prefix=prefix)
    assert [process.stdout.readline() for _ in range(2)] == [b"True\n", b"reaped\n"]
    wrapper = children(process.pid)[0] if prefix else process.pid
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGRTMIN):
        os.kill(wrapper, number)
        assert int(process.stdout.readline()) == number
    os.kill(wrapper, signal.SIGTERM)
    assert process.wait(60) == (128 + signal.SIGTERM if prefix else -signal.SIGTERM)


def test_on_a_terminal_the_command_has_one_and_gets_ctrl_c_once(wrap):
    server = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
print("size", os.get_terminal_size(1).columns, "ready")
signal.sigwait({signal.SIGINT})
print("again", bool(signal.sigtimedwait({signal.SIGINT}, 1)), "read", input(), "done")
"""
    with closing(Terminal()) as terminal:
        streams = {"stdin": terminal.slave, "stdout": terminal.slave}
        process = wrap(*python(server), prefix=("setsid", "-c"), start_new_session=False, **streams)

        terminal.expect("\n")
        assert terminal.screen == b"size 97 ready\r\n"
        terminal.type("\x03")
        terminal.expect(r"\^C")
        terminal.type("typed\n")
        terminal.expect("done")
        assert b"again False read typed done" in terminal.screen
        assert process.wait(60) == 0


def test_a_signal_that_the_command_sends_its_parent_does_not_come_back(wrap):
    assert wrap("sh", "-c", "kill -USR1 $PPID; sleep 0.5").wait(60) == 0


def test_the_command_learns_that_its_reader_has_gone(wrap):
    process = wrap("yes")
    process.stdout.read(10)
    process.stdout.close()
    assert process.wait(60) == -signal.SIGPIPE


def test_closed_streams_stay_closed(wrap):
    process = wrap("sh", "-c", "test ! -e /proc/$$/fd/1", prefix=("sh", "-c", 'exec "$@" >&-', "sh"))
    assert process.wait(60) == 0


def test_a_child_that_outlives_the_command_keeps_its_output(wrap):
    process = wrap("sh", "-c", "exec 3<&0; (read word <&3; echo $word) & echo first")
    assert process.wait(60) == 0
    assert process.communicate(b"later\n")[0] == b"first\nlater\n"


def test_a_blocked_standard_error_holds_up_neither_output_nor_exit(wrap):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    process = wrap("cat", flags=DAEMON, stderr=full)
    assert process.communicate(b"served")[0] == b"served"
    assert process.returncode == 0
    os.close(unread)
    os.close(full)


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["hung", "killed"])
def test_the_server_does_not_notice_a_broken_daemon(wrap, fault):
    process = wrap("sh", "-c", "read go; head -c 50000000 /dev/zero", flags=DAEMON)
    daemon = daemon_of(process)
    os.kill(daemon, fault)
    out, _ = process.communicate(b"go\n")
    assert (len(out), process.returncode) == (50_000_000, 0)


FAULTS = {
    "port in use": ("--listen", "{busy}", "carrying on without metrics"),
    "bad state directory": ("--state-dir", "/dev/null/state", "cannot save failure reports"),
    "missing config": ("--config", "/no/such/file", "watching with the rest"),
    "broken dependency": ("--interval", "1s", "runs on, unwatched"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_headrooms_is_reported_and_the_server_runs_on(wrap, tmp_path, fault):
    flag, value, complaint = FAULTS[fault]
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])} if fault == "broken dependency" else {}
    with socket.create_server(("127.0.0.1", 0)) as busy:
        flags = (*DAEMON, flag, value.format(busy=f"127.0.0.1:{busy.getsockname()[1]}"))
        process = wrap("sh", "-c", "cat; exit 7", flags=flags, env=env)
        assert any(complaint.encode() in line for line in process.stderr)
    assert process.communicate(b"served")[0] == b"served"
    assert process.returncode == 7


BAD_FLAGS = {
    "unknown": (("--slak", "https://hooks/secret"), "no such flag: --slak"),
    "unknown, joined": (("--slak=https://hooks/secret",), "no such flag: --slak"),
    "stray value": (("--interval", "1s", "https://hooks/secret"), "a value has no flag"),
    "no value": (("--state-dir",), "--state-dir: expected one argument"),
    "bad value": (("--interval", "soon"), "--interval"),
}


@pytest.mark.parametrize(("flags", "cause"), BAD_FLAGS.values(), ids=BAD_FLAGS)
def test_a_bad_flag_is_refused_before_the_command_starts(wrap, flags, cause):
    process = wrap("echo", "started", flags=flags)
    out, err = process.communicate()
    assert (process.returncode, out, err.count(b"\n")) == (2, b"", 1)
    assert cause.encode() in err
    assert b"secret" not in err


def test_bad_settings_are_left_out_loudly_and_the_rest_are_used(serve, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as receiver:
        hooks = ["@/no/such/secret", f"http://127.0.0.1:{receiver.getsockname()[1]}/"]
        failures = {"termination_log": tmp_path / "message", "readiness": {"failures": 0}}
        daemon = serve(
            *("--", "sh", "-c", "echo 'RuntimeError: CUDA error: out of memory'; exec sleep 600"),
            command="run",
            config={"intervl": "2s", "failures": failures, "delivery": {"webhooks": hooks}},
            env={"HEADROOM_WORKERS_LIMIT": "many", "HEADROOM_VOLUME": "/dev/shm"},
        )
        receiver.settimeout(60)
        receiver.accept()[0].close()
    daemon.wait_for((tmp_path / "message").exists, "the report")
    assert daemon.metric("headroom_capacity_bytes", pool="/dev/shm")
    assert daemon.metric("headroom_source_up", source="settings") == 0
    errors = [line for line in daemon.log.splitlines() if "ERROR bad settings" in line]
    causes = ("intervl", "readiness.failures", "HEADROOM_WORKERS_LIMIT", "webhooks[0]: /no/such/secret")
    assert [sum(cause in line for line in errors) for cause in causes] == [1] * len(errors)


LOST = {"web_config: [": True, "web_confg: web.yaml": True, "web_config:web.yaml": True, "interval: 0": False}


@pytest.mark.parametrize(("text", "is_closed"), LOST.items())
def test_a_password_that_may_have_been_lost_closes_the_port_to_others(tmp_path, text, is_closed):
    (tmp_path / "headroom.yaml").write_text(text)
    config, faults = usable_settings(["--listen", ":9849", "--config", str(tmp_path / "headroom.yaml")])
    assert (config.listen, len(faults)) == (("127.0.0.1:9849", 2) if is_closed else (":9849", 1))


def test_the_last_output_of_a_command_that_fails_at_once_is_explained(wrap, tmp_path):
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB"
    flags = (*DAEMON, "--termination-log", tmp_path / "message")
    process = wrap("sh", "-c", f"printf '{error}' >&2; exit 1", flags=flags)
    _, err = process.communicate()
    assert process.returncode == 1
    for report in (err.decode(), (tmp_path / "message").read_text()):
        assert "GPU memory ran out: a request for 112 MiB failed." in report


@pytest.mark.parametrize("ending", ["exit 0", "exit 1", "kill -9 $$"])
def test_an_exit_or_a_kill_by_hand_is_not_a_failure(wrap, tmp_path, ending):
    process = wrap(
        "sh", "-c", f"read go; {ending}", flags=(*DAEMON, "--termination-log", tmp_path / "message")
    )
    assert any(b"listening" in line for line in process.stderr)
    _, err = process.communicate(b"go\n")
    assert b"HeadroomRanOut" not in err
    assert b"given as a root" not in err
    assert (b"no sign that anything watched had run out" in err) == (ending != "exit 0")
    assert not (tmp_path / "message").exists()


def test_without_a_command_it_says_how_to_give_one():
    result = subprocess.run([*HEADROOM, "run", "--interval", "1s", "serve"], capture_output=True, text=True)
    assert (result.returncode, "write it after --" in result.stderr) == (2, True)
