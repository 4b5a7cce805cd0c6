"""Keeps the quick tests runnable by any user on a stock Linux. The others are marked `extended`."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

EXTENDED_FIXTURES = {"alertmanager", "browser", "namespace", "prometheus"}
# Not `unshare`, since containers and some distributions refuse namespaces to ordinary users.
STOCK_PROGRAMS = {
    *("bash", "cat", "cp", "dd", "df", "du", "echo", "env", "false", "head", "ldconfig", "nice", "nohup"),
    *("prlimit", "setsid", "sh", "sleep", "tail", "tar", "timeout", "true", "uname", "yes"),
}


def is_installed_separately(program):
    """Whether it is on this machine, and is neither stock, nor Python's, nor made by a test."""
    found = shutil.which(program)
    if found is None or Path(found).name in STOCK_PROGRAMS:
        return False
    own = (Path(sys.executable).parent, Path(__file__).parents[2], tempfile.gettempdir())
    return not any(map(Path(found).absolute().is_relative_to, own))


class ProgramGuard:
    """Fails a quick test that starts such a program, so that its author finds out, who has it installed."""

    def __init__(self):
        self._in_quick_test = False
        sys.addaudithook(self._audit)

    def _audit(self, event, args):
        if event == "subprocess.Popen" and self._in_quick_test:
            program = os.fsdecode(args[0])
            if is_installed_separately(program):
                pytest.fail(f"a quick test may not start {program}: add @pytest.mark.extended")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self._in_quick_test = not item.get_closest_marker("extended")
        try:
            return (yield)
        finally:
            self._in_quick_test = False


def pytest_configure(config):
    config.pluginmanager.register(ProgramGuard())


def pytest_itemcollected(item):
    if EXTENDED_FIXTURES.intersection(item.fixturenames):
        item.add_marker("extended")
