"""The status page, in Chromium, against the real daemon."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from rigs.browser import chromium
from rigs.daemon import http_get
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

        expect(page.locator(".pool", has_text="cache")).to_contain_text("has run out")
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
        expect(page.locator(".verdict")).to_contain_text("down")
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


def test_history_follows_the_first_request(calm):
    assert calm.get("/api/v1/history")[0] == 202

    pools = calm.wait_for(lambda: json.loads(calm.get("/api/v1/history")[1])["pools"])

    assert {pool["unit"] for pool in pools} == {"bytes", "inodes"}
    assert pools[0]["used"][-1][0] == pytest.approx(calm.status()["time"], abs=30)
