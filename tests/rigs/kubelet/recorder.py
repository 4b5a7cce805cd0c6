"""In a pod, as sitecustomize.py: sends each snapshot that the daemon takes to the observer."""

import os
import socket
import sys
from pathlib import Path


def record():
    import msgspec

    from headroom.sources.sampler import Sampler

    observer = socket.create_connection((os.environ["OBSERVER"], 80))
    observer.sendall(f"PUT /{os.environ['RECORDING']} HTTP/1.0\r\n\r\n".encode())

    def send(value):
        frame = msgspec.msgpack.encode(value)
        observer.sendall(len(frame).to_bytes(4, "big") + frame)

    variables = {name: value for name, value in os.environ.items() if name.startswith("HEADROOM_")}
    file = variables.pop("HEADROOM_CONFIG", None)
    send([variables, Path(file).read_text() if file else ""])
    sample = Sampler.sample

    def sample_and_send(self, everything=False):
        snapshot = sample(self, everything=everything)
        send([everything, [type(fact).__name__ for fact in snapshot.facts], snapshot])
        return snapshot

    Sampler.sample = sample_and_send


# The daemon is `headroom serve`, or the child of `headroom sidecar`.
if __name__ == "sitecustomize" and any(
    word == "serve" or word.endswith("/watch.py") for word in sys.orig_argv
):
    record()
