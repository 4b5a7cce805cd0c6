"""A process that reports its memory, and runs each line of Python that it is given."""

import subprocess
import sys
from ast import literal_eval

import headroom

_SCRIPT = """
import sys
for line in sys.stdin:
    exec(eval(line))
    print(repr(globals().pop("result", None)), flush=True)
"""
_SERVE = """
from headroom.middleware import WSGIMiddleware, report_memory

def serve(path, work, size=0):
    def app(environ, start_response):
        work()
        start_response("200 OK", [])
        return []
    environ = {"REQUEST_METHOD": "POST", "PATH_INFO": path, "CONTENT_LENGTH": str(size)}
    WSGIMiddleware(app)(environ, lambda status, headers: None)
"""


class ReportingWorker:
    """`serve(path, work, size)` is defined there, and passes one request through the middleware."""

    def __init__(self, address, python=sys.executable, prefix=()):
        self.process = subprocess.Popen(
            [*prefix, python, "-c", _SCRIPT], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.run(f"import os; os.environ['HEADROOM_REQUESTS_LISTEN'] = {address!r}")
        self.run(f"sys.path.append({headroom.__path__[0] + '/..'!r})")
        self.run(_SERVE)

    def run(self, code):
        """Returns what the code leaves in `result`."""
        print(repr(code), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, "the worker has died"
        return literal_eval(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
