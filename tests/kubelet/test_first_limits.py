"""A recorded run under a real kubelet, up to each pod's first limit, through today's analysis."""

from pathlib import Path

import pytest

from rigs.kubelet import recordings
from rigs.kubelet.outcomes import REPORT

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("kubelet")]

# By pod: the daemon that speaks for it, the end of its pool's name, the cause, and words of the report.
LIMITS = {
    "oom": ("oom", "uvicorn-0", "host_oom", "200 MiB memory limit"),
    "crash-loop": ("crash-loop", "uvicorn-0", "host_oom", "200 MiB memory limit"),
    "size-limit": ("size-limit", "emptyDir/cache", "evicted", "sizeLimit of 100 MiB"),
    "ephemeral": ("ephemeral", "ephemeral-storage", "evicted", "ephemeral-storage limit of 100 MiB"),
    "no-sidecar": ("daemonset", "no-sidecar/server", "host_oom", "200 MiB memory limit"),
    "api-only": ("daemonset", "emptyDir/cache", "evicted", "sizeLimit of 100 MiB"),
}


@pytest.fixture(scope="module")
def said():
    paths = sorted(Path(__file__).with_name("first_limits").iterdir())
    return [each for path in paths for each in recordings.replay(path) if each.is_firing]


@pytest.mark.parametrize("pod", LIMITS)
def test_it_pages_and_then_names_the_limit(said, pod):
    daemon, pool, cause, words = LIMITS[pod]
    own = [s for s in said if (s.daemon, s.labels.get("pod")) == (daemon, pod)]
    page = next(s for s in own if s.alert == "HeadroomRunningOut" and s.labels["pool"].endswith(pool))
    report = next(s for s in own if s.alert == REPORT)

    assert page.time < report.time - 4
    assert (report.labels["cause"], report.labels["pool"]) == (cause, page.labels["pool"])
    assert words in report.description


def test_the_node_disk_pages_once(said):
    pages = [s for s in said if s.alert == "HeadroomRunningOut" and "kubelet's threshold" in s.description]

    assert [page.daemon for page in pages] == ["daemonset"]


def test_a_healthy_pod_draws_nothing(said):
    assert Path(__file__).with_name("first_limits").joinpath(f"healthy{recordings.SUFFIX}").exists()
    assert [s for s in said if "healthy" in (s.daemon, s.labels.get("pod"))] == []
