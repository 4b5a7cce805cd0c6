import os
import signal

import psutil
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "headroom", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("headroom")

# A run under nohup or in the background ignores these, and so would every program that a test starts.
# A handler, unlike SIG_IGN, is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# A rig comes after those that it imports, or pytest cannot rewrite their assertions.
pytest_plugins = [
    "rigs.daemon",
    "rigs.alertmanager",
    "rigs.namespace",
    "rigs.processes",
    "rigs.prometheus",
    "rigs.sandbox",
    "rigs.tiers",
]


@pytest.fixture(autouse=True)
def _restore_procfs_path():
    """Reading a stand-in /proc points psutil at it, for the whole process."""
    yield
    psutil.PROCFS_PATH = "/proc"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure, unless the test needs real hardware."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("hardware"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
