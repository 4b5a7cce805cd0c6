"""The real llama-server, Ollama and Multi Model Server, on the CPU and on loopback."""

import hashlib
import json
import os
import random
import signal
import socket
import subprocess
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from rigs.installed_servers import folder as installed
from rigs.installed_servers import program
from rigs.runnable_gguf import write_runnable
from rigs.servers import Server
from rigs.waiting import free_port, wait_for

OLLAMA_MODEL = "smol:latest"
ANSWER_SECONDS = 900
# A request is a number of inputs and of tokens. The answer names the worker.
ENCODER_HANDLER = """
import os, torch, transformers
torch.set_num_threads(1)
model = None

def handle(data, context):
    global model
    if model is None:
        model = transformers.AutoModel.from_pretrained(context.system_properties["model_dir"])
    if data is None:
        return None
    body = data[0]["body"]
    with torch.inference_mode():
        model(input_ids=torch.ones(body.get("batch", 1), body.get("tokens", 16), dtype=torch.long))
    return [str(os.getpid())]
"""
# transformers 5 maps a safetensors file. Earlier releases read it into memory of the worker's own.
COPYING_HANDLER = ENCODER_HANDLER.replace(
    "    if data is None:",
    """        for tensor in model.parameters():
            tensor.data = tensor.data.clone()
    if data is None:""",
)


class ServerTree(Server):
    """A server that may start processes of its own, which end with it."""

    @contextmanager
    def paused(self):
        """Yield the PID that it will have, so that a daemon can be watching before `resume`."""
        command = ["sh", "-c", 'kill -STOP $$; exec "$@"', "sh", *self.argv]
        with (self.folder / "server.out").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=os.environ | self.env, stdout=log, stderr=log
            )
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield self.process.pid
        finally:
            self.resume()
            self.__exit__()

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def __exit__(self, *_):
        processes = self.processes()
        super().__exit__()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            first = psutil.Process(self.process.pid)
            return [first, *first.children(recursive=True)]
        return []

    @property
    def output(self):
        return (self.folder / "server.out").read_text(errors="replace")

    def ask(self, path, body=None):
        request = urllib.request.Request(
            self.url + path, body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=ANSWER_SECONDS) as response:
            return json.load(response)

    def wait_until(self, condition, what):
        """Wait for a condition that asks the server, and so may fail while that loads."""

        def holds():
            assert self.process.poll() is None, self.output[-3000:]
            with suppress(OSError):
                return condition()

        return wait_for(holds, what, ANSWER_SECONDS, explain=lambda: self.output[-3000:])


class LlamaServer(ServerTree):
    def __init__(self, folder, model, *flags, port=None):
        port = port or free_port()
        command = [program("llama.cpp", "llama-server"), "-m", model, "--port", port, "--offline", "-t", 1]
        super().__init__(folder, [*command, *flags], port)

    def complete(self, tokens=16, first=300):
        """Prompts that differ in their `first` token share nothing."""
        self.wait_until(lambda: self.ask("/health"), "the model to load")
        answer = self.ask("/completion", {"prompt": [first] + [300] * (tokens - 1), "n_predict": 2})
        return answer["tokens_evaluated"]


def write_ollama_store(store, model):
    """Lay a model out as `ollama pull` does, without the gigabytes that `ollama create` would copy."""
    config = json.dumps({"model_format": "gguf", "model_family": model.architecture}).encode()
    digests = [hashlib.sha256(text).hexdigest() for text in (config, repr(model).encode())]
    weights = write_runnable(store / f"blobs/sha256-{digests[1]}", model)
    (store / f"blobs/sha256-{digests[0]}").write_bytes(config)
    kinds = ("application/vnd.docker.container.image.v1+json", "application/vnd.ollama.image.model")
    first, *layers = (
        {"mediaType": kind, "digest": f"sha256:{digest}", "size": size}
        for kind, digest, size in zip(kinds, digests, (len(config), weights.stat().st_size), strict=True)
    )
    manifest = store / "manifests/registry.ollama.ai/library" / OLLAMA_MODEL.replace(":", "/")
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"schemaVersion": 2, "config": first, "layers": layers}))
    return store


class Ollama(ServerTree):
    def __init__(self, folder, store, env=None, port=None):
        port = port or free_port()
        own = {"HOME": str(folder), "OLLAMA_MODELS": str(store), "OLLAMA_HOST": f"127.0.0.1:{port}"}
        own |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1"}
        super().__init__(folder, [program("ollama", "ollama"), "serve"], port, own | (env or {}))

    def complete(self, tokens=16, first=0):
        """No token joins two digits."""
        self.wait_until(lambda: self.ask("/api/version"), "the server to answer")
        request = {
            "model": OLLAMA_MODEL,
            "prompt": str(first).ljust(tokens, "7"),
            "raw": True,
            "stream": False,
        }
        options = {"num_predict": 2, "num_thread": 1}
        return self.ask("/api/generate", request | {"options": options}).get("prompt_eval_count")


def _free_low_port():
    """Multi Model Server takes no port above 32,767, which is where the kernel's own choices begin."""
    while True:
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", random.randrange(20_000, 32_000))) as spare,
        ):
            return spare.getsockname()[1]


class MultiModelServer(ServerTree):
    """Serves an encoder as `encoder`: MiniLM, unless `weights` names another folder."""

    def __init__(self, folder, workers, properties="", weights=None, handler=ENCODER_HANDLER, port=None):
        port, model = port or _free_low_port(), folder / "store/encoder"
        (model / "MAR-INF").mkdir(parents=True, exist_ok=True)
        for name in ("config.json", "model.safetensors"):
            if not os.path.lexists(model / name):
                (model / name).symlink_to(Path(weights or installed("minilm")) / name)
        (model / "handler.py").write_text(handler)
        manifest = {"runtime": "python", "model": {"modelName": "encoder", "handler": "handler:handle"}}
        (model / "MAR-INF/MANIFEST.json").write_text(json.dumps(manifest))
        self.workers, self.properties = workers, folder / "config.properties"
        self.properties.write_text(
            f"inference_address=http://127.0.0.1:{port}\nmanagement_address=http://127.0.0.1:{port}\n"
            f"default_workers_per_model={workers}\ndefault_response_timeout=15\nnumber_of_gpu=0\n{properties}\n"
        )
        command = [program("mms", "multi-model-server"), "--start", "--foreground"]
        command += ["--mms-config", self.properties, "--model-store", model.parent, "--models", "encoder"]
        env = {
            "TMPDIR": str(folder),
            "TEMP": str(folder),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        env["PATH"] = f"{command[0].parent}:{os.environ['PATH']}"  # It runs its workers with `python`.
        super().__init__(folder, command, port, env)

    def wait_until_loaded(self):
        """Return the workers' PIDs. It calls a worker ready before that has loaded, so each must answer."""
        answered = set()
        self.wait_until(lambda: answered.add(self.encode()) or len(answered) == self.workers, "every worker")
        return answered

    def encode(self, batch=1, tokens=16):
        """The PID of the worker that answered."""
        return self.ask("/predictions/encoder", {"batch": batch, "tokens": tokens})
