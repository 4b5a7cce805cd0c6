"""Writes at a set pace, until the data or the space ends."""

import errno
import time


def write_paced(path, chunks, seconds_apart):
    """Returns when ENOSPC came, or None. A late write does not delay the next."""
    start = time.monotonic()
    with path.open("wb", buffering=0) as file:
        for number, chunk in enumerate(chunks, 1):
            time.sleep(max(0, start + number * seconds_apart - time.monotonic()))
            try:
                file.write(chunk)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                return time.time()
    return None
