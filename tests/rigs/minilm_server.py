"""Runs `minilm_app.py` under Uvicorn, limits its address space, and finds the request that breaks it."""

import contextlib
import http.client
import json
import re
import resource
from pathlib import Path

import psutil

import headroom
from rigs import installed_servers
from rigs.servers import Server
from rigs.waiting import free_port, wait_for

WORDS = ("the", "of", "memory", "model", "server", "large", "small", "table", "water", "green", "house")
# glibc then gives each tensor back as it is freed. By default it keeps those under 32 MiB, in a heap that
# fragments differently in each run.
FIXED_MMAP_THRESHOLD = {"MALLOC_MMAP_THRESHOLD_": "131072"}
_OUT_OF_MEMORY = re.compile("allocate memory|memory allocation|MemoryError|bad_alloc")


class MiniLMServer(Server):
    start_seconds = 600

    def __init__(self, folder, address, env=None):
        port = free_port()
        argv = ["-m", "uvicorn", "--app-dir", Path(__file__).parent, "--port", port, "minilm_app:app"]
        settings = {
            "MODEL_FOLDER": str(installed_servers.folder("minilm")),
            "PYTHONPATH": str(Path(headroom.__file__).parents[1]),
            "HEADROOM_REQUESTS_LISTEN": address,
            # Compiling PyTorch and Transformers takes most of a start, so it is done only once.
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(installed_servers.folder("fastapi") / "bytecode"),
            "OMP_NUM_THREADS": "1",
            "TOKENIZERS_PARALLELISM": "false",
        }
        super().__init__(
            folder, [installed_servers.program("fastapi", "python"), *argv], port, settings | (env or {})
        )

    def limit_address_space(self, room):
        """Serve one request, which starts its threads, and then leave it `room` bytes more."""
        assert self.send("/embed", b'{"inputs":["a"]}') == 200
        limit = psutil.Process(self.process.pid).memory_info().vms + room
        resource.prlimit(self.process.pid, resource.RLIMIT_AS, (limit, limit))

    def send(self, path, body, chunked=False):
        """The status, or None if the server died."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=280)) as client:
            with contextlib.suppress(ConnectionError):  # It may answer before it has read everything.
                client.request(
                    "POST", path, iter([body]) if chunked else body, {"Content-Type": "application/json"}
                )
            with contextlib.suppress(ConnectionError, http.client.HTTPException):
                return client.getresponse().status
        return None

    def first_failure(self, rng, words, size, step):
        """Send ever larger requests, from `size`. Returns the last one served, and the one that failed."""
        served = None
        while self.send("/embed", body := batch(rng, words, size)) == 200:
            served, size = body, max(size, len(body)) * step
        output = (self.folder / "server.out").read_text  # Its traceback comes after the answer.
        wait_for(lambda: _OUT_OF_MEMORY.search(output()), "an error that blames memory", explain=output)
        return served, body


def batch(rng, words, size):
    """Texts of `words` words each, as many as make a body of at least `size` bytes."""
    texts, length = [], 0
    while length < size:
        texts.append(" ".join(rng.choices(WORDS, k=words)))
        length += len(texts[-1]) + 4
    return json.dumps({"inputs": texts}).encode()
