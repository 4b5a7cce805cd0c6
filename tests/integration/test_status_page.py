"""The status page, in Chromium, against the real daemon."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from headroom.core.units import GIB, MIB
from rigs import leaker
from rigs.browser import chromium
from rigs.daemon import headroom, http_get
from rigs.staged_cgroup import POOL, StagedCgroup
from rigs.trouble import trouble_in

pytestmark = pytest.mark.xdist_group("browser")
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>"
HOSTILE = f"{MARKUP}\"'&amp;\u202e{'W' * 120}"
ONLY_VOLUMES = {"interval": "250ms", "disable": ["host", "cgroup"]}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog or a breach of the content security policy."""
    opened, faults = browser.new_page(), []
    opened.on("pageerror", faults.append)
    opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    opened.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield opened
    opened.close()
    assert not faults


@pytest.fixture
def calm(serve, namespace, tmp_path):
    return serve(
        "--volume", namespace.tmpfs(tmp_path / "data", "8m"), config=ONLY_VOLUMES, namespace=namespace
    )


def section(page, title):
    return page.get_by_role("region", name=title)


@pytest.mark.extended
def test_shows_every_kind_of_trouble_and_hostile_names_as_text(page, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with trouble_in(tmp_path, HOSTILE) as trouble:
        page.goto(trouble.daemon.url)
        trouble.send_requests()
        trouble.fail(MARKUP)
        trouble.fill(0.7, seconds=5)

        volume = page.locator(".pool", has_text=MARKUP)
        for part in ("line", "limit", "projection"):
            expect(volume.locator(f"path.{part}")).to_have_count(1)
        expect(volume).to_contain_text("runs out in")
        expect(volume).to_contain_text("19.2 MiB")
        expect(page.locator(".pool", has_text="Tesla T4").locator("path.demand")).to_have_count(1)
        expect(page.locator(".verdict")).to_have_class("verdict critical")
        expect(section(page, "Alerts")).to_contain_text("HeadroomModelWillNotFit")
        expect(section(page, "Alerts").locator(".remedies").first).to_contain_text("uantiz")
        for title in ("Alerts", "Failures", "Models"):
            expect(section(page, title)).to_contain_text(MARKUP)
        expect(section(page, "Models")).to_contain_text("does not fit")
        expect(section(page, "Workers")).to_contain_text("gpu 0: 1.00 GiB")
        expect(section(page, "Request sizes").locator("tr", has_text="/embed")).to_contain_text("1 got 413")
        names = [worker["name"] for worker in trouble.daemon.status()["workers"]]
        assert sorted(section(page, "Workers").locator("bdi").all_text_contents()) == sorted(names)

        assert page.locator("main img").count() == 0
        assert "\u202e" not in page.locator("body").text_content()
        assert "NaN" not in page.content()
        for width in (1280, 760, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(url.startswith(trouble.daemon.url + "/") for url in requested)


@pytest.mark.extended
def test_a_refresh_keeps_the_order_a_selection_and_a_closed_report(page, tmp_path):
    with trouble_in(tmp_path) as trouble:
        trouble.fail()
        page.goto(trouble.daemon.url)
        page.locator("summary").click()
        remedy = page.locator(".alert .remedies li").first
        remedy.select_text()
        selected = remedy.text_content()

        trouble.namespace.path(trouble.volume / "all").write_bytes(bytes(64 * 2**20))

        expect(page.locator(".pool", has_text="mnt/cache")).to_contain_text("has run out")
        expect(page.locator("details")).to_have_count(2)
        assert page.locator(".pool bdi").all_text_contents()[:2] == [str(trouble.volume), "GPU 0"]
        assert page.evaluate("getSelection().toString()") == selected
        assert page.locator("details", has_text="GPU memory").get_attribute("open") is None


@pytest.mark.extended
def test_a_source_that_is_down_is_never_healthy(page, serve, tmp_path):
    budget = {"path": tmp_path / "missing", "size": "1Gi"}
    page.goto(serve(config={"volumes": {"budgets": [budget]}, **ONLY_VOLUMES}).url)

    expect(page.locator(".verdict.unknown")).to_contain_text("1 source down")


@pytest.mark.extended
def test_a_lost_gpu_has_no_reading(page, tmp_path):
    with trouble_in(tmp_path) as trouble:
        page.goto(trouble.daemon.url)
        expect(page.locator(".pool", has_text="Tesla T4")).to_be_visible()

        trouble.nvml.update(0, fault="lost")

        expect(page.locator(".pool", has_text="GPU 0")).to_contain_text("No reading")
        expect(page.locator(".verdict")).to_contain_text("GPU 0 has no reading")
        expect(section(page, "Sources").locator(".pill.unknown").first).to_have_text("down")


@pytest.mark.extended
def test_says_so_when_the_daemon_stops_answering_and_recovers(page, calm):
    page.goto(calm.url)
    expect(page.locator("h1")).to_have_text("Nothing is forecast to run out")

    calm.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("h1")).to_have_text("This page is out of date")
        expect(page.locator("main")).to_have_class("stale")
    finally:
        calm.process.send_signal(signal.SIGCONT)

    expect(page.locator(".verdict")).to_have_class("verdict good")


@pytest.mark.extended
def test_says_so_when_the_daemon_answers_but_does_not_sample(page, calm):
    page.route("**/healthz", lambda route: route.fulfill(status=503, body="the last sample is 40 s old\n"))
    page.goto(calm.url)

    expect(page.locator(".verdict.unknown")).to_contain_text("the last sample is 40 s old")


@pytest.mark.extended
def test_an_old_healthy_answer_does_not_outlive_a_status_that_cannot_be_drawn(page, calm):
    page.goto(calm.url)
    expect(page.locator(".verdict")).to_have_class("verdict good")

    page.route("**/api/v1/status", lambda route: route.fulfill(json={"pools": []}))

    expect(page.locator(".verdict")).to_have_class("verdict unknown")


@pytest.mark.extended
def test_works_under_a_path_prefix_in_light_and_dark(page, calm):
    prefix = "/api/v1/namespaces/ml/pods/llm-0:9849/proxy"

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            path = self.path.removeprefix(prefix)
            status, body = http_get(calm.url + path)
            self.send_response(status)
            self.send_header("Content-Type", self.guess.get(path.rpartition(".")[2], "text/html"))
            self.end_headers()
            return self.wfile.write(body.encode())

    Proxy.guess = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        with page.expect_response(lambda answer: answer.url.endswith("history") and answer.status == 200):
            page.goto(f"http://127.0.0.1:{proxy.server_port}{prefix}/")
        page.get_by_role("link", name="1d").click()
        expect(page.locator(".chart")).to_contain_text("24 h")
        for scheme, colour in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(14, 17, 23)")):
            page.emulate_media(color_scheme=scheme)
            expect(page.locator("body")).to_have_css("background-color", colour)
        proxy.shutdown()


@pytest.mark.extended
def test_the_browser_enforces_the_policy(browser, calm):
    with browser.new_page() as page:
        assert "default-src 'none'" in page.goto(calm.url).headers["content-security-policy"]
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>markup</b>'")


def test_a_fill_leads_despite_a_failure_and_a_source_that_is_down(page, serve, namespace, tmp_path, spawn):
    first, second = (namespace.tmpfs(tmp_path / name, "100m") for name in ("first", "my second"))
    volumes = {"paths": [first, second], "budgets": [{"path": tmp_path / "missing", "size": "1Gi"}]}
    daemon = serve(config={"volumes": volumes, **ONLY_VOLUMES}, namespace=namespace)
    page.goto(daemon.url)
    expect(page.locator(".pool", has_text=str(first))).to_contain_text("100 MiB")
    namespace.path(first / "all").write_bytes(bytes(100 * MIB))
    expect(page.locator("h1")).to_have_text(f"Volume {first} has run out: 100 MiB used, none left")
    namespace.path(first / "all").unlink()

    loop = 'while head -c 256K /dev/zero; do sleep 0.05; done > "$0/shard"'
    writer = spawn(*namespace.command("sh", "-c", loop, second))

    countdown = re.compile(rf"Volume {re.escape(str(second))} runs out in \d+ s.*: [\d.]+ MiB left")
    expect(page.locator("h1")).to_have_text(countdown)
    expect(page).to_have_title(countdown)
    writer.send_signal(signal.SIGSTOP)
    expect(page.locator(".verdict")).to_contain_text(f"Volume {first} ran out")
    expect(page.locator(".verdict")).to_contain_text("1 source down")
    page.locator(".verdict a", has_text=str(second)).click()
    expect(page.locator(".pool[aria-current]")).to_contain_text(str(second))


def test_a_countdown_ends_when_the_fill_stops_and_when_the_room_is_back(page, serve, tmp_path):
    cgroup = StagedCgroup(tmp_path / "cgroup.json")
    cgroup.set(GIB, 0)
    daemon = serve(config=ONLY_VOLUMES, prefix=cgroup.prefix)
    page.goto(daemon.url)
    used = 0
    while not daemon.alerts("critical"):
        used += 4 * MIB
        assert used < GIB
        cgroup.set(GIB, used)
        time.sleep(0.05)

    expect(page.locator("h1")).to_contain_text(f"cgroup {POOL.name} has stopped filling")
    assert "runs out" not in page.locator("body").inner_text()
    assert "fill stopped" in headroom("status", "--url", daemon.url).stdout
    cgroup.set(GIB, 0)
    expect(page.locator("h1")).to_have_text(f"cgroup {POOL.name} has room again: 1.00 GiB available")
    assert "runs out" not in page.locator("body").inner_text()


def test_a_staircase_is_told_by_its_next_step(page, calm):
    status = calm.status()
    pool = next(each for each in status["pools"] if each["unit"] == "bytes") | {"next_step": 9 * MIB}
    labels = {"kind": "volume", "pool": pool["pool"]}
    words = {"summary": "", "description": "", "remedies": []}
    alert = {
        "alert": "HeadroomNextStepWillNotFit",
        "severity": "warning",
        "labels": labels,
        "start": 0,
    } | words
    page.route(
        "**/api/v1/status", lambda route: route.fulfill(json=status | {"pools": [pool], "alerts": [alert]})
    )
    page.goto(calm.url)

    expect(page.locator(".verdict.warning h1")).to_contain_text(
        "8.00 MiB left, and its next step may take 9.00 MiB"
    )
    expect(page.locator(".pool")).to_contain_text("next step will not fit")


def test_an_alerts_labels_make_a_link_to_its_card(page, serve, namespace, tmp_path):
    volumes = [namespace.tmpfs(tmp_path / f"a b&c#{number}", f"{number}m") for number in range(1, 7)]
    daemon = serve(config={"volumes": {"paths": volumes}, **ONLY_VOLUMES}, namespace=namespace)
    page.set_viewport_size({"width": 360, "height": 640})

    for volume, unit in ((volumes[-1], ""), (volumes[0], "&unit="), (volumes[-2], "&unit=inodes")):
        page.goto(f"{daemon.url}/#kind=volume&pool={quote(str(volume))}{unit}")

        expect(page.locator(".pool[aria-current] h3")).to_have_text(str(volume))
        expect(page.locator(".pool[aria-current]")).to_be_in_viewport(ratio=0.9)


def test_is_not_green_just_after_a_start(page, serve, tmp_path):
    daemon = serve("--volume", tmp_path, config=ONLY_VOLUMES | {"interval": "60s"})
    page.goto(daemon.url)

    expect(page.locator(".verdict.unknown h1")).to_have_text("Too early to tell: headroom has just started")
    expect(page.locator(".pool").first).to_contain_text("too early to tell")
    assert "too early to tell" in headroom("status", "--url", daemon.url).stdout


def test_is_not_green_while_a_pool_of_a_working_source_has_no_reading(page, calm):
    unread = calm.status()["pools"][0] | {"pool": "budget:/cache", "unit": "bytes", "available": None}
    status = calm.status() | {"pools": [unread], "warming_up": False}
    page.route("**/api/v1/status", lambda route: route.fulfill(json=status))
    page.goto(calm.url)

    expect(page.locator(".verdict.unknown h1")).to_have_text("Volume budget:/cache has no reading")


def test_an_answer_that_comes_after_the_tab_is_hidden_is_not_believed(page, calm):
    page.goto(calm.url)
    expect(page.locator(".verdict")).to_have_class("verdict good")
    # A headless browser hides no tab, so the page is told that it is hidden, just as it has asked.
    page.evaluate("""() => new Promise((resolve) => {
        const real = fetch;
        window.fetch = async (url) => {
            const answer = await real(url);
            if (!url.pathname.endsWith("healthz")) return answer;
            window.fetch = real;
            Object.defineProperty(document, "hidden", { value: true, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
            setTimeout(resolve, 1500);
            return answer;
        };
    })""")

    assert page.title().startswith("This page is out of date")
    page.evaluate("delete document.hidden")
    expect(page.locator(".verdict")).to_have_class("verdict good")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to mount an ext4 image")
def test_a_reserve_is_labelled_and_the_percentage_is_that_of_df(page, serve, namespace, tmp_path):
    image, point = tmp_path / "disk.img", tmp_path / "disk"
    point.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m", "45", image, "64M"], check=True, capture_output=True)
    namespace.run("mount", "-o", "loop", image, point)
    namespace.path(point / "data").write_bytes(bytes(8 * MIB))
    namespace.run("sync", "-f", point)
    df = subprocess.check_output(namespace.command("df", "--output=pcent", point), text=True).split()[-1]
    daemon = serve("--volume", point, config=ONLY_VOLUMES, namespace=namespace)
    page.goto(daemon.url)

    expect(page.locator(".pool .share")).to_have_text(f"{df[:-1]} % full")
    expect(page.locator(".pool")).to_contain_text(re.compile(r"(29|30)\.\d MiB reserved"))
    table = headroom("status", "--url", daemon.url).stdout
    assert f" {df} " in table
    assert "RESERVED" in table


def test_one_set_of_413s_has_one_card_and_commands_are_set_as_code(page, tmp_path):
    with trouble_in(tmp_path, "a`b`c") as trouble:
        trouble.send_requests(times=20)
        trouble.fail("\nOSError: [Errno 24] Too many open files")  # Its remedy has a command.
        page.goto(trouble.daemon.url)

        card = page.locator(".alert", has_text="got HTTP 413")
        expect(card.first).to_contain_text("Also firing for this: HeadroomRequestsRejected")
        expect(card).to_have_count(1)
        expect(page.locator(".failure code").first).to_be_attached()
        assert not re.search(r"\s`", page.locator("main").inner_text())
        expect(section(page, "Alerts")).to_contain_text("a`b`c")
        assert headroom("status", "--url", trouble.daemon.url).stdout.count("got HTTP 413") == 1


def test_a_cgroup_fills_and_its_kill_is_reported_above_the_pools(page, serve, spawn, tmp_path):
    cgroup, worker = StagedCgroup(tmp_path / "cgroup.json"), spawn("sleep", "600")
    cgroup.set(GIB, 0)
    daemon = serve("--pid", worker.pid, config=ONLY_VOLUMES, prefix=cgroup.prefix)
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(daemon.url)
    [name] = daemon.wait_for(lambda: [each["name"] for each in daemon.status()["workers"]])

    used = 0
    while f"cgroup {POOL.name} runs out in" not in page.title():
        used += 4 * MIB
        assert used < GIB
        cgroup.set(GIB, used)
        time.sleep(0.05)
    cgroup.set(GIB, GIB)
    expect(page.locator(".pool").first).to_contain_text("has run out")
    worker.kill()
    worker.wait()
    cgroup.set(GIB, 0, kills=1)

    killed = rf"cgroup {POOL.name} ran out \d+ s ago, at its limit of 1.00 GiB: {name} was killed"
    expect(page.locator("h1")).to_have_text(re.compile(killed))
    assert page.locator(".failure").bounding_box()["y"] < page.locator(".pool").first.bounding_box()["y"]
    expect(page.locator(".verdict")).not_to_contain_text(re.compile("runs out|running out"))
    page.locator("h1 a").click()
    expect(page.locator(".failure[aria-current]")).to_contain_text("the kernel killed worker")
    expect(page.locator(".failure summary")).to_be_in_viewport()


def test_history_follows_the_first_request(calm):
    assert calm.get("/api/v1/history")[0] == 202

    pools = calm.wait_for(lambda: json.loads(calm.get("/api/v1/history")[1])["pools"])

    assert {pool["unit"] for pool in pools} == {"bytes", "inodes"}
    assert pools[0]["used"][-1][0] == pytest.approx(calm.status()["time"], abs=30)


def test_a_muted_alert_is_listed_as_muted(page, serve, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "data", 8 * MIB)
    namespace.run("fallocate", "--length", 8 * MIB - 65536, volume / "ballast")
    daemon = serve(
        "--volume", volume, config=ONLY_VOLUMES | {"mute": ["nearly-exhausted"]}, namespace=namespace
    )
    page.goto(daemon.url)

    expect(section(page, "Muted alerts")).to_contain_text(f"HeadroomNearlyExhausted: volume {volume} is")
    expect(page.locator(".verdict")).to_contain_text("No alert is firing. 1 alert muted.")


def test_an_alert_that_lingers_on_a_volume_gone_read_only_still_leads(page, serve, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "data", 8 * MIB)
    namespace.run("fallocate", "--length", 8 * MIB - 65536, volume / "ballast")
    daemon = serve("--volume", volume, config=ONLY_VOLUMES, namespace=namespace)
    daemon.wait_for(lambda: daemon.alerts("critical"))
    namespace.run("mount", "-o", "remount,ro", volume)
    page.goto(daemon.url)

    expect(page.locator(".pool .pill").first).to_have_text("read-only")
    assert f"Volume {volume} is no longer about to run out" in page.locator("h1").inner_text()


def test_descriptors_are_shown_as_counts_and_roomy_workers_are_left_out(page, serve, spawn):
    command = ["prlimit", "--nofile=100", sys.executable, "-S", leaker.__file__, "sockets"]
    workers = [spawn(*command, count, 1e6, stdin=subprocess.PIPE) for count in (95, 1, 1)]
    for worker in workers:
        os.write(worker.stdin.fileno(), b"\n")
    daemon = serve(*(part for worker in workers for part in ("--pid", worker.pid)), config=ONLY_VOLUMES)
    [alert] = daemon.wait_for(lambda: daemon.alerts(kind="descriptors"))
    page.goto(daemon.url)

    card = page.locator(".pool", has_text="File descriptors")
    expect(card).to_have_count(1)
    expect(card).to_have_class(re.compile("critical"))
    expect(card).to_contain_text("available of 100 descriptors")
    expect(card.locator("path.line")).to_have_count(1)
    expect(page.locator(".verdict")).to_contain_text(f"of {alert['labels']['pool']} has 2 descriptors")
