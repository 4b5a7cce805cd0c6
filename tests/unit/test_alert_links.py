"""Where a pushed alert's links point, and how Slack is given them and the commands."""

import pytest

from headroom.alerts.catalogue.pools import RUNNING_OUT
from headroom.alerts.state import Episode
from headroom.core.findings import Finding
from headroom.core.pools import PoolId
from headroom.notify.links import InstanceLinks, instance_links
from headroom.notify.notification import notification_of
from headroom.notify.payloads import SLACK

HOST, POD = {"host": "gpu-1"}, {"namespace": "ml", "pod": "embed-0"}


@pytest.mark.parametrize(
    ("external", "listening", "identity", "base", "tunnel"),
    [
        (None, "https://192.0.2.1:9849", HOST, "https://192.0.2.1:9849", None),
        (None, "http://[::]:9849", HOST, "http://name:9849", None),
        (None, "http://0.0.0.0:9849", POD, "http://192.0.2.7:9849", None),
        (None, "http://[::1]:80", HOST, "http://[::1]:80", "ssh -N -L '[::1]:80:[::1]:80' gpu-1"),
        (None, "http://127.0.0.1:80", POD, "http://127.0.0.1:80", "kubectl port-forward -n ml embed-0 80"),
        ("https://ops.test/{namespace}/{pod}/", None, POD, "https://ops.test/ml/embed-0", None),
    ],
)
def test_links_follow_the_address(monkeypatch, external, listening, identity, base, tunnel):
    monkeypatch.setattr("socket.gethostname", lambda: "name")
    monkeypatch.setattr("socket.gethostbyname", {"name": "192.0.2.7"}.get)
    environment = {"KUBERNETES_SERVICE_HOST": "set"} if identity is POD else {}
    assert instance_links(external, listening, identity, environment) == InstanceLinks(base, tunnel)


def test_slack_gets_links_and_commands_as_code():
    remedies = ("Find it: `du '/a_b <!here>' | tail`.", "Write to /*x*, or run `df`.")
    finding = Finding(RUNNING_OUT, "It is filling.", remedies, PoolId("volume", "/a|b>", "inodes"))
    notification = notification_of(Episode(finding, 0), HOST, None, links=InstanceLinks("http://gpu-1:9849"))
    assert notification.annotations["remedy"].splitlines() == list(remedies)

    _, command, risky, footer = SLACK.payload([notification], 0)["attachments"][0]["blocks"]
    text = "Find it: `du '/a_b &lt;!here&gt;' | tail`."
    assert command["text"] == {"type": "mrkdwn", "text": text, "verbatim": True}
    assert risky["text"]["type"] == "plain_text"
    assert [element["text"] for element in footer["elements"][1:]] == [
        "<http://gpu-1:9849/runbooks/HeadroomRunningOut.md|Runbook>",
        "<http://gpu-1:9849/#kind=volume&amp;pool=%2Fa%7Cb%3E&amp;unit=inodes|Status page>",
    ]
