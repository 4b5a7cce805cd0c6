"""What a service manager relies on: reloads, readiness, the watchdog and the log."""

import json
import signal
import socket

import yaml

MIB = 2**20


def reload(daemon, text):
    daemon.config_file.write_text(text)
    daemon.process.send_signal(signal.SIGHUP)


def test_a_reload_adds_sources_and_keeps_alerts(serve, tmp_path):
    budgets = []
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        budgets.append({"path": str(tmp_path / name), "size": MIB})
    (tmp_path / "first/file").write_bytes(b"x" * MIB)
    daemon = serve(config={"volumes": {"budgets": budgets[:1]}})
    before = daemon.wait_for(lambda: daemon.alerts("critical", pool=f"budget:{tmp_path}/first"))

    settings = {"volumes": {"budgets": budgets}, "thresholds": {"warning_within": "1d"}, "listen": ":1"}
    reload(daemon, yaml.safe_dump(settings | {"state_dir": str(tmp_path)}))

    daemon.wait_for(lambda: daemon.metric("headroom_capacity_bytes", pool=f"budget:{tmp_path}/second"))
    after = daemon.alerts("critical", pool=f"budget:{tmp_path}/first")
    assert [alert["start"] for alert in after] == [alert["start"] for alert in before]
    daemon.wait_for(lambda: "restart headroom to change state_dir\n" in daemon.log)


def test_a_bad_reload_keeps_the_settings_and_says_so(serve):
    daemon = serve(config={"disable": ["host"]})

    reload(daemon, "intervall: 1s")
    daemon.wait_for(lambda: daemon.metric("headroom_config_last_reload_successful") == 0)

    daemon.wait_for(lambda: "keeping the earlier settings" in daemon.log)
    assert daemon.metric("headroom_source_up", source="host") is None
    reload(daemon, "")
    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source="host") == 1)
    assert daemon.metric("headroom_config_last_reload_successful") == 1


def test_systemd_hears_of_readiness_and_of_each_sample(serve, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{tmp_path}"[:100])
        manager.settimeout(60)
        serve(env={"NOTIFY_SOCKET": f"@{tmp_path}"[:100], "WATCHDOG_USEC": "1000"})

        messages = [manager.recv(1000) for _ in range(4)]

    assert b"READY=1\nSTATUS=watching\nWATCHDOG_USEC=3000000" in messages
    assert messages.count(b"WATCHDOG=1") == 3


def test_the_summary_has_fields_for_a_log_filter(serve, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "volume", 8 * MIB)
    namespace.path(volume / "file").write_bytes(bytes(6 * MIB))
    config = {"log": {"format": "json", "summary_interval": "1s"}, "disable": ["host", "cgroup"]}
    daemon = serve("--volume", volume, namespace=namespace, config=config)

    daemon.wait_for(lambda: daemon.log.count("headroom_summary") >= 2)

    entry = next(e for e in map(json.loads, daemon.log.splitlines()) if "headroom_summary" in e)
    assert (entry["least_available_ratio"], entry["critical_alerts"]) == (0.25, 0)
    assert f"volume {volume} has 2.00 MiB left (75% full)" in entry["message"]
