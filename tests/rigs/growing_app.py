"""A web application whose memory grows as each request's query says. It runs under Gunicorn or Uvicorn."""

import asyncio
import ctypes
import time
from collections import OrderedDict, deque
from urllib.parse import parse_qsl

from headroom.middleware import ASGIMiddleware, WSGIMiddleware

_libc = ctypes.CDLL(None)
_libc.malloc.restype = _libc.realloc.restype = ctypes.c_void_p
_leaked, _cache, _results = [], OrderedDict(), deque()


def _allocate(size, piece):
    return [b"x" * min(piece, size) for _ in range(max(1, size // piece))]


def _fragment(size, buffer_bytes):
    """Fill buffers, then shrink each to a short result. The holes are too small for the next buffers."""
    buffers = [_libc.malloc(buffer_bytes) for _ in range(size // buffer_bytes + 2)]
    for buffer in buffers:
        ctypes.memset(buffer, 1, buffer_bytes)
    _results.extend(_libc.realloc(ctypes.c_void_p(buffer), buffer_bytes // 16) for buffer in buffers)


def _work(query):
    """Return what the request holds while it is served, and for how many seconds."""
    asked = {name: int(value) for name, value in parse_qsl(query)}
    if "leak" in asked:
        _leaked.append(_allocate(asked["leak"], asked["piece"]))
    if "fragment" in asked:
        _fragment(asked["fragment"], asked["buffer"])
    if "key" in asked:
        _cache[asked["key"]] = _cache.pop(asked["key"], None) or _allocate(asked["entry"], asked["piece"])
        if len(_cache) > asked["entries"]:
            _cache.popitem(last=False)
    return _allocate(asked.get("hold", 0), asked.get("hold_piece", 2**30)), asked.get("ms", 0) / 1000


@WSGIMiddleware
def wsgi(environ, start_response):
    _held, seconds = _work(environ["QUERY_STRING"])
    time.sleep(seconds)
    start_response("200 OK", [("Content-Length", "0")])
    return []


@ASGIMiddleware
async def asgi(scope, receive, send):
    _held, seconds = _work(scope["query_string"].decode())
    await asyncio.sleep(seconds)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})
