"""The watch and the Events follow the API's rules when its server refuses, stalls or breaks off."""

import subprocess
import sys

import pytest

from headroom.config.node import Node, NodeApi
from headroom.core import kubernetes_api
from headroom.core.facts.kubernetes import PodLimits
from headroom.core.kubernetes_api import ApiBackoff, ApiClient, ApiError, ApiSetupError
from headroom.core.pods import PodContainer
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.notify.events import writer as writer_module
from headroom.notify.events.notices import Notice, Regarding
from headroom.notify.events.writer import BURST, MAX_SERIES, MAX_TRIES, EventWriter
from headroom.sources.base import SourceError
from headroom.sources.kubernetes.api import source as source_module
from headroom.sources.kubernetes.api.watch import MAX_LIST_BYTES, MAX_POD_BYTES, PodWatch
from rigs.pods_api import ScriptedApi, evicted, oom_killed, pod
from rigs.waiting import wait_for

pytestmark = pytest.mark.extended


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "FIRST_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(kubernetes_api, "LONGEST_WAIT_SECONDS", 0.02)
    monkeypatch.setattr(writer_module, "REQUEST_GAP_SECONDS", 0)
    yield (scripted := ScriptedApi(tmp_path))
    scripted.close()


@pytest.fixture
def watch(api):
    (started := PodWatch(ApiClient(api.url, api.credentials_dir), "node-1")).start()
    yield started
    started.stop()


@pytest.fixture
def writer(api):
    yield (started := EventWriter(ApiClient(api.url, api.credentials_dir), "node-1"))
    started.close(wait=0)


def event(kind, item):
    return {"type": kind, "object": item}


def notice(name="chat-0", subject=0):
    return Notice(Regarding("Pod", "ml", name, "uid"), "HeadroomRanOut", "Report", "It ran out.", subject)


def test_resumes_from_a_bookmark_with_the_new_token_and_lists_again_only_after_410(api, watch):
    listed = api.next().answer_list(pod(), version="10")
    first = api.next()
    (api.credentials_dir / "token").write_text("second")
    first.answer(event("BOOKMARK", {"metadata": {"resourceVersion": "20"}}), b'{"type": "MODIF')
    second = api.next().answer(event("ERROR", {"kind": "Status", "code": 410}))
    again = api.next().answer(status=410)
    newest = api.next().answer_list(pod(), version="30")
    third = api.next()

    requests = (listed, first, second, again, newest, third)
    assert [each.query.get("resourceVersion") for each in requests] == ["0", "10", "20", "20", None, "30"]
    assert all(each.query["fieldSelector"].startswith("spec.nodeName=node-1") for each in requests)
    assert (first.query["allowWatchBookmarks"], first.token, second.token) == ("true", "first", "second")
    assert 300 <= int(first.query["timeoutSeconds"]) <= 600
    assert not watch.changes


@pytest.mark.parametrize("in_stream", [False, True])
def test_waits_as_long_as_it_is_told_and_does_not_list_again(api, watch, in_stream):
    api.next().answer_list(version="10")
    if in_stream:
        refused = api.next().answer(event("ERROR", {"code": 429, "details": {"retryAfterSeconds": 1}}))
    else:
        refused = api.next().answer(status=429, Retry_After="1")

    again = api.next()

    assert again.time - refused.time >= 1
    assert again.query["watch"] == "true"


def test_waits_double_up_to_a_minute_and_a_wild_retry_after_is_capped():
    backoff = ApiBackoff()

    for least in (0.8, 1.6, 3.2, 6.4, 12.8, 25.6, 30, 30):
        assert least <= backoff.seconds_after(ApiError("")) <= 2 * least
    assert 600 <= backoff.seconds_after(ApiError("", 429, 10**9)) <= 630


def test_a_huge_or_odd_pod_costs_only_itself(api, watch):
    api.next().answer_list(pod(), pod("odd", limits={"memory": "lots"}), version="10")
    huge = pod("huge", hostname="x" * 2 * MAX_POD_BYTES)
    api.next().answer(event("ADDED", huge), event("MODIFIED", pod(version="12", status=oom_killed())))

    assert api.next().query["resourceVersion"] == "12"
    assert (list(watch.pods), len(watch.changes), watch.has_skipped) == (["uid-chat-0"], 1, True)


@pytest.mark.parametrize(
    ("size", "problem"), [(MAX_LIST_BYTES + 1, "more than 12.0 MiB"), (5, "not understood")]
)
def test_a_bad_list_is_refused_and_asked_for_again(api, watch, size, problem):
    api.next().answer(b"x" * size)

    assert "watch" not in api.next().query
    assert problem in str(watch.failure[0])


def test_a_pod_that_went_while_it_was_not_watched_is_looked_up(api, watch):
    api.next().answer_list(pod(), version="10")
    api.next().answer(status=410)
    api.next().answer_list(version="20")

    look_up = api.next().answer_list(pod(status=evicted()), version="20")

    api.next()
    assert look_up.path == "/api/v1/namespaces/ml/pods"
    assert (watch.pods, watch.changes[0][1].eviction_signal) == ({}, "sizeLimit")


def test_limits_outlast_an_outage_which_is_an_error_only_after_a_while(api, monkeypatch):
    settings = Node(api=NodeApi(enabled=True, url=api.url, credentials_dir=api.credentials_dir))
    source = source_module.KubernetesApiSource(settings, "node-1")
    server = Worker("vllm", "vllm", 1, 1, container=PodContainer("ml", "chat-0", "server"))
    [health] = source.read(snapshot := Snapshot(0, workers=(server,))).children
    api.next().answer_list(pod(limits={"ephemeral-storage": "1Gi"}), version="10")
    api.next().answer(status=503)
    api.next()

    assert health.read(snapshot).notes == ["trying again: the API server answered with status 503"]
    monkeypatch.setattr(source_module, "PATIENCE_SECONDS", 0)
    with pytest.raises(SourceError, match="503"):
        health.read(snapshot)
    assert any(isinstance(fact, PodLimits) for fact in source.read(snapshot).facts)
    source.close()


def test_the_token_goes_to_no_server_of_another_authority(api, tmp_path_factory):
    other = ScriptedApi(tmp_path_factory.mktemp("other"))
    with pytest.raises(ApiSetupError, match="certificate is refused"):
        ApiClient(other.url, api.credentials_dir).request("GET", "/").__enter__()
    other.close()


def test_a_retry_makes_no_second_event_and_an_expired_one_is_made_again(api, writer):
    writer.record(notice())
    first = api.next().answer(status=429, Retry_After="1")
    second = api.next().answer(status=409)
    wait_for(lambda: writer.tally().sent)
    writer.record(notice())
    patch = api.next().answer(status=404)
    again = api.next().answer(status=201)

    assert second.time - first.time >= 1
    assert first.body == second.body
    assert (patch.method, list(patch.body)) == ("PATCH", ["series"])
    assert (again.method, again.body["series"]["count"]) == ("POST", 2)


@pytest.mark.parametrize(
    ("status", "body", "tries", "dropped"),
    [(500, {}, MAX_TRIES, 1), (403, {}, 1, 1), (403, {"causes": [{"reason": "NamespaceTerminating"}]}, 1, 0)],
)
def test_gives_an_event_up(api, writer, status, body, tries, dropped):
    writer.record(notice())
    for _ in range(tries):
        api.next().answer(body, status=status)

    wait_for(lambda: (writer.tally().queued, writer.tally().dropped) == (0, dropped), explain=writer.tally)


def test_each_object_and_the_whole_queue_are_bounded(writer):
    for subject in range(2 * BURST):
        writer.record(notice(subject=subject))
    assert writer.tally().queued == BURST

    for number in range(MAX_SERIES):
        writer.record(notice(f"pod-{number}"))
    assert (writer.tally().queued, writer.tally().dropped) == (MAX_SERIES, BURST)


def test_nothing_of_it_is_imported_while_it_is_off():
    program = """
import sys
from pathlib import Path
from headroom.config.node import Node
from headroom.config.schema import Config
from headroom.daemon.loop import Daemon
daemon = Daemon(Config(listen="127.0.0.1:0", node=Node(containers_dir=Path("/nonexistent"))))
daemon.stop()
daemon.run()
sys.exit(any(p in name for name in sys.modules for p in ("kubernetes_api", "kubernetes.api", "y.events")))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "listening" in done.stdout + done.stderr) == (0, True), done.stderr
