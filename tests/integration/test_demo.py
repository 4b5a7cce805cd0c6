"""`headroom demo`, as a newcomer runs it."""

import os
import re
import signal
from pathlib import Path
from subprocess import PIPE

import pytest

from rigs.daemon import HEADROOM, headroom, http_get
from rigs.waiting import wait_for

NO_CAPABILITIES = ("unshare", "--user", "--map-user=1000", "--map-group=1000")
# The limit belongs to the new namespace, so the machine's own is untouched.
NO_USER_NAMESPACES = (
    "unshare",
    "-r",
    "sh",
    "-c",
    'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"',
    "-",
)
HOSTS = {
    "not root": (NO_CAPABILITIES, "No space left on device"),
    "user namespaces forbidden": (NO_USER_NAMESPACES, "File too large"),
}


@pytest.fixture
def demo(spawn, tmp_path):
    def start(prefix):
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        process = spawn(*prefix, *HEADROOM, "demo", env=environment, stdout=PIPE, stderr=PIPE, text=True)
        url = next(line.split()[-1] for line in process.stdout if line.startswith("Status page: "))
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        assert children
        return process, url, children

    return start


@pytest.mark.extended
@pytest.mark.parametrize(("prefix", "refusal"), HOSTS.values(), ids=HOSTS)
def test_the_warning_comes_before_the_kernel_refuses(demo, tmp_path, prefix, refusal):
    process, url, children = demo(prefix)
    assert http_get(url)[0] == 200

    output = process.stdout.read()

    assert (process.wait(), process.stderr.read()) == (0, "")
    assert re.search(rf"ALERT +HeadroomRunningOut.*FAILED[^\n]*{refusal}.*REPORT", output, re.DOTALL), output
    assert " \n" not in output
    assert not list(tmp_path.iterdir())
    assert not any(Path(f"/proc/{child}").exists() for child in children)


@pytest.mark.extended
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "terminated"])
@pytest.mark.parametrize("prefix", [prefix for prefix, _ in HOSTS.values()], ids=HOSTS)
def test_an_interruption_leaves_nothing(demo, tmp_path, prefix, number):
    process, _, children = demo(("env", "--default-signal=INT", *prefix))
    next(line for line in process.stdout if "% full" in line)
    assert list(tmp_path.iterdir())

    os.killpg(process.pid, number)

    assert (process.wait(30), process.stderr.read()) == (128 + number, "")
    assert not list(tmp_path.iterdir())
    assert not any(Path(f"/proc/{child}").exists() for child in children)


@pytest.mark.extended
def test_the_writer_deletes_its_file_when_the_demo_is_killed(demo, tmp_path):
    process, _, _ = demo(NO_USER_NAMESPACES)
    assert list(tmp_path.glob("*/*"))

    process.kill()

    wait_for(lambda: not list(tmp_path.glob("*/*")), "the file to go")


def test_a_port_in_use_is_one_line(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")

    done = headroom("demo", "--listen", serve().url.removeprefix("http://"), env={"TMPDIR": str(folder)})

    assert done.returncode == 2
    assert re.fullmatch(r"headroom: cannot listen on .*\n", done.stderr)
    assert not list(folder.iterdir())
