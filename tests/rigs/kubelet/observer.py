"""Takes the alerts and the recordings that the guest's daemons send."""

import contextlib
import json
import threading
from collections import defaultdict
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rigs.kubelet.outcomes import REPORT, Said


class Observer:
    def __init__(self, port):
        self.said = []
        self.recordings = defaultdict(list)  # By daemon: for each of its runs, its frames.
        self._port = port

    @contextlib.contextmanager
    def listening(self):
        observer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                daemon, _, alertmanager_path = self.path[1:].partition("/")
                if alertmanager_path:
                    observer._hear_revised_reports(daemon, body)
                else:
                    observer._hear(daemon, *body["alerts"])
                self.send_response(200)
                self.end_headers()

            def do_PUT(self):
                observer.recordings[self.path[1:]].append(frames := [])
                while size := int.from_bytes(self.rfile.read(4), "big"):
                    if len(frame := self.rfile.read(size)) == size:
                        frames.append(frame)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", self._port), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield self
            finally:
                server.shutdown()

    def _hear_revised_reports(self, daemon, alerts):
        """A webhook is told of an alert once. Alertmanager also gets what is learnt later."""
        for alert in alerts:
            known = [said.description for said in self.said if said.labels == alert["labels"]]
            if alert["labels"]["alertname"] == REPORT and alert["annotations"]["description"] not in known:
                self._hear(daemon, alert | {"status": "firing"})

    def _hear(self, daemon, alert):
        is_firing = alert["status"] == "firing"
        said = Said(
            daemon,
            seconds(alert["startsAt" if is_firing else "endsAt"]),
            is_firing,
            alert["labels"],
            alert["annotations"]["description"],
            tuple(alert["annotations"]["remedy"].splitlines()),
        )
        self.said.append(said)
        print(said, flush=True)


def seconds(timestamp):
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()
