"""Constants of the first release whose work a library now does."""

from mmap import PAGESIZE

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PAGE_BYTES = PAGESIZE
