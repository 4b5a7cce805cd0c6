import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from headroom.sources import procfs
from headroom.sources.memory.host import HostSource

PROC = Path("/proc")
MIB = 2**20


@pytest.fixture
def child():
    code = "held = b'x' * 2**26; print(flush=True); input()"
    env = os.environ | {"OPTIONS": "a=b c", "EMPTY": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=env, **pipes) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_reads_a_live_process(child):
    rss = procfs.rss(PROC, child.pid)

    assert 64 * MIB < procfs.pss(PROC, child.pid) < 100 * MIB
    assert 0 < procfs.shared_rss(PROC, child.pid) <= rss - 64 * MIB
    assert {"OPTIONS": "a=b c", "EMPTY": ""}.items() <= procfs.environment(PROC, child.pid).items()


def test_an_exited_process_raises_oserror_and_never_has_a_pss_of_zero(child):
    assert procfs.rss(PROC, child.pid)
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)

    assert procfs.rss(PROC, child.pid) == 0
    with pytest.raises(ProcessLookupError):
        procfs.pss(PROC, child.pid)
    child.wait()
    for read in (procfs.rss, procfs.shared_rss, procfs.pss, procfs.environment):
        with pytest.raises(FileNotFoundError):
            read(PROC, child.pid)


@pytest.mark.extended
def test_a_hidden_process_raises_permission_error(child):
    code = f"from headroom.sources import procfs; procfs.pss('/proc', {child.pid})"
    done = subprocess.run(["unshare", "-U", sys.executable, "-c", code], capture_output=True, text=True)

    assert done.stderr.splitlines()[-1].startswith("PermissionError")


def test_reads_the_proc_that_it_is_given(child, tmp_path):
    (folder := tmp_path / str(child.pid)).mkdir()
    shutil.copy(f"/proc/{child.pid}/stat", folder)
    (folder / "statm").write_text("9 3 2 1 0 1 0\n")

    assert procfs.rss(tmp_path, child.pid) == 3 * os.sysconf("SC_PAGE_SIZE")
    assert procfs.rss(PROC, child.pid) > 64 * MIB


def test_keeps_the_variables_that_follow_an_overrun_title(tmp_path):
    (tmp_path / "7").mkdir()
    (tmp_path / "7/environ").write_bytes(b"end of title\0\0\0RANK=1\0")

    assert procfs.environment(tmp_path, 7) == {"RANK": "1"}


def test_a_host_with_nothing_available_reads_zero_where_psutil_would_show_room(tmp_path):
    real = dict(line.split(":") for line in (PROC / "meminfo").read_text().splitlines())
    fields = real | {"MemAvailable": " 0 kB", "MemFree": " 50000 kB"}
    (tmp_path / "meminfo").write_text("".join(f"{key}:{value}\n" for key, value in fields.items()))
    psutil.PROCFS_PATH = str(tmp_path)

    assert HostSource(tmp_path).read(None).pools[0].available == 0
    assert psutil.virtual_memory().available > 0  # When this fails, HostSource can use psutil.
