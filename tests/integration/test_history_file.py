"""History on disk: whatever happens to the file, only the history is lost."""

import logging
import os
import random
import subprocess
import sys
import threading
import time

import pytest

from headroom.analysis.pools import PoolAnalysis
from headroom.config.thresholds import Thresholds
from headroom.core.pools import PoolId
from headroom.core.units import MIB
from headroom.storage import background
from headroom.storage.forecasts import HistoryFile
from rigs.waiting import wait_for

DATA = random.Random(1).randbytes(20_000)
SAVER = """
import random, sys
from headroom.state.history import HistoryFile
file, data = HistoryFile(sys.argv[1]), random.Random(sys.argv[2]).randbytes(500_000)
print(flush=True)
while True:
    file.save(data)
    file.close()
"""


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr(background, "WAIT_SECONDS", 60)  # The machine may be busy.


def save(directory, data=DATA, file=None):
    file = file or HistoryFile(directory)
    file.save(data)
    file.close()
    return file


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]


def test_round_trip_into_a_new_directory(tmp_path, caplog):
    assert HistoryFile(tmp_path / "a/b").load() is None
    save(tmp_path / "a/b")

    assert HistoryFile(tmp_path / "a/b").load() == DATA
    assert os.listdir(tmp_path / "a/b") == ["history.bin"]
    assert warnings(caplog) == []


DAMAGE = {
    "empty": (lambda stored: b"", "not a history file"),
    "zeroed": (lambda stored: bytes(len(stored)), "not a history file"),
    "cut short": (lambda stored: stored[:-1], "corrupt"),
    "one bit": (lambda stored: stored[:999] + bytes([stored[999] ^ 1]) + stored[1000:], "corrupt"),
    "newer": (lambda stored: stored[:9] + b"\2" + stored[10:], "format 2"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_a_bad_file_is_reported_and_replaced(tmp_path, caplog, damage, cause):
    file = save(tmp_path)
    file.path.write_bytes(damage(file.path.read_bytes()))

    assert file.load() is None
    assert save(tmp_path).load() == DATA
    [warning] = warnings(caplog)
    assert cause in warning


def test_a_full_disk_keeps_the_old_file_and_is_reported_once(namespace, tmp_path, caplog):
    directory = namespace.path(namespace.tmpfs(tmp_path / "state", "32k"))
    file = save(directory)
    for _ in range(3):
        save(directory, DATA[::-1], file)

    assert file.load() == DATA
    assert os.listdir(directory) == ["history.bin"]
    [warning] = warnings(caplog)
    assert "No space left" in warning
    assert save(directory, b"small", file).load() == b"small"


def test_a_file_in_place_of_the_directory(tmp_path, caplog):
    (tmp_path / "state").write_text("the user's")

    assert save(tmp_path / "state").load() is None
    assert (tmp_path / "state").read_text() == "the user's"
    assert len(warnings(caplog)) == 1


def test_a_hung_disk_holds_up_neither_saves_nor_exit(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(background, "WAIT_SECONDS", 0.05)
    monkeypatch.setattr(background, "HUNG_SECONDS", 0)
    os.mkfifo(tmp_path / "history.bin.new")  # Opening it blocks, as on a dead NFS server.
    file, threads = HistoryFile(tmp_path), set(threading.enumerate())
    for _ in range(100):
        file.save(DATA)
    file.close()

    assert len(set(threading.enumerate()) - threads) == 1
    [warning] = warnings(caplog)
    assert "does not answer" in warning
    reader = os.open(tmp_path / "history.bin.new", os.O_RDONLY | os.O_NONBLOCK)
    monkeypatch.setattr(background, "WAIT_SECONDS", 60)
    save(tmp_path, file=file)
    os.close(reader)


def test_two_savers_and_their_kills_never_leave_a_torn_file(tmp_path, caplog):
    whole = [random.Random(seed).randbytes(500_000) for seed in "ab"]
    for _ in range(3):
        commands = ([sys.executable, "-c", SAVER, tmp_path, seed] for seed in "ab")
        savers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        try:
            assert all(saver.stdout.readline() for saver in savers)
            wait_for((tmp_path / "history.bin").exists)
            for _ in range(30):
                time.sleep(0.01)
                assert HistoryFile(tmp_path).load() in whole
        finally:
            for saver in savers:
                saver.kill()
                saver.communicate()
        assert HistoryFile(tmp_path).load() in whole

    save(tmp_path)
    assert os.listdir(tmp_path) == ["history.bin"]
    assert warnings(caplog) == []


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_history_survives_a_restart_of_the_daemon(serve, namespace, tmp_path, ending):
    volume, state = namespace.tmpfs(tmp_path / "volume", "64m"), tmp_path / "state"
    namespace.path(volume / "burst").write_bytes(bytes(24 * MIB))
    first = serve("--volume", volume, "--state-dir", state, namespace=namespace)
    if ending == "kill":
        first.wait_for((state / "history.bin").exists)
    getattr(first.process, ending)()
    first.process.wait()
    namespace.path(volume / "burst").unlink()
    restarted = time.time()

    second = serve("--volume", volume, "--state-dir", state, namespace=namespace)

    assert second.metric("headroom_used_bytes", pool=volume) == 0
    assert second.metric("headroom_peak_used_bytes", pool=volume) == 24 * MIB
    second.stop()
    analysis = PoolAnalysis(Thresholds())
    analysis.restore(HistoryFile(state).load())
    assert analysis.history(PoolId("volume", str(volume)))[0][0] < restarted


def test_the_daemon_outlives_a_corrupt_file_on_a_full_disk(serve, namespace, tmp_path):
    state = namespace.tmpfs(tmp_path / "state", "4k")
    namespace.path(state / "history.bin").write_bytes(DATA[:4096])

    daemon = serve("--state-dir", state, namespace=namespace)
    daemon.wait_for(lambda: "cannot save history" in daemon.log)

    assert daemon.get("/healthz")[0] == 200
    assert daemon.stop() == 0
    assert daemon.log.count("without the history") == daemon.log.count("cannot save history") == 1
    assert not namespace.path(state / "history.bin.new").exists()
