"""Real processes that end with their test."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest


def proc_rss(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024


@pytest.fixture
def spawn():
    """Start a command in a process group of its own, which is killed afterwards."""
    started = []

    def start(*argv, **options):
        started.append(subprocess.Popen(list(map(str, argv)), **{"start_new_session": True} | options))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
