"""What headroom says of the kills and evictions of a real kubelet. See docs/internals/kubelet.md.

CI plays the recorded snapshots through today's analysis. scripts/test-kubelet names a fresh run in
KUBELET_RUN, and then the alerts that its daemons really sent are held to the same.
"""

import os
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from rigs.kubelet import recordings
from rigs.kubelet.outcomes import REPORT, Outcome, Said
from rigs.kubelet.scenarios import DAEMONSET, HEALTHY, NODE_PRESSURE, SCENARIOS
from rigs.kubelet.workloads import remedied

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("kubelet")]

IS_FRESH = "KUBELET_RUN" in os.environ
RUN = Path(os.environ.get("KUBELET_RUN") or Path(__file__).with_name("recordings"))
NOTICE_SECONDS = 4  # About a tenth of the shortest fill.

each_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda each: each.workload.name)


@pytest.fixture(scope="module", params=["replayed", "sent"] if IS_FRESH else ["replayed"])
def said(request):
    if request.param == "sent":
        return msgspec.json.decode((RUN / "sent.json").read_bytes(), type=list[Said])
    return [each for path in sorted(RUN.glob(f"*{recordings.SUFFIX}")) for each in recordings.replay(path)]


@pytest.fixture(scope="module")
def kubelet():
    return msgspec.json.decode((RUN / "kubelet.json").read_bytes(), type=Outcome)


def endings(kubelet, scenario):
    return [ending for ending in kubelet.endings if ending.pod == scenario.workload.name]


def firing(said, pod):
    return [each for each in said if each.is_firing and each.is_about(pod)]


def reports(said, scenario):
    return [each for each in firing(said, scenario.workload.name) if each.alert == REPORT]


def about_the_node_disk(said):
    pods_own = ("emptyDir/", "ephemeral-storage", "/dev/shm")
    volumes = [each for each in said if each.is_firing and each.labels.get("kind") == "volume"]
    return [each for each in volumes if not any(word in each.labels["pool"] for word in pods_own)]


def forecasts(said):
    return [each for each in said if each.labels["severity"] == "critical" and each.alert != REPORT]


@each_scenario
def test_the_kubelet_ended_the_pod_as_intended(kubelet, scenario):
    ended = endings(kubelet, scenario)

    assert len(ended) >= scenario.times
    assert all(each.reason == scenario.reason and scenario.message in each.message for each in ended)


@each_scenario
def test_it_pages_before(said, kubelet, scenario):
    is_node = scenario is NODE_PRESSURE
    pages = forecasts(about_the_node_disk(said) if is_node else firing(said, scenario.workload.name))
    times = [page.time for page in pages if scenario.pool in page.labels["pool"]]

    assert min(times) <= endings(kubelet, scenario)[0].time - NOTICE_SECONDS


@each_scenario
def test_it_names_the_cause_afterwards(said, scenario):
    last = reports(said, scenario)[-1]
    cause = "evicted" if scenario.reason == "Evicted" else "host_oom"

    assert {report.labels["cause"] for report in reports(said, scenario)} == {cause}
    assert scenario.pool in last.labels["pool"]
    assert scenario.words in last.description
    assert "diagnosis is possible" not in last.description


@each_scenario
def test_only_one_daemon_speaks_for_a_pod(said, scenario):
    name = scenario.workload.name
    speaker = name if scenario.workload.has_sidecar and scenario is not NODE_PRESSURE else DAEMONSET

    assert {each.daemon for each in firing(said, name)} == {speaker}


@each_scenario
def test_the_remedy_is_one_that_the_pod_survived(said, kubelet, scenario):
    """A remedy with other figures has not been tried: run scripts/test-kubelet."""
    advised = remedied(scenario.workload, reports(said, scenario)[-1].remedies)

    assert replace(advised, needs=()) in [replace(each, needs=()) for each in kubelet.survivors]


@each_scenario
def test_the_report_is_an_event_on_the_pod(kubelet, scenario):
    reason = "HeadroomEviction" if scenario.reason == "Evicted" else "HeadroomOutOfMemory"

    assert (scenario.workload.name, reason) in kubelet.events


def test_a_crash_loop_stays_loud(said):
    assert not [
        each for each in said if (each.daemon, each.alert, each.is_firing) == ("crash-loop", REPORT, False)
    ]


def test_a_healthy_pod_draws_nothing(said, kubelet):
    assert HEALTHY.name in [each.name for each in kubelet.survivors]
    assert (RUN / f"{HEALTHY.name}{recordings.SUFFIX}").exists()
    assert firing(said, HEALTHY.name) == []


def test_the_node_disk_pages_once(said):
    pages = forecasts(about_the_node_disk(said))
    incidents = {(page.daemon, page.labels["pool"]) for page in pages}

    assert [daemon for daemon, _ in incidents] == [DAEMONSET]


def test_no_source_is_down(said):
    assert [each for each in said if each.alert == "HeadroomSourceDown"] == []
