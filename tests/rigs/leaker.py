"""A worker that takes descriptors, threads or processes: `leaker.py WHAT COUNT PER_SECOND`.

It begins at a line on standard input, stops at COUNT or at the first refusal, which it prints as any program
would, and then holds what it has. Another line frees its descriptors.
"""

import os
import socket
import sys
import threading
import time
import traceback


def start_thread():
    threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()


def leave_zombie():
    if os.fork() == 0:
        os._exit(0)


TAKE = {"sockets": socket.socket, "threads": start_thread, "zombies": leave_zombie}

if __name__ == "__main__":
    take, count, rate = TAKE[sys.argv[1]], int(sys.argv[2]), float(sys.argv[3])
    if len(sys.argv) > 4:  # After the imports, since that user may not read this Python's files.
        os.setuid(int(sys.argv[4]))
    threading.stack_size(256 * 1024)
    print("ready", flush=True)
    sys.stdin.readline()
    held, start = [], time.monotonic()
    try:
        for step in range(count):
            time.sleep(max(0, start + step / rate - time.monotonic()))
            held.append(take())
    except (OSError, RuntimeError) as error:
        print(*traceback.format_exception_only(error), file=sys.stderr, flush=True)
    print("holding", flush=True)
    if sys.stdin.readline():
        held.clear()
        print("freed", flush=True)
    time.sleep(3600)
