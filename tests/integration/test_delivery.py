"""Pushed alerts, from the courier and from the commands, to real listeners."""

import base64
import email.utils
import http.client
import itertools
import json
import threading
import time

import pytest

from headroom.alerts.catalogue.pools import PEAKS_NEAR_LIMIT, RUNNING_OUT
from headroom.alerts.state import Episode
from headroom.cli import main
from headroom.config.delivery import Delivery, Receiver
from headroom.config.identity import Identity
from headroom.core.fetch import retry_after_seconds
from headroom.core.findings import Finding
from headroom.core.pools import PoolId
from headroom.core.units import MIB
from headroom.notify.dispatcher import AlertDispatcher
from headroom.notify.identity import identity_labels
from rigs.daemon import headroom
from rigs.waiting import free_port, wait_for

SECRET = "hunter2"


def episode(pool="/data", alert=RUNNING_OUT, ended=False, text="It is filling."):
    now = time.time()
    finding = Finding(alert, text, ("Clear it.",), PoolId("volume", pool))
    return Episode(finding, now - 10, now if ended else None)


@pytest.fixture
def courier():
    """`courier(webhooks=[receiver, ...], **settings)`; an entry may also be a Receiver section."""
    made = []

    def make(**settings):
        for kind in {"alertmanagers", "webhooks", "slack"} & set(settings):
            settings[kind] = tuple(
                r if isinstance(r, Receiver) else Receiver(url=r.url) for r in settings[kind]
            )
        made.append(AlertDispatcher(Delivery(flush_timeout=0, **settings), Identity(host="gpu-1")))
        return made[-1]

    yield make
    for each in made:
        each.close()


def fire(courier, *episodes):
    courier.publish(episodes, [e for e in episodes if e.end is None], 0)


def test_the_webhook_gets_what_alertmanager_would_send(courier, receiver, alertmanager):
    direct, relayed = receiver(), receiver()
    sender = courier(
        webhooks=[direct], alertmanagers=[alertmanager(relayed)], runbook_url="https://wiki.test/r/"
    )
    for count, ended in enumerate((False, True), 1):
        fire(sender, episode('/dätä "x"', ended=ended))
        wait_for(lambda n=count: len(direct.messages) == len(relayed.messages) == n)
        ours, theirs = direct.messages[-1].body, relayed.messages[-1].body
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {"receiver", "externalURL", "groupKey", "alerts"}:
            assert ours[key] == theirs[key]
        assert ours["groupKey"].partition(":")[2] == theirs["groupKey"].partition(":")[2]
        times = dict.fromkeys(("startsAt", "endsAt"))
        assert ours["alerts"][0] | times == theirs["alerts"][0] | times
        assert ours["alerts"][0]["endsAt"][:19] == theirs["alerts"][0]["endsAt"][:19]
    assert ours["commonLabels"]["host"] == "gpu-1"
    assert ours["commonAnnotations"]["runbook_url"] == "https://wiki.test/r/HeadroomRunningOut.md"


def test_every_replica_is_told_and_one_that_forgot_is_told_again(courier, alertmanager):
    replicas = [alertmanager(), alertmanager()]
    sender, firing = courier(alertmanagers=replicas, resend_interval=1), [episode()]
    fire(sender, *firing)
    wait_for(lambda: all(replica.alerts(pool="/data") for replica in replicas))
    replicas[0].stop()
    assert replicas[0].start().alerts() == []
    wait_for(lambda: sender.publish((), firing, 0) or replicas[0].alerts(pool="/data"))


def test_an_alert_that_begins_and_ends_in_an_outage_still_reaches_people(courier, receiver, alertmanager):
    people, direct = receiver(), receiver()
    manager = alertmanager(people)
    manager.stop()
    sender = courier(alertmanagers=[manager], webhooks=[direct], resend_interval=1)
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[1].sent)
    fire(sender, episode(ended=True))
    manager.start()

    [alert] = wait_for(lambda: people.alerts("firing"))
    assert "while Alertmanager could not be reached" in alert["annotations"]["description"]
    assert wait_for(lambda: direct.alerts("resolved"))


def test_a_replica_that_returns_does_not_page_for_what_another_has_told(courier, alertmanager):
    up, down = alertmanager(), alertmanager()
    down.stop()
    sender = courier(alertmanagers=[up, down], resend_interval=1)
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[0].sent)
    fire(sender, episode(ended=True))
    down.start()

    wait_for(lambda: not any(tally.queued for tally in sender.tallies()))
    assert up.alerts() == down.alerts() == []


def test_retries_back_off_and_keep_the_order(courier, receiver):
    hook = receiver()
    hook.status = 503
    sender = courier(webhooks=[hook])
    fire(sender, episode())
    fire(sender, episode(ended=True))
    wait_for(lambda: len(hook.attempts) >= 3)
    hook.status = 200
    wait_for(lambda: sender.tallies()[0].sent == 2)

    assert [alert["status"] for alert in hook.alerts()] == ["firing", "resolved"]
    gaps = [later.time - earlier.time for earlier, later in itertools.pairwise(hook.attempts)]
    assert all(gap >= least for gap, least in zip(gaps, (0.37, 0.75, 1.5), strict=False))
    assert (sender.tallies()[0].dropped, sender.tallies()[0].queued) == (0, 0)


def test_a_full_queue_counts_drops_and_keeps_the_page(courier, receiver):
    hook = receiver()
    hook.answering.clear()
    sender = courier(webhooks=[hook], queue_size=3)
    fire(sender, episode("/first"))
    wait_for(lambda: hook.attempts)
    page = episode("/page")
    fire(sender, page)
    for number in range(20):
        warning = episode(f"/{number}", PEAKS_NEAR_LIMIT)
        sender.publish([warning], [page, warning], 0)
    assert (sender.tallies()[0].queued, sender.tallies()[0].dropped) == (4, 18)
    hook.answering.set()
    wait_for(lambda: sender.tallies()[0].sent == 4)
    assert [alert["labels"]["pool"] for alert in hook.alerts()] == ["/first", "/page", "/18", "/19"]


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        monotonic = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: monotonic() + seconds)

    return skip


RETRIED = dict.fromkeys((408, 429, 500, 502, 503), True) | dict.fromkeys(
    (301, 302, 303, 400, 401, 403, 404, 410, 413, 422), False
)


@pytest.mark.parametrize(("status", "retried"), RETRIED.items())
def test_only_a_temporary_failure_is_retried(courier, receiver, status, retried):
    hook = receiver()
    hook.status = status
    sender = courier(webhooks=[hook])
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[0].failures)
    [tally] = sender.tallies()
    assert (tally.sent, tally.dropped, tally.queued) == (0, not retried, retried)


@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date")])
def test_retry_after_is_honoured_even_at_exit(receiver, status, form):
    hook = receiver()
    date = email.utils.formatdate(time.time() + 4, usegmt=True)
    hook.status, hook.headers = status, {"Retry-After": "2" if form == "seconds" else date}
    sender = AlertDispatcher(Delivery(webhooks=(Receiver(url=hook.url),), flush_timeout=60), Identity())
    fire(sender, episode())
    wait_for(lambda: hook.attempts)
    hook.status = 200
    sender.close()
    *_, refused, accepted = hook.attempts
    assert accepted.status == 200
    assert accepted.time - refused.time >= 2 or (
        form == "date" and time.time() >= email.utils.parsedate_to_datetime(date).timestamp()
    )


RETRY_AFTER = {
    "20": 20,
    " 020 ": 20,
    "Sun, 06 Nov 1994 08:50:07 GMT": 30,
    "Sunday, 06-Nov-94 08:50:07 GMT": 30,
    "Sun Nov  6 08:50:07 1994": 30,
    "Sun, 06 Nov 1994 08:00:00 GMT": 0,
    "Sun, 99 Nov 1994 08:00:00 GMT": None,
    "-5": None,
    "nan": None,
    "²": None,
    "": None,
}


@pytest.mark.parametrize(("value", "seconds"), RETRY_AFTER.items())
def test_retry_after_is_read_by_the_servers_clock(value, seconds):
    headers = http.client.HTTPMessage()
    headers["Date"], headers["Retry-After"] = "Sun, 06 Nov 1994 08:49:37 GMT", value
    assert retry_after_seconds(headers) == seconds


def test_an_endless_retry_after_is_cut_to_minutes(courier, receiver, skip_ahead):
    hook = receiver()
    hook.status, hook.headers = 429, {"Retry-After": "9" * 5000}
    sender = courier(webhooks=[hook])
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[0].failures)
    hook.status = 200
    skip_ahead(11 * 60)
    fire(sender, episode(ended=True))
    wait_for(lambda: sender.tallies()[0].sent == 2)


def test_an_exit_does_not_wait_for_a_receiver_that_asked_for_longer(receiver):
    hook = receiver()
    hook.status, hook.headers = 429, {"Retry-After": "300"}
    sender = AlertDispatcher(Delivery(webhooks=(Receiver(url=hook.url),), flush_timeout=60), Identity())
    fire(sender, episode())
    sender.retire()
    wait_for(lambda: sender.tallies()[0].dropped, timeout=30)
    assert len(hook.attempts) == 1


def test_by_default_a_receiver_that_takes_11_seconds_gets_one_page(courier, receiver):
    hook = receiver()
    hook.status = lambda _: time.sleep(11) or 200
    sender = courier(webhooks=[hook])
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[0].sent)
    assert (len(hook.attempts), sender.tallies()[0].failures) == (1, 0)


@pytest.mark.parametrize("fault", ["times out", "hangs up"])
def test_a_page_that_may_have_arrived_is_repeated_only_once(courier, receiver, fault):
    hook, manager = receiver(), receiver()
    for each in (hook, manager):
        if fault == "times out":
            each.answering.clear()
        each.status = None
    sender = courier(alertmanagers=[manager], webhooks=[hook], timeout=0.3)
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[1].dropped and len(hook.attempts) >= 2)
    wait_for(lambda: len(manager.attempts) >= 3, "more tries where a duplicate does no harm")
    assert (len(hook.attempts), sender.tallies()[1].queued) == (2, 0)


@pytest.mark.parametrize("cue", ["five minutes", "another is accepted"])
def test_an_alert_that_was_given_up_on_is_sent_later_if_it_still_fires(courier, receiver, skip_ahead, cue):
    hook = receiver()
    hook.status = 401
    sender, firing = courier(webhooks=[hook]), [episode("/still")]
    fire(sender, *firing, episode("/over"))
    wait_for(lambda: sender.tallies()[0].dropped == 2)
    hook.status = 200
    sender.publish((), firing, 0)
    assert (sender.tallies()[0].queued, len(hook.attempts)) == (0, 2)
    if cue == "five minutes":
        skip_ahead(5 * 60)
    else:
        sender.publish([episode("/other", ended=True)], firing, 0)
    wait_for(lambda: sender.publish((), firing, 0) or hook.alerts("firing"))
    assert [alert["labels"]["pool"] for alert in hook.alerts("firing")] == ["/still"]


@pytest.mark.parametrize(("status", "same_server"), [(307, True), (308, False)])
def test_a_redirect_keeps_the_body_and_secrets_stay_with_their_server(courier, receiver, status, same_server):
    old = receiver()
    new = old if same_server else receiver()
    old.status = lambda path: 200 if path == "/moved" else status
    old.headers = {"Location": "/moved" if same_server else f"{new.url}/moved"}
    fire(courier(webhooks=[Receiver(url=old.url, token=SECRET, headers=(f"X-Key: {SECRET}",))]), episode())
    [message] = wait_for(lambda: new.messages)
    assert (message.body, message.headers["Content-Type"]) == (old.attempts[0].body, "application/json")
    assert str(message.headers).count(SECRET) == (2 if same_server else 0)


@pytest.mark.parametrize(("location", "requests"), [("/again", 6), ("file:///nowhere", 1), ("http://[", 1)])
def test_a_redirect_that_leads_nowhere_is_given_up(courier, receiver, location, requests):
    hook = receiver()
    hook.status, hook.headers = 307, {"Location": location}
    sender = courier(webhooks=[hook])
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[0].dropped)
    assert len(hook.attempts) == requests


@pytest.mark.parametrize("status", [200, 404, 500])
def test_slack_gets_at_most_one_request_a_second(courier, receiver, status):
    slack = receiver()
    slack.status = status
    fire(courier(slack=[slack]), *(episode(f"/{number}") for number in range(11)))
    wait_for(lambda: len(slack.attempts) >= 2)
    assert slack.attempts[1].time - slack.attempts[0].time >= 1


@pytest.mark.parametrize(("text", "shown"), [("channel_is_archived", " (channel_is_archived)"), (SECRET, "")])
def test_only_slacks_own_error_codes_are_quoted(receiver, capsys, text, shown):
    slack = receiver()
    slack.status, slack.text = 410, text
    assert main(["notify", "--slack", slack.url]) == 1
    assert capsys.readouterr().out == f"slack-0: {slack.url}: answered with status 410{shown}\n"


def test_a_receiver_may_take_only_pages_and_is_reminded(courier, receiver, skip_ahead):
    hook = receiver()
    sender = courier(webhooks=[Receiver(url=hook.url, severity="critical")])
    firing = [episode(alert=PEAKS_NEAR_LIMIT), episode()]
    fire(sender, *firing)
    wait_for(lambda: sender.tallies()[0].sent == 1)
    sender.publish((), firing, 0)
    assert sender.tallies()[0].queued == 0
    skip_ahead(4 * 3600)
    sender.publish((), firing, 0)
    wait_for(lambda: sender.tallies()[0].sent == 2)
    assert [alert["labels"]["alertname"] for alert in hook.alerts()] == [RUNNING_OUT.name] * 2


def test_a_successor_picks_up_what_fires_and_the_closed_courier_falls_silent(courier, receiver):
    old_hook, new_hook = receiver(), receiver()
    old_hook.status = 503
    finding = Finding(RUNNING_OUT, "It is filling.", labels=(("host", "watched"),))
    firing, threads = [Episode(finding, time.time())], set(threading.enumerate())
    old = courier(webhooks=[old_hook])
    [thread] = [t for t in set(threading.enumerate()) - threads if t.name.startswith("headroom-")]
    fire(old, *firing)
    wait_for(lambda: old_hook.attempts)
    old.close()
    wait_for(lambda: not thread.is_alive(), "the thread to end")

    courier(webhooks=[new_hook]).publish((), firing, 0)
    wait_for(lambda: new_hook.alerts("firing", host="watched"))
    assert old.tallies()[0].dropped == 1


def test_a_retired_courier_is_not_waited_for_and_still_sends(receiver):
    hook = receiver()
    hook.status = 503
    old = AlertDispatcher(Delivery(webhooks=(Receiver(url=hook.url),), flush_timeout=60), Identity())
    fire(old, episode())
    old.retire()
    hook.status = 200
    wait_for(lambda: hook.alerts("firing"))


def test_slack_gets_one_message_in_which_paths_stay_text(courier, receiver):
    slack = receiver()
    name = "/<!channel> & <http://x|y>\n"
    fire(courier(slack=[slack]), episode(name, text=f"{name} is filling." + "&" * 5000), episode(ended=True))
    [message] = wait_for(lambda: slack.messages)

    assert (
        message.body["text"]
        == "[CRITICAL] HeadroomRunningOut on gpu-1\n[RESOLVED] HeadroomRunningOut on gpu-1"
    )
    assert "<" not in json.dumps(message.body)
    description, remedy, _ = message.body["attachments"][0]["blocks"]
    assert description["text"]["text"].startswith("/&lt;!channel&gt; &amp; &lt;http://x|y&gt;\\n is filling.")
    assert len(description["text"]["text"]) <= 3000
    assert remedy["text"] == {"type": "plain_text", "text": "Clear it.", "emoji": False}


def test_a_secret_in_a_file_can_be_rotated(courier, receiver, tmp_path):
    hook, token = receiver(), tmp_path / "token"
    token.write_text("old\n")
    sender = courier(webhooks=[Receiver(url=hook.url, token=f"@{token}", headers=("X-Scope-OrgID: ml",))])
    token.unlink()
    fire(sender, episode())
    wait_for(lambda: sender.tallies()[0].failures)
    token.write_bytes(b"\xef\xbb\xbfnew\r\n\r\n")
    [message] = wait_for(lambda: hook.messages)
    assert (message.headers["Authorization"], message.headers["X-Scope-OrgID"]) == ("Bearer new", "ml")


def test_identity_is_the_pod_in_kubernetes_and_the_host_elsewhere(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "name")
    monkeypatch.setattr("headroom.notify.identity._ec2_instance_id", lambda file: None)
    cluster, file = {"KUBERNETES_SERVICE_HOST": "set"}, tmp_path / "namespace"
    assert identity_labels(Identity(labels={"team": "ml"}), {}, file) == {"host": "name", "team": "ml"}
    assert identity_labels(Identity(), cluster, file) == {"pod": "name"}
    file.write_text("models\n")
    assert identity_labels(Identity(node="n"), cluster, file) == {
        "pod": "name",
        "namespace": "models",
        "node": "n",
    }
    assert identity_labels(Identity(pod="p", namespace="x"), cluster, file) == {"pod": "p", "namespace": "x"}


@pytest.fixture
def serve_full_volume(serve, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "full", 8 * MIB)
    namespace.run("fallocate", "--length", 8 * MIB - 16384, volume / "ballast")
    return lambda *flags, **options: serve("--volume", volume, *flags, namespace=namespace, **options)


def test_a_hung_receiver_delays_nothing_and_no_secret_is_shown(serve_full_volume, receiver):
    hung, failing, healthy = receiver(), receiver(), receiver()
    hung.answering.clear()
    failing.status = 403
    with_secrets = failing.url.replace("//", f"//user:{SECRET}@") + f"/{SECRET}?key={SECRET}"
    daemon = serve_full_volume(
        *("--interval", "100ms", "--webhook", hung.url, "--webhook", healthy.url),
        env={"HEADROOM_SLACK": with_secrets},
        config={"delivery": {"flush_timeout": "200ms"}, "log": {"level": "debug"}},
    )
    daemon.wait_for(lambda: hung.attempts and healthy.alerts("firing", kind="volume"))
    sampled = daemon.status()["time"]
    daemon.wait_for(lambda: daemon.status()["time"] > sampled)
    assert daemon.metric("headroom_notification_failures_total", receiver="webhook-0") == 0  # Still hanging.
    daemon.wait_for(lambda: f"slack-0: {failing.url}: answered with status 403" in daemon.log)
    credentials = base64.b64encode(f"user:{SECRET}".encode()).decode()
    assert failing.attempts[0].headers["Authorization"] == f"Basic {credentials}"

    shown = daemon.get("/metrics")[1] + daemon.get("/api/v1/status")[1]
    assert daemon.stop() == 0
    assert "webhook-0 never got" in daemon.log
    assert SECRET not in shown + daemon.log


def test_what_is_waiting_is_sent_at_exit_and_not_resolved(serve_full_volume, receiver):
    hook = receiver()
    hook.status = 503
    daemon = serve_full_volume("--webhook", hook.url, config={"delivery": {"flush_timeout": "30s"}})
    daemon.wait_for(lambda: len(hook.attempts) >= 4, "a long back-off")
    daemon.process.terminate()
    hook.status = 200
    assert daemon.process.wait(60) == 0
    assert [alert["status"] for alert in hook.alerts(kind="volume")] == ["firing"]


def test_a_wrapped_commands_last_failure_is_sent(receiver):
    hook = receiver()
    script = "echo 'OSError: [Errno 28] No space left on device' >&2; exit 1"
    done = headroom("run", "--listen", "127.0.0.1:0", "--webhook", hook.url, "--", "sh", "-c", script)
    assert done.returncode == 1
    assert hook.alerts("firing", alertname="HeadroomRanOut", cause="enospc"), done.stderr


def test_notify_reports_each_receiver(receiver, alertmanager):
    hook, manager, closed = receiver(), alertmanager(), f"http://127.0.0.1:{free_port()}"
    flags = ("--alertmanager", f"{manager.url}/api/v2/alerts/", "--webhook", hook.url)
    done = headroom("notify", *flags, "--slack", f"{closed}/{SECRET}", "--severity", "critical")
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        f"alertmanager-0: {manager.url}: accepted",
        f"webhook-0: {hook.url}: accepted",
        f"slack-0: {closed}: Connection refused",
    ]
    assert manager.alerts(alertname="HeadroomTest", severity="critical")

    assert headroom("notify", *flags, "--severity", "critical", "--resolve").returncode == 0
    assert [alert["status"] for alert in hook.alerts()] == ["firing", "resolved"]
    assert manager.alerts() == []


BAD_SETTINGS = {
    "no receiver": ("{}", "no receiver is set"),
    "no scheme": (f"delivery: {{slack: 127.0.0.1/{SECRET}}}", "slack-0: expected http://"),
    "a slash": (f"delivery: {{slack: 'http://me:{SECRET}/x@127.0.0.1:1'}}", "percent-encoded"),
    "a space": (f"delivery: {{slack: 'http://127.0.0.1:1/{SECRET} x'}}", "without spaces"),
    "no file": ("delivery: {webhooks: ['@/nowhere/url']}", "/nowhere/url: No such file"),
    "a device": ("delivery: {webhooks: ['@/dev/zero']}", "not a regular file"),
    "a header": (
        f"delivery: {{webhooks: [{{url: 'http://127.0.0.1:1', headers: {SECRET}}}]}}",
        "Name: value",
    ),
    "no timeout": ("delivery: {timeout: 0s}", "timeout must be above 0s"),
    "no url": (f"delivery: {{webhooks: [{{token: {SECRET}}}]}}", "url is missing"),
    "a label's name": ("identity: {labels: {team-name: ml}}", "letters, digits and underscores"),
    "an alert's label": ("identity: {labels: {pool: blue}}", "alerts set themselves"),
}


@pytest.mark.parametrize(("settings", "cause"), BAD_SETTINGS.values(), ids=BAD_SETTINGS)
def test_bad_settings_get_one_line_without_the_secret(tmp_path, capsys, settings, cause):
    (tmp_path / "headroom.yaml").write_text(settings)
    assert main(["notify", "--config", str(tmp_path / "headroom.yaml")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert SECRET not in line
