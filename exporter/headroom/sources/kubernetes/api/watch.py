"""Lists one node's pods and then watches them, on a thread of its own."""

import random
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus
from http.client import HTTPResponse
from urllib.parse import urlencode

import msgspec

from headroom.core.kubernetes_api import TIMEOUT_SECONDS, ApiBackoff, ApiClient, ApiError
from headroom.core.units import KIB, MIB, MINUTE, format_size
from headroom.sources.kubernetes.api.pods import PodRecord, read_pod

MAX_PODS = 1024  # A kubelet runs 110 by default.
MAX_LIST_BYTES = 12 * MIB
MAX_POD_BYTES = 3 * MIB  # etcd stores up to 1.5 MiB, in a denser form.
WATCH_SECONDS = 5 * MINUTE  # And up to as much again, at random.
SHORTEST_WATCH_SECONDS = 1.0  # One that ends sooner has failed.
# Evicted pods can pile up by the thousand, and a list from the server's cache comes in one page.
_NOT_ENDED = "status.phase!=Failed,status.phase!=Succeeded"

Change = tuple[PodRecord | None, PodRecord]  # A pod before, if it was known, and after.


class _Version(msgspec.Struct, rename="camel"):
    resource_version: str = ""


class _PodList(msgspec.Struct):
    metadata: _Version
    items: list[msgspec.Raw]


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _RetryDetails(msgspec.Struct, rename="camel"):
    retry_after_seconds: float | None = None


class _Envelope(msgspec.Struct):
    """What a Pod, a bookmark and an error's Status have that steers the watch."""

    metadata: _Version = msgspec.field(default_factory=_Version)
    code: int = HTTPStatus.INTERNAL_SERVER_ERROR
    details: _RetryDetails = msgspec.field(default_factory=_RetryDetails)


class PodWatch:
    """Its public fields may be read from any thread."""

    def __init__(self, client: ApiClient, node: str, sidecar: str | None = None) -> None:
        self.pods: Mapping[str, PodRecord] = {}  # Those that have not ended, by UID. Replaced, never changed.
        self.changes: deque[Change] = deque(maxlen=MAX_PODS)  # Kills and ends, for the reader to take.
        self.is_current = False
        self.failure: tuple[ApiError, float] | None = None  # The latest, and when they began.
        self.has_skipped = False  # Whether any pod was too large, one too many or not understood.
        self._client, self._sidecar = client, sidecar
        self._selector = f"spec.nodeName={node}"
        self._version: str | None = "0"  # Any that the server's cache has. None asks for the newest.
        self._has_listed = self._is_listed = False
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="headroom-pods", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._client.interrupt()

    def _run(self) -> None:
        backoff = ApiBackoff()
        while not self._stopping.is_set():
            try:
                if not self._is_listed:
                    self._list()
                self._watch()
                continue
            except ApiError as cause:
                error = cause
            except (msgspec.DecodeError, ValueError, RecursionError):
                error, self._is_listed = ApiError("the API server's answer is not understood"), False
            # The version has expired or, as after a restore, the server has not reached it.
            if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                self._version, self._is_listed = self._version if self._is_listed else None, False
            self.is_current = False
            self.failure = error.with_traceback(None), self.failure[1] if self.failure else time.monotonic()
            self._stopping.wait(backoff.seconds_after(error))

    def _list(self) -> None:
        """Never older than what was seen, and from the server's cache, which spares etcd a scan."""
        version = {"resourceVersion": self._version, "resourceVersionMatch": "NotOlderThan"}
        query = {"fieldSelector": f"{self._selector},{_NOT_ENDED}"} | (version if self._version else {})
        pods, listed_at = self._get(f"/api/v1/pods?{urlencode(query)}")
        for missing in [self.pods[uid] for uid in self.pods.keys() - {pod.uid for pod in pods}]:
            self._apply(self._look_up(missing, listed_at), is_gone=True)
        for pod in pods:
            self._apply(pod)
        self._version, self._has_listed, self._is_listed = listed_at, True, True

    def _look_up(self, pod: PodRecord, version: str) -> PodRecord:
        """How a pod ended while it was not watched, if it is still there to say."""
        query = {
            "fieldSelector": f"{self._selector},metadata.name={pod.name.pod}",
            "resourceVersion": version,
        }
        found, _ = self._get(f"/api/v1/namespaces/{pod.name.namespace}/pods?{urlencode(query)}")
        return next((each for each in found if each.uid == pod.uid), pod)

    def _get(self, path: str) -> tuple[list[PodRecord], str]:
        body = bytearray()
        with self._client.request("GET", path) as response:
            while chunk := response.read(64 * KIB):
                body += chunk
                if len(body) > MAX_LIST_BYTES:
                    raise ApiError(f"this node's pods take more than {format_size(MAX_LIST_BYTES)}")
        answer = msgspec.json.decode(body, type=_PodList)
        self.has_skipped |= len(answer.items) > MAX_PODS
        return list(filter(None, map(self._read, answer.items[:MAX_PODS]))), answer.metadata.resource_version

    def _watch(self) -> None:
        started, seconds = time.monotonic(), int(WATCH_SECONDS * random.uniform(1, 2))
        query = {
            "fieldSelector": self._selector,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": seconds,
        }
        path = f"/api/v1/pods?{urlencode(query)}"
        with self._client.request("GET", path, timeout=seconds + TIMEOUT_SECONDS) as response:
            earlier, self.is_current, self.failure = self.failure, True, None
            try:
                for line in self._lines(response):
                    self._take(msgspec.json.decode(line, type=_WatchEvent))
                if time.monotonic() - started < SHORTEST_WATCH_SECONDS:
                    raise ApiError("the API server ended the watch at once")
            finally:
                if time.monotonic() - started < SHORTEST_WATCH_SECONDS:
                    self.failure = earlier

    def _lines(self, response: HTTPResponse) -> Iterator[bytes]:
        """Each whole event. One that is cut off comes again, since the version has not passed it."""
        is_too_long = False
        while not self._stopping.is_set() and (line := response.readline(MAX_POD_BYTES)):
            if not line.endswith(b"\n"):
                is_too_long = True
            elif is_too_long:
                is_too_long, self.has_skipped = False, True
            else:
                yield line

    def _take(self, event: _WatchEvent) -> None:
        envelope = msgspec.json.decode(event.object, type=_Envelope)
        if event.type == "ERROR":
            raise ApiError.of_status(envelope.code, envelope.details.retry_after_seconds)
        if event.type != "BOOKMARK" and (pod := self._read(event.object)):
            self._apply(pod, is_gone=event.type == "DELETED")
        self._version = envelope.metadata.resource_version or self._version

    def _read(self, data: msgspec.Raw) -> PodRecord | None:
        with suppress(ValueError):
            return read_pod(data, self._sidecar)
        self.has_skipped = True
        return None

    def _apply(self, pod: PodRecord, is_gone: bool = False) -> None:
        known = self.pods.get(pod.uid)
        if is_gone or pod.has_ended:
            if known:
                self.changes.append((known, replace(pod, has_ended=True)))
                self.pods = {uid: each for uid, each in self.pods.items() if uid != pod.uid}
        elif not known and len(self.pods) >= MAX_PODS:
            self.has_skipped = True
        elif pod != known:
            # The first list holds the kills of the past.
            if pod.oom_killed_at and (known or self._has_listed):
                self.changes.append((known, pod))
            self.pods = {**self.pods, pod.uid: pod}
