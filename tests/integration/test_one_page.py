"""One incident is one page: through the shipped route, by direct push, and across a restart."""

import json
import signal
import urllib.request
from urllib.parse import urlsplit

import pytest
import yaml

from headroom.core.units import MIB
from rigs.agreement import RULES
from rigs.daemon import headroom, http_get
from rigs.paced_writes import write_paced
from rigs.waiting import wait_for

ROUTE = yaml.safe_load((RULES.parent / "alertmanager-route.yaml").read_text())
VOLUMES_ONLY = {"disable": ["host", "cgroup"]}


def critical(messages):
    return [m for m in messages if any(a["labels"]["severity"] == "critical" for a in m.body["alerts"])]


def slack_titles(slack):
    return [title for message in slack.messages for title in message.body["text"].splitlines()]


@pytest.mark.timeout(600)
def test_one_enospc_is_one_page(tmp_path, namespace, serve, prometheus, alertmanager, receiver):
    """The host's target has no `host` label, so the rules must learn it from the daemon."""
    volume = namespace.tmpfs(tmp_path / "model cache", 40 * MIB)
    people, pager, hook, slack = receiver(), receiver(), receiver(), receiver()
    manager = alertmanager(people, routes={"incidents": ROUTE})
    direct = {"webhooks": [{"url": pager.url, "severity": "critical"}, hook.url], "slack": [slack.url]}
    pod = {"namespace": "ml", "pod": "embed-0"}
    on_host, in_pod = (
        serve(
            *("--volume", volume, "--alertmanager", manager.url),
            config=VOLUMES_ONLY | {"identity": identity, "delivery": delivery | {"resend_interval": "2s"}},
            namespace=namespace,
        )
        for identity, delivery in (({"host": "gpu-1"}, direct), (pod, {}))
    )
    targets = [
        {"targets": [urlsplit(on_host.url).netloc]},
        {"targets": [urlsplit(in_pod.url).netloc], "labels": pod | {"node": "n1"}},
    ]
    server = prometheus(
        config={
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "models", "static_configs": targets}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
        },
        flags=["--rules.alert.resend-delay=2s"],
    )
    wait_for(lambda: len(server.query("up == 1")) == 2, "both targets to be scraped")

    def told():
        return critical(m for m in people.messages if m.path == "/incidents")

    def members():
        return {alert["fingerprint"] for message in told() for alert in message.body["alerts"]}

    download = namespace.path(volume / "download")
    assert write_paced(download, [bytes(MIB // 2)] * 90, 0.25), "it never got ENOSPC"
    wait_for(lambda: len(people.alerts("firing", "/each", alertname="HeadroomRanOut")) >= 4, "every copy")
    wait_for(lambda: len(members()) >= 8, "a forecast and a failure, by both ways, of both daemons")
    for alert in manager.alerts(severity="critical", host="gpu-1"):
        links = alert["annotations"]
        assert http_get(links["runbook_url"])[1].startswith(f"# {alert['labels']['alertname']}\n")
        card = str(volume).replace("/", "%2F").replace(" ", "+")
        assert links["status_url"] == f"{on_host.url}/#kind=volume&pool={card}"

    before_the_fix = members()
    download.unlink()
    on_host.wait_for(
        lambda: all("the room is back" in a["description"].lower() for a in on_host.alerts("critical")),
        "the status to say so",
    )
    assert [pool["eased"] for pool in on_host.status()["pools"] if pool["eased"]] == ["room_is_back"]
    wait_for(lambda: sum(m.body["status"] == "resolved" for m in told()) == 2, "both to resolve", 400)
    wait_for(lambda: pager.alerts("resolved") and len(critical(hook.messages)) == 4, "the direct pushes")

    assert len({message.body["groupKey"] for message in told()}) == 2  # One for each daemon.
    assert members() == before_the_fix
    page, end = pager.alerts()
    assert (page["status"], end["status"], end["fingerprint"]) == ("firing", "resolved", page["fingerprint"])
    assert "the room is back" in end["annotations"]["description"]
    assert len({message.body["groupKey"] for message in critical(hook.messages)}) == 1
    assert [m.body["status"] for m in critical(hook.messages)] == ["firing"] * 2 + ["resolved"] * 2
    assert [title.split()[0] for title in slack_titles(slack)].count("[CRITICAL]") == 1
    assert "[UPDATE] HeadroomRanOut on gpu-1" in slack_titles(slack)


def test_the_route_keeps_places_pools_and_warnings_apart(alertmanager, receiver):
    gpu = {"alertname": "HeadroomRunningOut", "severity": "critical", "kind": "gpu", "pool": "0"}
    failure = gpu | {"alertname": "HeadroomRanOut", "cause": "gpu_oom"}
    node = {"host": "n1", "instance": "n1", "namespace": "monitoring"}
    disk = gpu | {"kind": "volume", "pool": "node:/", "namespace": "a"}
    incidents = [
        [disk | {"node": "n1", "pod": pod} for pod in "pqr"],
        [disk | {"node": "n2", "pod": "s"}],
        [gpu | {"instance": "a:9849"}, failure | {"instance": "a:9849"}],
        [gpu | {"instance": "b:9849"}],
        [gpu | {"instance": "b:9849", "pool": "1"}],
        [gpu | {"instance": "b:9849", "alertname": "HeadroomFillingUp", "severity": "warning"}],
        [gpu | {"host": "n1"}, failure | node],
        [gpu | {"pod": "p", "namespace": "a"}, failure | node | {"pod": "p", "namespace": "a"}],
        [gpu | {"pod": "p", "namespace": "b"}],
        [{"alertname": "HeadroomRanOut", "severity": "critical", "host": "n1"}],
        [{"alertname": "HeadroomManyRequestsRejected", "severity": "critical", "host": "n1"}],
    ]
    people = receiver()
    manager = alertmanager(people, routes={"incidents": ROUTE | {"group_wait": "0s"}})
    alerts = [{"labels": labels | {"n": str(n)}} for n, members in enumerate(incidents) for labels in members]
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{manager.url}/api/v2/alerts", json.dumps(alerts).encode(), headers)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()

    wait_for(lambda: len({a["fingerprint"] for a in people.alerts(path="/incidents")}) == len(alerts))
    messages = [message.body for message in people.messages if message.path == "/incidents"]
    pairs = {(body["groupKey"], alert["labels"]["n"]) for body in messages for alert in body["alerts"]}
    assert len(pairs) == len(dict(pairs)) == len(incidents)


def test_dockers_alertmanager_has_the_shipped_route():
    config = yaml.safe_load((RULES.parents[1] / "deploy/docker/alertmanager.yaml").read_text())
    assert config["route"]["routes"] == [ROUTE]


@pytest.mark.timeout(400)
def test_a_restart_neither_pages_again_nor_forgets(tmp_path, namespace, serve, receiver, alertmanager):
    volumes = [
        namespace.tmpfs(tmp_path / name, 8 * MIB) for name in ("stays-full", "emptied", "emptied-later")
    ]
    hook, added, manager = receiver(), receiver(), alertmanager()
    flags = [flag for volume in volumes for flag in ("--volume", volume)]
    flags += ["--state-dir", tmp_path / "state", "--webhook", hook.url, "--alertmanager", manager.url]
    for volume in volumes:
        namespace.run("fallocate", "--length", 8 * MIB - 65536, volume / "ballast")

    def starts(daemon):
        return {alert["labels"]["pool"]: round(alert["start"], 2) for alert in daemon.alerts("critical")}

    first = serve(*flags, config=VOLUMES_ONLY, namespace=namespace)
    first.wait_for(lambda: len(hook.alerts("firing")) == 3, "three pages")
    began = starts(first)
    first.stop()
    namespace.run("rm", volumes[1] / "ballast")

    # A new container has a new host name.
    renamed = VOLUMES_ONLY | {"identity": {"host": "renamed"}}
    second = serve(*flags, "--webhook", added.url, config=renamed, namespace=namespace)
    assert starts(second) == began
    assert "the room is back" in second.alerts(pool=volumes[1])[0]["description"]
    second.wait_for(lambda: added.alerts("firing", pool=str(volumes[0])), "the new receiver to be told")
    second.process.kill()
    second.process.wait()

    third = serve(*flags, config=renamed, namespace=namespace)
    assert starts(third) == began
    namespace.run("rm", volumes[2] / "ballast")
    third.wait_for(lambda: len(hook.alerts("resolved")) == 2, "two to resolve", 300)
    assert starts(third) == {str(volumes[0]): began[str(volumes[0])]}
    pages = {(alert["fingerprint"], alert["startsAt"]) for alert in hook.alerts("firing")}
    assert len(hook.alerts("firing")) == 3
    assert {(alert["fingerprint"], alert["startsAt"]) for alert in hook.alerts("resolved")} < pages
    wait_for(lambda: [a["labels"]["pool"] for a in manager.alerts()] == [str(volumes[0])], "Alertmanager")
    assert second.ever_fired() == third.ever_fired() == []


def test_history_alone_does_not_page_for_a_volume_that_has_been_emptied(tmp_path, namespace, serve):
    """As after an upgrade from a release that stored no alerts."""
    volume = namespace.tmpfs(tmp_path / "volume", 8 * MIB)
    flags = ("--volume", volume, "--state-dir", tmp_path / "state")
    namespace.run("fallocate", "--length", 8 * MIB - 65536, volume / "ballast")
    first = serve(*flags, config=VOLUMES_ONLY, namespace=namespace)
    assert first.alerts("critical")
    first.stop()
    (tmp_path / "state/alerts.bin").unlink()
    namespace.run("rm", volume / "ballast")

    second = serve(*flags, config=VOLUMES_ONLY, namespace=namespace)
    assert second.metric("headroom_least_available_bytes", pool=volume) == 65536  # It does remember.
    assert second.alerts() == second.ever_fired() == []


def test_daemon_and_rules_agree_on_overrides_and_mutes(tmp_path, namespace, serve, prometheus, receiver):
    names = ("plain", "tolerated", "strict", "muted (a+b)")
    volumes = {name: namespace.tmpfs(tmp_path / name, 8 * MIB) for name in names}
    for name, volume in volumes.items():
        namespace.run("fallocate", "--length", 7 * MIB if name == "strict" else 8 * MIB - 65536, volume / "f")
    overrides = [
        {"pool": f"{volumes['tolerated']}/", "exhausted_ratio": 0.001},
        {"kind": "volume", "pool": "*/strict", "exhausted_ratio": 0.2},
    ]
    mute = [{"alert": "nearly-exhausted", "pool": "*/muted (a+*"}]
    hook = receiver()
    settings = VOLUMES_ONLY | {"thresholds": {"overrides": overrides}, "mute": mute}
    flags = [flag for volume in volumes.values() for flag in ("--volume", volume)]
    daemon = serve(*flags, "--webhook", hook.url, config=settings, namespace=namespace)
    rules = tmp_path / "rules.yaml"
    assert headroom("export", "rules", "--config", daemon.config_file, "-o", rules).returncode == 0
    server = prometheus(daemon, config={"rule_files": [str(rules)]})

    def pools(alerts, labels="labels"):
        return {alert[labels]["pool"].rpartition("/")[2] for alert in alerts}

    in_rules = wait_for(lambda: server.query('ALERTS{severity="critical"}'), "the rules")
    wait_for(lambda: len(hook.messages) == 2)
    assert pools(in_rules, "metric") == pools(daemon.alerts()) == pools(hook.alerts()) == {"plain", "strict"}
    [muted] = daemon.status()["muted_alerts"]
    assert (muted["muted"], pools([muted])) == (True, {"muted (a+b)"})
    assert "MUTED HeadroomNearlyExhausted" in headroom("status", "--url", daemon.url).stdout

    def reload(**changed):
        daemon.config_file.write_text(yaml.safe_dump(settings | changed))
        daemon.process.send_signal(signal.SIGHUP)

    reload(mute=["nearly-exhasted"])
    daemon.wait_for(lambda: "did you mean HeadroomNearlyExhausted?" in daemon.log)
    reload(mute=[{"pool": "*/plain"}], delivery={"timeout": "20s"})
    daemon.wait_for(lambda: len(hook.messages) >= 4, "one to resolve and one to fire")
    assert pools(hook.alerts("resolved")) == {"plain"}
    assert pools(hook.alerts("firing")[2:]) == {"muted (a+b)"}
