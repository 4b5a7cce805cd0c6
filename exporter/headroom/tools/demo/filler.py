"""Run as a process: fills FILE at a steady pace until the kernel refuses, and prints its error number.

It starts at the first line of its input and ends when that closes, so it cannot outlive the demo.
"""

import os
import resource
import select
import sys
import time

TICK_SECONDS = 0.05
MAX_WRITE_BYTES = 2**20


def fill(descriptor: int, bytes_per_second: float) -> None:
    """Write at a steady rate until a write raises OSError, or standard input closes."""
    started, written = time.monotonic(), 0
    while not select.select([sys.stdin], [], [], TICK_SECONDS)[0]:
        due = int(bytes_per_second * (time.monotonic() - started))
        # Random, since zeros would compress to nothing.
        written += os.write(descriptor, os.urandom(min(due - written, MAX_WRITE_BYTES)))


def main(path: str, most_bytes: int, bytes_per_second: float) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        print("ready", flush=True)
        sys.stdin.readline()
        fill(descriptor, bytes_per_second)
    except OSError as refusal:
        print(refusal.errno, flush=True)
        sys.stdin.read()
    finally:
        os.unlink(path)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
