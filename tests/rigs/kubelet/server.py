"""Stands in for a model server, in a pod. It takes what NEEDS lists, at a steady pace, and then listens.

NEEDS is JSON: a list of [place, MiB, MiB a second], where a place is "heap" or a directory.
"""

import contextlib
import glob
import json
import os
import signal
import socket
import time

MIB = 2**20
IDLE_SECONDS = 5  # Before it takes anything.


def wait_for_sidecar():
    while True:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", 9849)) as sidecar:
            sidecar.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
            if sidecar.recv(1):
                return
        time.sleep(2)


def take(place, mebibytes, pace, heap):
    began = time.monotonic()
    file = (
        None
        if place == "heap"
        else os.open(f"{place}/part-{time.time_ns()}", os.O_CREAT | os.O_WRONLY, 0o644)
    )
    for taken in range(mebibytes):
        time.sleep(max(0, began + taken / pace - time.monotonic()))
        if file is None:
            heap.append(b"x" * MIB)
        else:
            os.posix_fallocate(file, taken * MIB, MIB)  # Real blocks, and cheap to emulate.


def main():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    needs, heap = json.loads(os.environ["NEEDS"]), []
    if os.environ.get("CLEANS_UP"):
        for path in (path for place, _, _ in needs for path in glob.glob(f"{place}/part-*")):
            os.unlink(path)
    if os.environ.get("HAS_SIDECAR"):
        wait_for_sidecar()
    time.sleep(IDLE_SECONDS)
    for need in needs:
        take(*need, heap)
    with socket.create_server(("", 8000)) as listener:
        while True:
            listener.accept()[0].close()


if __name__ == "__main__":
    main()
