"""The loads that move while the daemon is overloaded. Each yields the amount of each step that it takes."""

import base64
import itertools
import json
import os
import secrets
import time
import urllib.request
from contextlib import suppress

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
SECRET = "CANARY"
ROTATE_BYTES = 50_000_000
OOM_LINE = f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB. x-api-key={SECRET}\n"


def paced(steps, rate, seconds):
    """Take steps at `rate` for `seconds`, or as fast as this machine can. Returns the amount done."""
    start, done = time.monotonic(), 0
    for amount in steps:
        done += amount
        if time.monotonic() - start >= seconds:
            break
        time.sleep(max(0, start + done / rate - time.monotonic()))
    return done


def flood_log(path):
    """Keeps the log and one rotation of it, so that a volume of 400 MiB has room to spare."""
    block = (b"2026-01-01 10:00:00 INFO request done prompt=" + b"lorem ipsum " * 20 + b"\n") * 4000
    while True:
        with open(path, "ab", buffering=0) as log:
            while log.tell() < ROTATE_BYTES:
                yield log.write(block)
        os.replace(path, f"{path}.1")


def log_requests(path):
    """Half are refused, and each has a token in its path."""
    while True:
        with open(path, "a") as log:
            for status in (200, 413) * 50:
                token = f"{secrets.token_urlsafe(8)}{SECRET}{secrets.token_urlsafe(8)}"
                entry = {"path": f"/hook/{token}/send", "status": status, "request_length": 1500.0}
                print(json.dumps(entry), file=log)
        yield 100


def create_files(folder):
    for first in itertools.count(0, 200):
        for number in range(first, first + 200):
            os.mknod(f"{folder}/sample-{number:09}.json")
        yield 200


def create_folders(folder, count):
    for first in range(0, count, 200):
        for number in range(200):
            os.makedirs(f"{folder}/.cache/{first}/{number}")
        yield 200


def guess_passwords(url):
    while True:
        login = base64.b64encode(f"prometheus:{secrets.token_hex(8)}".encode()).decode()
        request = urllib.request.Request(f"{url}/metrics", headers={"Authorization": f"Basic {login}"})
        with suppress(OSError):
            OPENER.open(request, timeout=0.02).close()  # It does not wait for the refusal.
        yield 1
