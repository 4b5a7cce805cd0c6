import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import bcrypt
import pytest
import yaml

from headroom.core.fetch import FetchError, fetch
from rigs.daemon import headroom

HASH = bcrypt.hashpw(b"hunter2", bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")  # As htpasswd writes it.


def certificate(folder, name):
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    )
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run(
        ["openssl", *options.split(), "-subj", f"/CN={name}", *files],
        cwd=folder,
        check=True,
        capture_output=True,
    )


def web_config(folder, tls=None, **settings):
    certificate(folder, "server")
    if tls is not None:
        settings["tls_server_config"] = {"cert_file": "server.crt", "key_file": "server.key", **tls}
    (folder / "web.yml").write_text(yaml.safe_dump(settings))
    return folder / "web.yml"


def tls_get(daemon, context):
    with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as client:
        client.connect(("127.0.0.1", urlsplit(daemon.url).port))
        client.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        return client.recv(1000)


def status_for(daemon, credentials):
    try:
        fetch(daemon.url.replace("//", f"//{credentials}@") + "/metrics")
    except FetchError as error:
        return error.status
    return 200


def test_prometheus_scrapes_over_tls_with_a_password(serve, prometheus, tmp_path):
    file = web_config(tmp_path, tls={}, basic_auth_users={"prometheus": HASH})
    subprocess.run(["promtool", "check", "web-config", file], check=True)
    daemon = serve("--web-config", file)

    def job(name, password):
        return {
            "job_name": name,
            "scheme": "https",
            "tls_config": {"ca_file": str(tmp_path / "server.crt")},
            "basic_auth": {"username": "prometheus", "password": password},
            "static_configs": [{"targets": [urlsplit(daemon.url).netloc]}],
        }

    server = prometheus(config={"scrape_configs": [job("right", "hunter2"), job("wrong", "guess")]})

    assert server.value('headroom_capacity_bytes{job="right",kind="host"}') > 0
    assert server.value('up{job="wrong"}') == 0


@pytest.mark.extended
def test_only_the_probes_answer_without_a_password(serve, tmp_path):
    daemon = serve("--web-config", web_config(tmp_path, basic_auth_users={"me": HASH}))

    assert [daemon.get(path)[0] for path in ("/", "/metrics", "/api/v1/status")] == [401] * 3
    assert daemon.get("/healthz") == daemon.get("/readyz") == (200, "OK\n")
    assert [status_for(daemon, c) for c in ("me:hunter2", "you:hunter2", "me:" + "x" * 200)] == [
        200,
        401,
        401,
    ]


@pytest.mark.extended
def test_wrong_passwords_are_rationed_and_a_known_one_still_passes(serve, tmp_path):
    costly = bcrypt.hashpw(b"hunter2", bcrypt.gensalt(12)).decode()
    daemon = serve("--web-config", web_config(tmp_path, basic_auth_users={"me": costly}))
    assert status_for(daemon, "me:hunter2") == 200

    assert any(status_for(daemon, f"me:guess{number}") == 429 for number in range(100))
    assert status_for(daemon, "me:hunter2") == 200


@pytest.mark.extended
def test_a_client_certificate_can_be_required(serve, tmp_path):
    certificate(tmp_path, "client")
    tls = {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "client.crt"}
    daemon = serve("--web-config", web_config(tmp_path, tls))
    context = ssl.create_default_context(cafile=tmp_path / "server.crt")

    with pytest.raises((ssl.SSLError, ConnectionError)):
        tls_get(daemon, context)
    context.load_cert_chain(tmp_path / "client.crt", tmp_path / "client.key")
    assert tls_get(daemon, context).startswith(b"HTTP/1.1 200")


@pytest.mark.extended
def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(serve, tmp_path):
    daemon = serve("--web-config", web_config(tmp_path, tls={}))
    old = ssl.create_default_context(cafile=tmp_path / "server.crt")

    (tmp_path / "server.key").write_text("half written")
    daemon.wait_for(lambda: tls_get(daemon, old) and "keeping the earlier web configuration" in daemon.log)

    certificate(tmp_path, "server")
    address = ("127.0.0.1", urlsplit(daemon.url).port)
    daemon.wait_for(lambda: ssl.get_server_certificate(address) == (tmp_path / "server.crt").read_text())


@pytest.mark.extended
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"basic_auth_users": {"me": "hunter2"}}, "takes bcrypt hashes"),
        ({"tls": {"key_file": "missing.key"}}, "cert_file and key_file: No such file"),
        ({"tls": {"client_ca_file": "server.crt"}}, "must be given together"),
        ({"tls": {"cipher_suites": ["x"]}}, "cipher_suites: no such setting"),
    ],
)
def test_a_file_that_cannot_be_honoured_is_refused(tmp_path, settings, cause):
    done = headroom("serve", "--listen", "127.0.0.1:0", "--web-config", web_config(tmp_path, **settings))

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr
    assert "hunter2" not in done.stderr


@pytest.mark.extended
def test_an_emptied_file_does_not_open_the_door(serve, tmp_path):
    file = web_config(tmp_path, basic_auth_users={"me": HASH})
    daemon = serve("--web-config", file)

    file.write_text("")

    daemon.wait_for(lambda: daemon.get("/metrics") and "takes a restart" in daemon.log)
    assert daemon.get("/metrics")[0] == 401
