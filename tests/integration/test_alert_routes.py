"""A daemon, Prometheus with the shipped rules, Alertmanager and a receiver, all real."""

from urllib.parse import urlsplit

import pytest
import yaml

from headroom.core.units import MIB
from rigs.agreement import RULES
from rigs.waiting import free_port, wait_for

SHIPPED_ROUTE = yaml.safe_load((RULES.parent / "alertmanager-route.yaml").read_text())


@pytest.mark.timeout(600)
def test_alerts_fire_and_resolve_by_both_routes_across_an_outage(
    tmp_path, namespace, serve, prometheus, alertmanager, receiver
):
    """Three alerts overlap, to save minutes. A missing budget's is the quickest to end."""
    volume, early, late = namespace.tmpfs(tmp_path / "volume", 8 * MIB), tmp_path / "early", tmp_path / "late"
    outlasts_it = {"alertname": "HeadroomNearlyExhausted", "pool": str(volume)}
    ends_in_it = {"alertname": "HeadroomSourceDown", "source": f"budget:{early}"}
    begins_in_it = {"alertname": "HeadroomSourceDown", "source": f"budget:{late}"}
    namespace.run("fallocate", "--length", 8 * MIB - 16384, volume / "ballast")
    late.mkdir()

    people = receiver()
    manager = alertmanager(people, routes={"incidents": SHIPPED_ROUTE})
    dead_replica = f"http://127.0.0.1:{free_port()}"
    daemon = serve(
        *("--volume", volume, "--alertmanager", dead_replica, "--alertmanager", manager.url),
        config={
            "disable": ["host", "cgroup"],
            "volumes": {"budgets": [{"path": path, "size": "1GiB"} for path in (early, late)]},
            "identity": {"host": "gpu-1"},
            "delivery": {"resend_interval": "2s", "flush_timeout": "0s"},
        },
        namespace=namespace,
    )
    target = {"targets": [urlsplit(daemon.url).netloc], "labels": {"host": "gpu-1", "zone": "a"}}
    server = prometheus(
        config={
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "models", "static_configs": [target]}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [manager.address]}]}]},
        },
        flags=["--rules.alert.resend-delay=2s"],
    )

    def origins(status, labels, path="/each"):
        return {alert["labels"]["origin"] for alert in people.alerts(status, path, **labels)}

    def hear(status, labels, path="/each"):
        wait_for(lambda: origins(status, labels, path) == {"daemon", "mirror"}, f"{labels} {status}", 300)

    def firing_at_each_end(labels):
        matchers = ",".join(f'{name}="{value}"' for name, value in labels.items())
        in_prometheus = server.query(f'ALERTS{{alertstate="firing",{matchers}}}')
        return bool(daemon.alerts(source=labels["source"])), bool(in_prometheus)

    hear("firing", outlasts_it)
    hear("firing", outlasts_it, "/incidents")
    groups = {m.body["groupKey"] for m in people.messages if m.path == "/incidents"}
    assert len([key for key in groups if outlasts_it["pool"] in key]) == 1
    namespace.run("rm", volume / "ballast")
    hear("firing", ends_in_it)

    # The alert lingers for a minute yet. Meanwhile Alertmanager records whom it has told: stopped
    # before that, it would never send the resolution.
    early.mkdir()
    server.value(f'min_over_time(headroom_source_up{{source="{ends_in_it["source"]}"}}[3s]) == 1')
    manager.stop()
    late.rmdir()
    daemon.wait_for(lambda: firing_at_each_end(begins_in_it) == (True, True), "one to begin", 120)
    daemon.wait_for(lambda: firing_at_each_end(ends_in_it) == (False, False), "one to end", 180)
    assert origins("firing", begins_in_it) == origins("resolved", ends_in_it) == set()
    assert daemon.metric("headroom_notifications_queued", receiver="alertmanager-1") > 0

    manager.start()
    hear("firing", begins_in_it)
    hear("resolved", ends_in_it)
    hear("resolved", outlasts_it)
    assert daemon.metric("headroom_notifications_dropped_total", receiver="alertmanager-1") == 0
    assert daemon.metric("headroom_notifications_sent_total", receiver="alertmanager-0") == 0
