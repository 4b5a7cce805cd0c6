"""Made-up secrets in error lines and paths reach nothing that a real daemon serves, sends or stores."""

import json
import random
import sys

from headroom.middleware import WSGIMiddleware
from headroom.web.page.files import page_files
from rigs.daemon import headroom
from rigs.log_lines import FAILURES
from rigs.planted import new_secret, planted, traces

ROUTES = ("/metrics", "/healthz", "/readyz", "/api/v1/status", "/api/v1/history", *page_files())
TRACE_LENGTH = 10  # Long enough not to occur by chance in the page's scripts.


def send_through_middleware(address, path, status):
    def app(environ, start_response):
        start_response(f"{status} X", [])
        return []

    environ = {"REQUEST_METHOD": "POST", "PATH_INFO": path, "CONTENT_LENGTH": "300000"}
    WSGIMiddleware(app, address)(environ, lambda *_: None)


def test_no_route_log_notification_or_file_holds_a_planted_secret(
    tmp_path, tmp_path_factory, serve, receiver, alertmanager
):
    rng, secrets = random.Random(12), []

    def secret():
        secrets.append(new_secret(rng, 32))
        return secrets[-1]

    errors, access, state, ending = (tmp_path / name for name in ("e.log", "a.log", "state", "termination"))
    errors.touch()
    access.touch()
    address = f"unix:{tmp_path_factory.mktemp('s')}/r.sock"
    hooks = receiver()
    manager = alertmanager(hooks)
    daemon = serve(
        *("--error-log", errors, "--access-log", access, "--state-dir", state, "--termination-log", ending),
        *(
            "--webhook",
            f"{hooks.url}/webhook",
            "--slack",
            f"{hooks.url}/slack",
            "--alertmanager",
            manager.url,
        ),
        *("--interval", "100ms"),
        config={"requests": {"listen": address}},
    )
    daemon.wait_for(lambda: len(daemon.samples("headroom_source_up")) > 3, "the first samples")
    daemon.wait_for(
        lambda: all(
            up.value
            for up in daemon.samples("headroom_source_up")
            if any(word in up.labels["source"] for word in ("log:", "datagrams"))
        ),
        "the inputs to open",
    )
    seen = []

    # A KV cache's error that follows a memory error is taken for part of it.
    for cause, cases in sorted(FAILURES.items(), key=lambda item: item[0] != "kv_cache"):
        _, text, _ = rng.choice(cases)
        # The copies with a secret inside may no longer match; the last one does.
        offsets = (*rng.sample(range(len(text)), 5), 0)
        with errors.open("a") as log:
            log.writelines(planted(text, offset, secret(), rng) for offset in offsets)
            log.write(f"ERROR key={secret()} {text} {secret()}\n")
        daemon.wait_for(lambda cause=cause: daemon.metric("headroom_failures_total", cause=cause), cause)
        seen.append(daemon.get("/api/v1/status")[1])
    with access.open("a") as log:
        log.write(f"not a request {secret()}\n")
        for status in (200, 413) * 10:
            path = f"/logged/{secret()}/embed?key={secret()}"
            log.write(json.dumps({"path": path, "status": status, "request_length": 300_000}) + "\n")
            send_through_middleware(address, f"/wrapped/sk-{secret()}/embed", status)

    def was_sent(word):
        paths = {message.path for message in hooks.messages if word in json.dumps(message.body)}
        return paths == {"/webhook", "/slack", "/each"}

    for word in ("HeadroomRanOut", "/logged/:id/embed", "/wrapped/:id/embed"):
        daemon.wait_for(lambda word=word: was_sent(word), f"each receiver to hear of {word}")
    seen += [daemon.get(route)[1] for route in ROUTES]
    seen += [headroom("status", "--url", daemon.url, check=False).stdout, json.dumps(manager.alerts())]
    daemon.stop()
    seen += [daemon.log, ending.read_text(), *(json.dumps(message.body) for message in hooks.attempts)]
    seen += [file.read_bytes().replace(b"\0", b"").decode("latin-1") for file in state.iterdir()]

    assert f"Evidence: In {errors}: " in daemon.log
    assert f"In {errors}: ".encode() in (state / "failures.bin").read_bytes()
    everything = "\n".join(seen)
    assert [each for each in secrets if traces(each, everything, TRACE_LENGTH)] == []


def test_run_repeats_neither_its_command_nor_the_rest_of_an_error_line(tmp_path):
    secret, ending, state = new_secret(random.Random(1), 32), tmp_path / "termination", tmp_path / "state"
    program = "import sys; print('CUDA out of memory.', sys.argv[1:]); sys.exit(1)"

    result = headroom(
        *("run", "--listen", "127.0.0.1:0", "--termination-log", ending, "--state-dir", state),
        *("--", sys.executable, "-c", program, "--api-key", secret),
    )

    assert secret in result.stdout  # The command's own output is passed on untouched.
    assert "In the command's output: CUDA out of memory\n" in ending.read_text()
    stored = b"".join(file.read_bytes() for file in state.iterdir()).decode("latin-1")
    assert traces(secret, result.stderr + ending.read_text() + stored) == []
