"""Each scenario runs bare and under `headroom run`, on real terminals and pipes, with one expected result."""

import fcntl
import os
import select
import shlex
import signal
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

from headroom.core.units import MIB
from rigs.daemon import HEADROOM, ISOLATED
from rigs.terminal import Terminal
from rigs.waiting import wait_for

PIPE = subprocess.PIPE
WRAPPER = (*HEADROOM, "run")
AS_PID_1 = ("unshare", "-pf" if os.geteuid() == 0 else "-rpf", "--mount-proc", "--kill-child")
ENV = os.environ | ISOLATED | {"TERM": "xterm", "PS1": "prompt> ", "HISTFILE": ""}
BASH = ("bash", "--norc", "--noediting", "-i")
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB"


@pytest.fixture(params=["bare", "wrapped"])
def prefix(request, tmp_path):
    """What goes before a command. The daemon exits at once, since only the wrapper is on trial."""
    (tmp_path / "msgspec.py").write_text("import os; os._exit(0)")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    return ("env", f"PYTHONPATH={path}", *WRAPPER, "--") if request.param == "wrapped" else ()


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    made.close()


@pytest.fixture
def shell(terminal):
    terminal.start(BASH, ENV)
    terminal.expect("prompt> ")
    return terminal


@pytest.fixture
def enter(shell, prefix, tmp_path):
    """Type a command at the shell. It goes through a script, as a terminal's lines are limited."""

    def type_command(*command, then=""):
        (tmp_path / "job").write_text(f"exec {shlex.join([*prefix, *command])}")
        shell.type(f"sh {tmp_path}/job {then}\n")

    return type_command


@pytest.fixture(params=["session leader", "shell's job"])
def on_terminal(request, terminal, prefix):
    """Start a command on the terminal, in each of the two usual ways."""
    if request.param == "shell's job":
        return request.getfixturevalue("enter")
    return lambda *command: terminal.start([*prefix, *command], ENV)


@pytest.fixture
def spawn(spawn, prefix):
    def start(*command, before=(), **options):
        return spawn(*before, *prefix, *command, **{"stdin": PIPE, "stdout": PIPE, "env": ENV} | options)

    return start


def python(code):
    return sys.executable, "-Suc", f"import os, signal, sys\n{code}"


def counts(number):
    """A command that says whether a signal came a second time."""
    return python(f"""
signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
print("ready")
signal.sigwait([{number}])
print("again:", bool(signal.sigtimedwait([{number}], 0.5)))""")


def state(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


def test_curses_gets_a_key_without_enter(terminal, on_terminal):
    on_terminal(
        *python("""
import curses
def main(screen):
    screen.addstr("ready"); screen.refresh()
    return screen.getkey()
print("key:", curses.wrapper(main))""")
    )
    terminal.expect("ready")
    terminal.type("q")
    assert terminal.expect(r"key: (.)\r\n") == "q"


def test_an_interactive_shell_has_job_control(terminal, on_terminal):
    on_terminal("env", "PS1=inner> ", *BASH)
    terminal.expect("inner> ")
    terminal.type("sh -c 'echo run$?; exec cat'\n")
    terminal.expect("run0")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg; echo status $?\n")
    terminal.expect("exec cat")
    terminal.type("\x04")
    assert terminal.expect(r"status (\d+)") == "0"
    assert b"no job control" not in terminal.screen


def test_ctrl_c_arrives_once(terminal, on_terminal):
    on_terminal(*counts(signal.SIGINT))
    terminal.expect("ready")
    terminal.type("\x03")
    assert terminal.expect(r"again: (\w+)\r") == "False"


def test_the_window_size_and_its_changes_arrive(terminal, on_terminal):
    on_terminal(
        *python("""
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
for _ in range(2):
    print("columns:", {os.get_terminal_size(fd).columns for fd in range(3)})
    signal.sigwait([signal.SIGWINCH])""")
    )
    assert terminal.expect(r"columns: {(.*)}") == "97"
    terminal.resize(30, 120)
    assert terminal.expect(r"columns: {(.*)}") == "120"


def test_a_password_is_not_echoed(terminal, on_terminal):
    on_terminal(*python("import getpass; print('length:', len(getpass.getpass('secret? ')))"))
    terminal.expect(r"secret\? ")
    terminal.type("hunter2\n")
    assert terminal.expect(r"length: (\d+)\r\n") == "7"
    assert b"hunter2" not in terminal.screen


def test_a_hang_up_ends_the_command(terminal, on_terminal):
    on_terminal("sh", "-c", "echo pid $$; exec sleep 600")
    pid = int(terminal.expect(r"pid (\d+)\r"))
    terminal.hang_up()
    assert terminal.process.wait(60) == -signal.SIGHUP
    wait_for(lambda: state(pid) == psutil.STATUS_ZOMBIE)


def test_input_typed_early_arrives_with_one_echo_and_the_modes_are_left_as_they_were(terminal, prefix):
    modes = termios.tcgetattr(terminal.slave)
    terminal.type("early\n\x04")
    terminal.expect("early")
    terminal.start([*prefix, "sh", "-c", "tr a-z A-Z; exit 3"], ENV)
    terminal.expect("EARLY\r\n")
    assert (terminal.process.wait(60), terminal.screen) == (3, b"early\r\nEARLY\r\n")
    assert termios.tcgetattr(terminal.slave) == modes


@pytest.mark.parametrize("controlling", [True, False], ids=["controlling", "not controlling"])
@pytest.mark.parametrize("piped", ["stdin", "stdout", "stderr"])
def test_each_stream_is_a_terminal_only_if_it_was(terminal, prefix, piped, controlling):
    code = "for fd in (1, 2): os.write(fd, b'%d: %a\\n' % (fd, [os.isatty(n) for n in range(3)]))"
    terminal.start([*prefix, *python(code)], ENV, controlling, **{piped: PIPE})
    expected = str([name != piped for name in ("stdin", "stdout", "stderr")])
    for fd, name in ((1, "stdout"), (2, "stderr")):
        if name == piped:
            assert getattr(terminal.process, name).read().decode() == f"{fd}: {expected}\n"
        else:
            assert terminal.expect(rf"{fd}: (.*\])\r\n") == expected
    assert terminal.process.wait(60) == 0


def test_ctrl_z_then_bg_and_fg_and_a_read_in_the_background(shell, enter):
    enter(*python("print('ready'); print('read:', input()); sys.exit(5)"))
    shell.expect("ready")
    shell.type("\x1a")
    shell.expect("Stopped")
    shell.type("bg; wait %1; echo status $?\n")
    assert int(shell.expect(r"status (\d+)\r")) == 128 + signal.SIGTTIN
    shell.type("fg; echo status $?\n")
    shell.expect("/job")
    shell.type("word\n")
    assert (shell.expect(r"read: (\w+)\r"), shell.expect(r"status (\d+)\r")) == ("word", "5")


def test_a_command_that_ignores_ctrl_z_keeps_the_terminal(shell, enter):
    enter(*python("signal.signal(signal.SIGTSTP, signal.SIG_IGN); print('ready'); print('read:', input())"))
    shell.expect("ready")
    shell.type("\x1a")
    shell.expect(r"\^Z")
    shell.type("word\n")
    assert shell.expect(r"read: (\w+)\r") == "word"
    shell.expect("prompt> ")
    assert b"Stopped" not in shell.screen


def test_a_shell_that_suspends_itself_gets_the_terminal_back(shell, enter):
    enter("env", "PS1=inner> ", *BASH)
    shell.expect("inner> ")
    shell.type("suspend\n")
    shell.expect("Stopped")
    shell.type("fg\n")
    shell.expect("inner> ")
    shell.type("echo is $PS1\n")
    assert shell.expect(r"is (\w+)>") == "inner"


def test_keys_that_the_command_does_not_read_are_left_for_the_shell(shell, enter):
    enter("true", then="\necho left$?")
    assert shell.expect(r"left(\d)") == "0"


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["process", "group"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGRTMIN])
def test_a_signal_arrives_once(spawn, send, number):
    process = spawn(*counts(number))
    assert process.stdout.readline() == b"ready\n"
    send(process.pid, number)
    assert (process.stdout.read(), process.wait(60)) == (b"again: False\n", 0)


def test_a_command_stopped_and_continued_by_its_own_number_goes_on(spawn):
    process = spawn("sh", "-c", "echo $$; exec cat")
    pid = int(process.stdout.readline())
    os.kill(pid, signal.SIGSTOP)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
    os.kill(pid, signal.SIGCONT)
    assert (process.communicate(b"on", timeout=60)[0], process.returncode) == (b"on", 0)


def test_kill_leaves_no_command_behind(spawn):
    process = spawn("sh", "-c", "echo $$; exec sleep 600")
    pid = int(process.stdout.readline())
    process.kill()
    wait_for(lambda: state(pid) == psutil.STATUS_ZOMBIE)


FILLS_THE_PIPE = """
signal.signal(signal.SIGTERM, lambda *_: os._exit(9))
signal.signal(signal.SIGINT, signal.SIG_DFL)
with open(sys.argv[1], "wb", buffering=0) as count:
    while True:
        os.write(1, bytes(4096)); count.write(b".")"""


def wait_until_blocked(process, count):
    capacity = fcntl.fcntl(process.stdout, fcntl.F_GETPIPE_SZ)
    sizes = []

    def blocked():
        sizes.append(count.stat().st_size if count.exists() else 0)
        return sizes[-3:] == [sizes[-1]] * 3 and sizes[-1] * 4096 >= capacity

    wait_for(blocked)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_ends_it_while_its_reader_is_blocked_and_no_output_is_lost(spawn, tmp_path, number):
    count = tmp_path / "count"
    process = spawn(*python(FILLS_THE_PIPE), count, stderr=subprocess.STDOUT)
    wait_until_blocked(process, count)
    process.send_signal(number)
    assert process.wait(60) == (9 if number == signal.SIGTERM else -number)
    assert len(process.stdout.read()) // 4096 - count.stat().st_size in (0, 1)


@pytest.mark.extended
def test_as_pid_1_term_ends_it_while_its_reader_is_blocked(spawn, tmp_path):
    process = spawn(*python(FILLS_THE_PIPE), tmp_path / "count", before=AS_PID_1)
    wait_until_blocked(process, tmp_path / "count")
    psutil.Process(process.pid).children()[0].terminate()
    assert process.wait(60) == 9


@pytest.mark.extended
def test_as_pid_1_on_a_terminal_ctrl_c_arrives_once(terminal, prefix):
    terminal.start([*AS_PID_1, "setsid", "-c", *prefix, *counts(signal.SIGINT)], ENV, controlling=False)
    terminal.expect("ready")
    terminal.type("\x03")
    assert (terminal.expect(r"again: (\w+)\r"), terminal.process.wait(60)) == ("False", 0)


def test_a_reader_that_has_left_is_seen_without_a_write(spawn):
    code = "import select; print(); p = select.poll(); p.register(1, 0); p.poll(); os.write(1, b'.')"
    process = spawn(*python(f"signal.signal(signal.SIGPIPE, signal.SIG_DFL); {code}"))
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == -signal.SIGPIPE


def test_a_reader_sees_the_end_when_the_command_closes_its_output(spawn):
    process = spawn("sh", "-c", "echo all; exec >&-; read word; exit 4")
    assert (process.stdout.read(), process.poll()) == (b"all\n", None)
    process.stdin.close()
    assert process.wait(60) == 4


def test_an_error_on_a_terminal_of_its_own_is_explained_in_whole_lines(terminal):
    terminal.start([*WRAPPER, "--listen", "127.0.0.1:0", "--", "sh", "-c", f"echo {OOM} >&2; exit 1"], ENV)
    terminal.expect(r"GPU memory ran out: a request for 112 MiB failed[^\n]*\r\n")
    assert terminal.process.wait(60) == 1


def test_on_a_shells_terminal_it_says_how_to_have_errors_seen_and_that_works(shell):
    run = shlex.join([*WRAPPER, "--listen", "127.0.0.1:0", "--"])
    shell.type(f"{run} cat\n")
    advice = shell.expect("not searched for errors; add `(.*)`")
    shell.type("\x04")
    shell.expect("prompt> ")
    shell.type(f"{run} sh -c 'echo {OOM} >&2; exit 1' {advice}\n")
    shell.expect("GPU memory ran out: a request for 112 MiB failed")


def test_a_flood_costs_the_wrapper_bounded_memory_while_the_daemon_hangs(tmp_path):
    (tmp_path / "msgspec.py").write_text("import time; time.sleep(600)")
    flood = f"head -c {100 * MIB} /dev/zero"
    process = subprocess.Popen(
        [*WRAPPER, "--", "sh", "-c", f"echo; read go; {flood} >&2 & {flood}; wait; read go"],
        env=ENV | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        stdin=PIPE,
        stdout=PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
    )

    def peak_bytes():
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    with process:
        process.stdout.read(1)
        before, left = peak_bytes(), 100 * MIB
        process.stdin.write(b"go\n")
        while left:
            data = process.stdout.read(MIB)
            assert data
            left -= len(data)
        assert peak_bytes() - before < 12 * MIB  # Two backlogs, two being sent, and slack.


WITH_A_FAULT = """
import pkgutil, sys
from headroom.tools.run import wrapper
owner, _, name = sys.argv[1].rpartition(".")
owner = pkgutil.resolve_name("headroom.tools.run." + owner)
working, calls = getattr(owner, name), []
def failing(*arguments):
    calls.append(None)
    if len(calls) <= int(sys.argv[2]):
        raise MemoryError
    return working(*arguments)
setattr(owner, name, failing)
wrapper.supervise(sys.argv[3:], [])"""
ALWAYS = 10**9
FAULTS = {
    "wrapper._release_inherited_files": ALWAYS,
    "wrapper._Wrapper.start_daemon": ALWAYS,
    "wrapper._Wrapper._reap": 1,
    "wrapper._Wrapper.finish": ALWAYS,
    "signals.GroupSignalDetector.__init__": ALWAYS,
    "signals.GroupSignalDetector._collect": ALWAYS,
    "channel.DaemonChannel.offer": ALWAYS,
    "relay.Relay._write": 2,
}


@pytest.mark.parametrize("prefix", [()])
@pytest.mark.parametrize(("where", "times"), FAULTS.items())
def test_a_fault_in_the_wrapper_leaves_the_command_its_output_signals_and_status(
    spawn, tmp_path, where, times
):
    (tmp_path / "msgspec.py").write_text("import os; os._exit(0)")
    process = spawn(
        *(sys.executable, "-c", WITH_A_FAULT, where, str(times)),
        *("sh", "-c", "trap 'exit 7' TERM; echo ready; while :; do sleep 0.05; done"),
        env=ENV | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
    )
    assert select.select([process.stdout], [], [], 60)[0]
    assert process.stdout.readline().strip() == b"ready"
    process.terminate()
    assert process.wait(60) == 7
