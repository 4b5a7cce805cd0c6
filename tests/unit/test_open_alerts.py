"""Alerts that outlive their first finding: within an incident, in the stored file, and after a long stop."""

from dataclasses import replace

import msgspec
import pytest

from headroom.alerts.catalogue.failures import RAN_OUT
from headroom.alerts.catalogue.pools import FILLING_UP, RUNNING_OUT
from headroom.alerts.state import Episode
from headroom.config.delivery import Delivery, Receiver
from headroom.config.identity import Identity
from headroom.core.announcements import Announcement
from headroom.core.findings import Finding
from headroom.core.pools import PoolId
from headroom.notify.dispatcher import AlertDispatcher
from headroom.storage.alerts import AlertStore
from headroom.storage.slots import SlotFile
from rigs.waiting import wait_for

POOL = PoolId("volume", "/d\udce4ta")
FORECAST = Finding(RUNNING_OUT, "It is filling.", ("Clear it.",), POOL, available=5)
FAILURE = Finding(RAN_OUT, "It ran out.", pool=POOL, labels=(("cause", "enospc"),), failed_at=20.0)


def dispatcher(**receivers):
    settings = {kind: (Receiver(url=each.url, severity="critical"),) for kind, each in receivers.items()}
    return AlertDispatcher(Delivery(flush_timeout=60, **settings), Identity(host="gpu-1"))


def through_the_file(folder, announcements, now=0.0):
    store = AlertStore(folder)
    store.save(announcements, now, 0.0)
    store.close()
    loaded = store.load()
    store.close()
    return loaded


def test_a_page_stays_open_until_its_incident_ends_even_across_a_restart(receiver, tmp_path):
    pager = receiver()
    forecast, failure = Episode(FORECAST, 10), Episode(FAILURE, 20)
    first = dispatcher(webhooks=pager)
    first.publish([forecast], [forecast], 0)
    first.publish([failure, replace(forecast, end=20)], [failure], 0)
    first.close()

    second = dispatcher(webhooks=pager)
    second.resume(*through_the_file(tmp_path, first.announcements(), 30), 40)
    second.publish([], [failure], 0)
    assert (second.tallies()[0].queued, len(pager.alerts())) == (0, 1)
    second.publish([replace(failure, end=90)], [], 0)
    second.close()
    assert [(a["status"], a["labels"]["alertname"]) for a in pager.alerts()] == [
        ("firing", RUNNING_OUT.name),
        ("resolved", RUNNING_OUT.name),
    ]
    assert second.announcements() == []


def test_a_page_that_never_arrived_is_sent_by_the_next_run(receiver):
    pager, forecast = receiver(), Episode(FORECAST, 10)
    pager.status = 403
    first = dispatcher(webhooks=pager)
    first.publish([forecast], [forecast], 0)
    first.close()
    pager.status = 200
    second = dispatcher(webhooks=pager)
    second.resume(first.announcements(), 10, 20)
    second.publish([], [forecast], 0)
    second.close()
    assert len(pager.alerts("firing")) == 1


def test_a_page_that_had_to_wait_says_what_is_true_when_it_is_sent(receiver):
    pager, forecast = receiver(), Episode(FORECAST, 10)
    pager.status = 503
    sender = dispatcher(webhooks=pager)
    sender.publish([forecast], [forecast], 0)

    def is_reworded():
        sender.publish([], [replace(forecast, correction="The room is back.")], 0)
        return pager.attempts and "is back" in pager.attempts[-1].body["commonAnnotations"]["description"]

    wait_for(is_reworded)
    pager.status = 200
    sender.close()


def test_alertmanager_hears_at_once_that_a_fill_has_stopped_or_goes_on_and_a_pager_does_not(receiver):
    manager, pager, forecast = receiver(), receiver(), Episode(FORECAST, 10)
    stopped = Episode(replace(FORECAST, description="It has stopped.", eased="stopped"), 10)
    sender = dispatcher(alertmanagers=manager, webhooks=pager)
    sender.publish([forecast], [forecast], 0)
    for episode in (forecast, stopped, stopped, forecast):
        wait_for(lambda: not sender.tallies()[0].queued)
        sender.publish([], [episode], 0)
    sender.close()
    said = [alert["annotations"]["description"] for message in manager.messages for alert in message.body]
    assert said == ["It is filling.", "It has stopped.", "It is filling."]
    assert len(pager.alerts()) == 1


def test_alertmanager_hears_a_new_diagnosis_before_the_pod_ends(receiver):
    manager = receiver()
    due, done = (
        Episode(replace(FAILURE, description=text, diagnosis=text), 10) for text in ("Due.", "Evicted.")
    )
    sender = dispatcher(alertmanagers=manager)
    sender.publish([due], [due], 0)
    wait_for(lambda: not sender.tallies()[0].queued)
    sender.publish([], [done], 0)
    sender.close()
    assert [alert["annotations"]["description"] for m in manager.messages for alert in m.body] == [
        "Due.",
        "Evicted.",
    ]


def test_after_a_long_stop_alertmanager_is_sent_only_what_still_holds(receiver):
    manager = receiver()
    episodes = [Episode(replace(FORECAST, pool=PoolId("volume", name)), 10) for name in ("/full", "/empty")]
    episodes.append(Episode(FAILURE, 20))
    first = dispatcher(alertmanagers=manager)
    first.publish(episodes, episodes, 0)
    first.close()
    episodes[1] = replace(episodes[1], correction="The room is back.")
    second = dispatcher(alertmanagers=manager)
    second.resume(first.announcements(), 30, 3600)
    second.publish([], episodes, 0)
    second.close()
    assert [[a["labels"]["pool"] for a in message.body] for message in manager.messages[1:]] == [["/full"]]


def test_the_file_keeps_everything_and_pages_first_when_it_is_full(tmp_path):
    told = frozenset({"webhook-1"})
    both = [Announcement(each, 10.0, None, {"host": "a"}, told) for each in (FORECAST, FAILURE)]
    assert through_the_file(tmp_path, both, 30.0) == (both, 30.0)
    warning = msgspec.structs.replace(both[0], finding=Finding(FILLING_UP, "x" * 1000, pool=POOL))
    kept, _ = through_the_file(tmp_path, [warning] * 500 + both)
    assert kept[:2] == both
    assert 100 < len(kept) < 500


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"version": 2}, "it has format 2, and this headroom reads format 1"),
        ({"version": 1, "time": float("nan"), "alerts": []}, "impossible times"),
        ([], "Expected"),
    ],
)
def test_a_file_that_cannot_be_used_costs_one_warning(tmp_path, monkeypatch, record, cause):
    warnings = []
    monkeypatch.setattr("headroom.storage.alerts.log.warning", lambda *args: warnings.append(str(args[-1])))
    file = SlotFile(tmp_path / "alerts.bin")
    file.write(msgspec.msgpack.encode(record), sync=False)
    file.close()
    store = AlertStore(tmp_path)
    assert store.load() == ([], 0.0)
    store.close()
    [warning] = warnings
    assert cause in warning
