"""`headroom replay`, as a command, and against a real Prometheus."""

import json
import subprocess
import threading
from contextlib import closing, redirect_stderr
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from headroom.cli.render import progress
from headroom.core.units import GIB, MIB
from rigs.daemon import headroom, http_get
from rigs.prometheus import Prometheus
from rigs.terminal import Terminal
from rigs.waiting import free_port

START = 1738368000
LIMIT = 16 * GIB
# Two hours level, then a leak that is cut off 10 s before the limit.
LEAK = [(START + 5 * n, LIMIT - MIB * 20 * min(362 - (n - 1440), 362)) for n in range(1801)]


@pytest.fixture
def leak(tmp_path):
    path = tmp_path / "leak.csv"
    path.write_text("time,used,capacity\n" + "".join(f"{time},{used},{LIMIT}\n" for time, used in LEAK))
    return path


def results(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def pages(result):
    return [alert for alert in result["alerts"] if alert["severity"] == "critical"]


def test_one_object_for_each_input(leak):
    level = "time,used,capacity\n" + "".join(f"{n},{LIMIT * 0.9},{LIMIT}\n" for n in range(100))

    leaking, quiet = results(headroom("replay", "--json", leak, "-", input=level))

    assert quiet == {"file": "-", "alerts": [], "seconds_left": None}
    assert leaking["file"] == str(leak)
    assert leaking["seconds_left"] == pytest.approx(10, rel=0.5)
    assert all(alert["start"] > START + 7200 for alert in leaking["alerts"])
    assert pages(leaking)[-1].keys() == {"alert", "severity", "start", "end"}
    assert pages(leaking)[-1]["end"] is None


def test_a_bad_input_does_not_lose_the_others(leak):
    done = headroom("replay", "--json", "missing.csv", leak)

    assert (done.returncode, done.stderr) == (2, "headroom: missing.csv: No such file or directory\n")
    assert json.loads(done.stdout)["file"] == str(leak)


def test_the_users_thresholds_apply(leak, tmp_path):
    (tmp_path / "headroom.yaml").write_text("thresholds: {exhausted_ratio: 0.45}")

    [result] = results(headroom("replay", "--json", "--config", tmp_path / "headroom.yaml", leak))

    assert pages(result)[0]["start"] < START + 3600


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_plots_and_draws_with_the_users_text_as_text(leak, tmp_path, encoding):
    leak.write_text(leak.read_text().replace("used", "[red]<b>&\x1b[2J used"))

    done = headroom(
        "replay", leak, "--svg", tmp_path / "a.svg", env={"PYTHONIOENCODING": encoding, "COLUMNS": "70"}
    )

    plot = done.stdout.splitlines()[3:15]
    assert "[red]<b>&\\x1b[2J used" in done.stdout
    assert "\x1b" not in done.stdout
    assert plot[0].startswith(" 16.0 GiB")
    assert max(map(len, plot)) <= 70
    assert "\\u" not in "".join(plot)
    assert "still firing" in done.stdout
    picture = ElementTree.parse(tmp_path / "a.svg").getroot()
    assert "[red]<b>&" in "".join(picture.itertext())
    assert picture.findall(".//*[@class='critical shade']")


def test_a_volumes_percentage_leaves_out_its_reserve_as_the_status_page_does(tmp_path):
    rows = "".join(f"{1_700_000_000 + time},{90 * GIB},{2 * GIB},{100 * GIB}\n" for time in range(20))
    (tmp_path / "disk.csv").write_text(f"time,used,available,capacity\n{rows}")
    assert "Fired at 98% full" in headroom("replay", tmp_path / "disk.csv", "--kind", "volume").stdout


def test_a_single_sample_is_plotted(tmp_path):
    done = headroom("replay", "-", "--svg", tmp_path / "a.svg", input="time,used,capacity\n0,1,2\n")

    assert "1 sample over" in done.stdout
    assert ElementTree.parse(tmp_path / "a.svg")


def test_svg_does_not_overwrite_an_input(leak):
    before = leak.read_text()

    assert headroom("replay", "--svg", leak, leak).returncode == 2
    assert leak.read_text() == before


def test_progress_shows_only_once_the_work_is_long(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setenv("TERM", "xterm")
    with closing(Terminal()) as terminal:
        with open(terminal.slave, "w", closefd=False) as stream, redirect_stderr(stream):
            line = progress.ProgressLine()
            line.show("early", 0.1)
            clock.monotonic = lambda: progress.BAR_DELAY_SECONDS
            line.show("reading [red]", 0.5)
            line.clear()

        terminal.expect(r"reading \[red\].*50%")
        assert b"early" not in terminal.screen


@pytest.fixture(scope="module")
def backfilled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    series = {
        'disk_used_bytes{disk="leaking"}': LEAK,
        'disk_used_bytes{disk="level"}': [(time, 20 * GIB) for time, _ in LEAK],
        'disk_size_bytes{disk="leaking"}': [(time, LIMIT) for time, _ in LEAK],
        'disk_size_bytes{disk="level"}': [(time, 2 * LIMIT) for time, _ in LEAK],
        'disk_avail_bytes{disk="leaking"}': [(time, LIMIT - used) for time, used in LEAK],
    }
    lines = [f"{name} {value} {time}\n" for name, samples in series.items() for time, value in samples]
    (folder / "samples").write_text("".join(lines) + "# EOF\n")
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", folder / "samples", folder / "data"]
    subprocess.run(backfill, check=True, capture_output=True)
    server = Prometheus(folder, [])
    try:
        yield server.wait_until_ready()
    finally:
        server.stop()


def query(url, promql, *flags, step="5s"):
    span = ["--start", "2025-02-01T00:00:00Z", "--end", LEAK[-1][0], "--step", step]
    return headroom("replay", "--prometheus", url, "--query", promql, *span, *flags)


@pytest.mark.extended
@pytest.mark.parametrize("promql", ['disk_used_bytes{disk="leaking"}', "sum by (disk) (disk_avail_bytes)"])
def test_a_query_gives_what_the_csv_gives(backfilled, leak, promql):
    done = query(f"{backfilled.url}/graph", promql, "--capacity", "16GiB", "--json", leak)

    from_file, from_server = results(done)
    assert from_server == from_file | {"file": promql}


@pytest.mark.extended
def test_a_saved_reply_gives_what_the_csv_gives(backfilled, leak, tmp_path):
    asked = f"query=disk_avail_bytes&start={START}&end={LEAK[-1][0]}&step=5"
    (tmp_path / "reply").write_text(http_get(f"{backfilled.url}/api/v1/query_range?{asked}")[1])

    from_file, from_reply = results(
        headroom("replay", "--json", "--capacity", "16Gi", leak, tmp_path / "reply")
    )

    assert from_reply["alerts"] == from_file["alerts"] != []


@pytest.mark.extended
def test_several_series_with_a_capacity_query(backfilled):
    [result] = results(
        query(backfilled.url, "disk_used_bytes", "--capacity-query", "disk_size_bytes", "--json")
    )

    assert {alert["series"] for alert in result["alerts"]} == {'disk_used_bytes{disk="leaking"}'}
    assert [series["seconds_left"] for series in result["series"]] == [result["seconds_left"], None]


@pytest.mark.extended
def test_more_points_than_one_request_allows(backfilled):
    done = query(backfilled.url, 'disk_used_bytes{disk="level"}', "--capacity", "32Gi", step="500ms")

    assert "18,001 samples" in done.stdout


@pytest.mark.extended
@pytest.mark.parametrize(("promql", "cause"), [("sum(", "parse error"), ("nothing", "matches no series")])
def test_a_query_that_fails_says_why(backfilled, promql, cause):
    done = query(backfilled.url, promql)

    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("rest", ["/hunter2?key=hunter2", "/hunter2 x", "x"])
def test_errors_keep_secrets(rest):
    done = query(f"http://me:hunter2@127.0.0.1:{free_port()}{rest}", "up")

    assert done.returncode == 2
    assert "hunter2" not in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_token_is_sent_and_a_refusal_explained(monkeypatch):
    seen = []

    class Gate(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            self.send_error(401)

    monkeypatch.setenv("HEADROOM_PROMETHEUS_TOKEN", "hunter2")
    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        done = query(f"127.0.0.1:{server.server_port}", "up")

    assert seen == ["Bearer hunter2"]
    assert "401" in done.stderr
    assert "hunter2" not in done.stderr
