"""Under a real kernel, a real server that `check` refuses is killed, and serves once a remedy is applied."""

import itertools
import json
import re
import shlex
from dataclasses import dataclass, replace

import pytest

from headroom.core.units import MIB, parse_size
from rigs import model_files
from rigs.cpu_servers import OLLAMA_MODEL, LlamaServer, Ollama, write_ollama_store
from rigs.guest import Guest
from rigs.guest_daemon import GuestCgroup
from rigs.runnable_gguf import TOY, write_runnable

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("remedies"), pytest.mark.timeout(1200)]

PORT = 18080
# An emulator takes minutes to import torch, so this holds the weights and a runtime's worth by itself.
# A worker answers once, which leaves the next request to another.
WEB_APP = """
import os, signal
held = b"x" * (os.path.getsize(os.path.dirname(__file__) + "/model.safetensors") + 225 * 2**20)

def app(environment, start_response):
    body = b"%d" % os.getpid()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    yield body
    signal.pause()
"""
# Asks until enough different answers have come, or until the kernel has killed something. It starts
# few processes while it waits, since they would take most of the emulator's time from the server.
ASK = """
ask() {{ busybox wget -qO- --header 'Content-Type: application/json' --post-data {body} {url} && echo; }}
killed() {{ read -rd '' events < {cgroup}/memory.events; [[ $events != *'oom_kill 0'* ]]; }}
listens() {{ true 2> /dev/null < /dev/tcp/127.0.0.1/{port}; }}
until killed || listens; do sleep 3; done
answers=$(mktemp)
until killed || [ $(sort -u $answers | wc -l) -ge {answers} ]; do ask >> $answers || sleep 2; done
killed && echo killed || echo served
echo 1 > {cgroup}/cgroup.kill
"""
_numbers = itertools.count()


@dataclass(frozen=True)
class Deployment:
    argv: tuple
    variables: dict
    limit: int
    path: str
    request: dict
    model: str = ""  # If its command names none.
    answers: int = 1

    def _in_new_cgroup(self, guest):
        cgroup = GuestCgroup(guest, f"/server-{next(_numbers)}", self.limit)
        words = [*(f"{name}={value}" for name, value in self.variables.items()), *self.argv]
        return cgroup, shlex.join(words)

    def refusal(self, guest):
        """The remedies that `check` prints, as an init container would run it."""
        cgroup, command = self._in_new_cgroup(guest)
        result = guest.wait(guest.start(f"{cgroup.join}\nexec headroom check {self.model} -- {command}"), 600)
        assert result.returncode == 1, result.stdout + result.stderr
        return " ".join(result.stdout.split())

    def outcome(self, guest):
        cgroup, command = self._in_new_cgroup(guest)
        server = guest.start(f"{cgroup.join}\ncd $(mktemp -d)\nexec env {command}")
        body, url = shlex.quote(json.dumps(self.request)), f"http://127.0.0.1:{PORT}{self.path}"
        outcome = guest.run(
            ASK.format(body=body, url=url, port=PORT, cgroup=cgroup.directory, answers=self.answers), 600
        )
        guest.wait(server)
        return outcome.strip()

    def following(self, output, remedy):
        """With the flags and variables of the remedy that begins with these words."""
        sentence = re.search(rf"{remedy}.*?\.(?= |$)", output)
        assert sentence, output
        flags = re.findall(r"(--[\w-]+) (\w+)", sentence[0])
        variables = dict(re.findall(r"\b([A-Z_]+)=(\w+)", sentence[0]))
        assert flags or variables, sentence[0]
        return replace(
            self, argv=(*self.argv, *itertools.chain(*flags)), variables=self.variables | variables
        )


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest"), memory_mib=2048) as guest:
        yield guest


def test_llama_server_with_a_shorter_context_a_smaller_cache_type_or_a_higher_limit(guest, tmp_path):
    server = LlamaServer(tmp_path, write_runnable(tmp_path / "toy.gguf", TOY), "-c", 40960, port=PORT)
    asked = Deployment(server.argv, {}, 300 * MIB, "/completion", {"prompt": "ab", "n_predict": 1})
    output = asked.refusal(guest)
    assert asked.outcome(guest) == "killed"

    for remedy in ("Shorten the context", "Store the KV cache"):
        assert asked.following(output, remedy).outcome(guest) == "served"
    limit = parse_size(re.search(r"Raise the memory limit to ([\d.]+ \w+)", output)[1])
    assert replace(asked, limit=limit).outcome(guest) == "served"


def test_ollama_with_a_shorter_context_or_fewer_sequences(guest, tmp_path):
    variables = {"OLLAMA_NUM_PARALLEL": "8", "OLLAMA_CONTEXT_LENGTH": "8192"}
    server = Ollama(tmp_path, write_ollama_store(tmp_path / "store", TOY), variables, port=PORT)
    request = {"model": OLLAMA_MODEL, "prompt": "ab", "stream": False, "options": {"num_predict": 1}}
    asked = Deployment(server.argv, server.env, 450 * MIB, "/api/generate", request, OLLAMA_MODEL)
    output = asked.refusal(guest)

    for remedy in ("Shorten the context", r"Run \d+ sequence"):
        assert asked.following(output, remedy).outcome(guest) == "served"


def test_gunicorn_with_fewer_workers(guest, tmp_path):
    weights = model_files.write_safetensors(
        tmp_path / "model.safetensors", {"up.weight": ("F32", (87, 2**18))}
    )
    (tmp_path / "encoder.py").write_text(WEB_APP)
    argv = ("gunicorn", "encoder:app", f"--pythonpath={tmp_path}", f"--bind=127.0.0.1:{PORT}", "--timeout=0")
    asked = Deployment((*argv, "--workers", "4"), {}, 900 * MIB, "/", {}, str(weights), answers=4)
    advised = asked.following(asked.refusal(guest), r"Run \d+ workers")
    assert advised.argv[-2:] == ("--workers", "2")

    assert asked.outcome(guest) == "killed"
    assert replace(advised, answers=2).outcome(guest) == "served"
