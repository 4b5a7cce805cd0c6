import gzip
import http.client
from urllib.parse import urlsplit

import pytest
from prometheus_client import parser
from prometheus_client.openmetrics import parser as strict_parser

from rigs.prometheus import promtool_check_metrics

OPENMETRICS = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"


@pytest.fixture
def daemon(serve, tmp_path):
    """With a histogram among its metrics."""
    log = tmp_path / "access.log"
    log.touch()
    started = serve("--volume", tmp_path, "--access-log", log)

    def counted():
        with log.open("a") as file:
            file.write('{"uri": "/embed", "status": 200, "request_length": 1500}\n')
        return started.metric("headroom_request_size_bytes_count")

    started.wait_for(counted)
    return started


def scrape(daemon, query="", **headers):
    connection = http.client.HTTPConnection(urlsplit(daemon.url).netloc, timeout=30)
    connection.request("GET", f"/metrics{query}", headers=headers)
    with connection.getresponse() as response:
        return response.headers, response.read()


def names(families):
    return {sample.name for family in families for sample in family.samples}


@pytest.mark.extended
def test_the_client_chooses_the_format_the_encoding_and_the_series(daemon):
    headers, body = scrape(daemon)
    assert headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert "Content-Encoding" not in headers
    promtool_check_metrics(body.decode())
    wanted = {"headroom_clock_steps_total", "headroom_request_size_bytes_bucket", "process_open_fds"}
    assert wanted < names(parser.text_string_to_metric_families(body.decode()))

    headers, body = scrape(daemon, **{"Accept": OPENMETRICS, "Accept-Encoding": "gzip"})
    assert headers["Content-Type"].startswith("application/openmetrics-text; version=1.0.0")
    assert headers["Content-Encoding"] == "gzip"
    assert wanted < names(strict_parser.text_string_to_metric_families(gzip.decompress(body).decode()))

    _, body = scrape(daemon, "?name%5B%5D=unheard_of" + "".join(f"&name[]={name}" for name in wanted))
    assert names(parser.text_string_to_metric_families(body.decode())) == wanted


def test_prometheus_stores_counters_and_bucket_edges_under_their_documented_names(daemon, prometheus):
    server = prometheus(daemon)

    assert server.value('headroom_request_size_bytes_bucket{le="1024"}') == 0
    assert server.value('headroom_request_size_bytes_bucket{le="2048"}') > 0
    assert server.value("headroom_clock_steps_total") == 0
    assert server.value("headroom_build_info") == 1
