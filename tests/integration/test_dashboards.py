"""Every dashboard query, against a real Prometheus that scrapes real daemons."""

import json
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from headroom.tools.dashboards import render
from rigs.grafana_queries import Viewer, panels_of
from rigs.small_fleet import NODE, POD, POD_INSTANCE, small_fleet
from rigs.trouble import trouble_in
from rigs.waiting import free_port, wait_for

FLEET, INSTANCE = map(json.loads, render('job="headroom"').values())
TALLIES = ("Critical alerts", "Warnings")
# These need a kubelet's limit or the middleware.
OF_A_POD = {
    ("${volume:text}", "evicted at"),
    ("Largest request and its limit", "safe size {{endpoint}}"),
    *(
        (panel["title"], target["legendFormat"])
        for panel in panels_of(INSTANCE)
        for target in panel["targets"]
        if "middleware" in panel["fieldConfig"]["defaults"]["noValue"]
    ),
}


def scraping(*urls, **labels):
    targets = {"targets": [urlsplit(url).netloc for url in urls], "labels": labels}
    return {"scrape_configs": [{"job_name": "headroom", "static_configs": [targets]}]}


def figures(results):
    return {
        title: [float(s["value"][1]) for s in found]
        for (title, kind), found in results.items()
        if kind == "stat"
    }


def test_every_query_returns_data(tmp_path, prometheus):
    with trouble_in(tmp_path, "c++ (v1.2)") as trouble:
        gone = f"http://127.0.0.1:{free_port()}"
        server = prometheus(config=scraping(trouble.daemon.url, gone, namespace="models", pod="llm-0"))
        server.value("headroom_build_info")
        trouble.send_requests()
        trouble.fail()
        trouble.fill(0.7, seconds=6)

        def unanswered():
            results = [Viewer(board, server).results() for board in (FLEET, INSTANCE)]
            return {key for found in results for key, series in found.items() if not series}

        # Memory and volumes share their queries. The GPU answers these two, and the volume the third.
        expected = {("${volume:text}", "usable"), ("${volume:text}", "with demand")}
        optional = {("${memory:text}", "projected"), ("${memory:text}", "evicted at")} | OF_A_POD
        optional.add(("Tasks used", "{{pool}}"))  # Only where this machine limits them.
        wait_for(lambda: unanswered() - optional == expected, "every query", 90, explain=unanswered)

        fleet, instance = Viewer(FLEET, server, namespace="models"), Viewer(INSTANCE, server)
        assert list(fleet.options["namespace"]) == ["models"]
        assert {"gpu 0", "host memory"} <= set(instance.options["memory"].values())
        assert list(instance.options["volume"]) == [str(trouble.volume)]
        shown = figures(fleet.results())
        assert shown["Reporting"] == shown["Not reporting"] == shown["With failures"] == [1]
        assert shown["Critical alerts"][0] >= 1
        [mark] = instance.results()["Failures", "annotation"]
        [failure] = trouble.daemon.status()["failures"]
        assert float(mark["values"][-1][1]) == pytest.approx(1000 * failure["time"], abs=1000)
        assert not any(Viewer(FLEET, server, namespace="another").results().values())


@pytest.mark.extended
def test_a_pods_limits_and_its_workers_own_figures_are_shown(tmp_path):
    with small_fleet(tmp_path) as fleet:
        fleet.play(seconds=20, steps=20)

        def unanswered():
            results = Viewer(FLEET, fleet.prometheus).results()
            results |= Viewer(INSTANCE, fleet.prometheus, instance=POD_INSTANCE).results()
            return {key for key in OF_A_POD if not results[key]}

        wait_for(lambda: not unanswered(), "every query", 90, explain=unanswered)
        rows = [
            series["metric"] for series in Viewer(FLEET, fleet.prometheus).results()["Least room", "table"]
        ]
        shown = {(row["what"].strip(), row.get("place"), row["machine"]) for row in rows}
        assert {
            ("volume pod:emptyDir/cache", f"ml-serving/{POD}", NODE),
            ("gpu 0", None, "embed-gpu-02"),
        } <= shown


@pytest.fixture
def quiet(serve, prometheus, namespace, tmp_path):
    """A host with no GPU, no namespace label and nothing wrong."""
    volume = namespace.tmpfs(tmp_path / "volume", "8m")
    daemon = serve("--volume", volume, config={"disable": ["host", "cgroup"]}, namespace=namespace)
    server = prometheus(daemon)
    server.value("headroom_capacity_bytes")
    return SimpleNamespace(daemon=daemon, server=server)


def test_a_quiet_host_without_a_gpu_reads_as_such_until_it_goes(quiet):
    viewers = [Viewer(board, quiet.server) for board in (FLEET, INSTANCE)]
    for viewer in viewers:
        shown = figures(viewer.results())
        assert all(len(values) == 1 for values in shown.values()), shown
        assert [shown[title] for title in ("First to run out", *TALLIES)] == [[-1], [0], [0]]
    assert viewers[1].results()["${volume:text}", "used"]
    assert not any("gpu" in text for text in viewers[1].options["memory"].values())

    quiet.daemon.stop()
    quiet.server.value("up == 0")

    for viewer in viewers:
        shown = figures(viewer.results())
        assert not any(values for title, values in shown.items() if title != "Age of the data"), shown


def test_open_fleet_panels_read_few_samples_of_a_healthy_instance(quiet):
    viewer = Viewer(FLEET, quiet.server)
    opened = [panel for panel in panels_of(FLEET) if panel in FLEET["panels"]]

    read = sum(viewer.samples_read(target["expr"]) for panel in opened for target in panel["targets"])

    assert 0 < read <= 12
