"""Reports request sizes, and what only a process can see of its own memory, to the headroom daemon.

    vllm serve MODEL --middleware headroom.middleware.ASGIMiddleware
    app.add_middleware(ASGIMiddleware)           # FastAPI, Starlette
    app.wsgi_app = WSGIMiddleware(app.wsgi_app)  # Flask
    report_memory()                              # Code that serves no HTTP

Bodies are counted as the application reads them. Each request costs one datagram, which is dropped if it
cannot be sent at once, and a thread sends one more each second. This file needs only the standard library,
so that it can be copied into an image where headroom is not installed.
"""

import contextlib
import io
import json
import logging
import os
import re
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from json.encoder import encode_basestring_ascii as _json_string
from operator import attrgetter
from typing import Any, TypeVar

__all__ = ["ASGIMiddleware", "WSGIMiddleware", "report_memory"]

ADDRESS_VARIABLE = "HEADROOM_REQUESTS_LISTEN"  # The daemon reads the same one.
LIMIT_VARIABLE = "HEADROOM_MAX_REQUEST_BYTES"
DEFAULT_ADDRESS = "127.0.0.1:9514"
PROBE_MARK = "headroom-probe"  # In the User-Agent of every probe, which is not a real request.
MAX_PATH_LENGTH = 256

# A daemon that knows no memory reports skips a line with the probe's mark, and does not call it unreadable.
REPORT_PREFIX = f'{{"headroom_memory":1,"skip":"{PROBE_MARK}",'
REPORT_SECONDS = 1.0
MAX_REPORT_BYTES = 60_000
MAX_REPORT_PATHS = 64
MAX_REPORT_PEAKS = 32
MAX_OVERLAPPING_SIZES = 16
MAX_UNSAMPLED_REQUESTS = 10_000
BUSY_SAMPLE_SECONDS = 0.01
IDLE_SAMPLE_SECONDS = 0.1
SAMPLE_CPU_SHARE = 0.01
REST_SECONDS = 30.0  # In a process that is never idle, the lowest level in this long stands for its rest.
HEAP_SECONDS = 5.0
HEAP_CPU_SHARE = 0.0005
MAX_HEAP_WALK_SECONDS = 0.1  # After a walk this long there are no more, since each holds up allocations.
QUICK_HEAP_WALK_SECONDS = 0.001  # Only a heap that is walked this fast is read with each sample.
QUICK_HEAP_CREDIT_SECONDS = 0.02  # By how much walks may overrun that, since a busy host delays some.

# What a request takes. LIVE is anonymous memory less glibc's free heap. A device is named as `cuda:0`.
ANONYMOUS, LIVE, ADDRESS_SPACE, DEVICE_PREFIX = "anonymous", "live", "address_space", "cuda:"

_STATUS_FIELD = re.compile(rb"^(VmPeak|VmSize|VmHWM|VmRSS|RssAnon|Threads):\s*(\d+)", re.MULTILINE)
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmg])(i?))?b?")
_PROBE_MARK_BYTES = PROBE_MARK.encode()
_TOO_LARGE_STATUS = "413 Content Too Large"

Item = TypeVar("Item")
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
ASGIApp = Callable[[Message, Receive, Send], Awaitable[None]]
WSGIApp = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]


def resolve_address(address: str) -> tuple[socket.AddressFamily, Any]:
    """Read `HOST:PORT` or `unix:PATH`, as nginx's `syslog:server=` does. Raise OSError or ValueError."""
    if address.startswith("unix:"):
        return socket.AF_UNIX, address.removeprefix("unix:")
    host, colon, port = address.rpartition(":")
    if not colon or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ValueError("write it like 127.0.0.1:9514 or unix:/run/headroom/requests.sock")
    found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", int(port), type=socket.SOCK_DGRAM)
    family, _, _, _, resolved = min(found)  # IPv4 first, so that both ends agree on `localhost`.
    return family, resolved


class _Request:
    """One request, and the memory of its process while it is served."""

    __slots__ = ("concurrency", "kept", "others", "path", "peaks", "rest", "size", "status", "watch")

    def __init__(self, path: str, size: int) -> None:
        self.path = path
        self.size = size  # What has been read, where that is known: an unread body costs nothing.
        self.status = 500
        self.watch: _MemoryWatch | None = None
        self.peaks: dict[str, tuple[int, int]] | None = None  # By resource: the level at rest, and the peak.

    concurrency: int
    kept: float
    others: list[int]  # The sizes of the requests that were served beside it at its peak.
    rest: tuple[int, int]


class _HeapReader:
    """Reads glibc's `mallinfo2`, which walks every free chunk under the heap's locks: seldom, if slow."""

    def __init__(self, cpu_clock: Callable[[], float]) -> None:
        self._cpu_clock = cpu_clock
        self._due = 0.0
        self._is_quick = True  # Until walks show otherwise.
        self._credit_seconds = QUICK_HEAP_CREDIT_SECONDS
        self._mallinfo2: Any = None

    def read(self, now: float) -> dict[str, int] | None:
        """None unless a reading is due and possible."""
        if now < self._due:
            return None
        self._due = now + HEAP_SECONDS
        return self._walk(now)

    def free_if_quick(self, now: float) -> int | None:
        heap = self._walk(now) if self._is_quick else None
        return heap["free"] if heap else None

    def _walk(self, now: float) -> dict[str, int] | None:
        due, self._due, self._is_quick = self._due, float("inf"), False
        with contextlib.suppress(ImportError, OSError, AttributeError):  # musl, or glibc before 2.33.
            self._mallinfo2 = self._mallinfo2 or self._find()
            began = self._cpu_clock()
            arena, _, _, _, mapped, _, _, used, free, _ = self._mallinfo2().fields
            took = self._cpu_clock() - began
            if arena and took < MAX_HEAP_WALK_SECONDS:
                credit = self._credit_seconds + QUICK_HEAP_WALK_SECONDS - took
                self._credit_seconds = min(max(0.0, credit), QUICK_HEAP_CREDIT_SECONDS)
                self._is_quick = credit > 0
                self._due = due if self._is_quick else max(due, now + took / HEAP_CPU_SHARE)
            if arena:  # Otherwise another allocator has taken glibc's place.
                return {"used": used + mapped, "free": free}
        return None

    @staticmethod
    def _find() -> Any:
        import ctypes

        class Mallinfo2(ctypes.Structure):
            _fields_ = (("fields", ctypes.c_size_t * 10),)

        function = ctypes.CDLL("libc.so.6").mallinfo2
        function.restype = Mallinfo2
        return function


class _TorchReader:
    """Reads the counters of PyTorch's CUDA allocator, if the application has already started it."""

    def __init__(self) -> None:
        self._uuids: dict[int, str] = {}  # Of the devices in use.

    def read(self, look_for_devices: bool) -> list[dict[str, Any]]:
        if not (look_for_devices or self._uuids):
            return []
        try:
            cuda = sys.modules["torch.cuda"]
            # The native allocator only copies its counters. The others call CUDA for them.
            if not cuda.is_initialized() or cuda.get_allocator_backend() != "native":
                return []
            indices = range(cuda.device_count()) if look_for_devices else list(self._uuids)
            return [device for index in indices if (device := self._read_device(cuda, index))]
        except Exception:  # Not imported, half imported, or of a version that differs.
            return []

    def _read_device(self, cuda: Any, index: int) -> dict[str, Any] | None:
        stats = cuda.memory_stats_as_nested_dict(index)
        allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
        if index not in self._uuids:
            if not (reserved["peak"] or stats["num_ooms"]):
                return None
            self._uuids[index] = str(getattr(cuda.get_device_properties(index), "uuid", ""))
        return {
            "index": index,
            "uuid": self._uuids[index],
            "allocated": allocated["current"],
            "peak_allocated": allocated["peak"],
            "reserved": reserved["current"],
            "inactive_split": stats["inactive_split_bytes"]["all"]["current"],
            "retries": stats["num_alloc_retries"],
            "ooms": stats["num_ooms"],
        }


class _MemoryWatch:
    """Follows one process's memory, and reports it each second.

    A request only reads /proc/self/statm as it begins. A thread does the rest.
    """

    def __init__(self) -> None:
        self._open_statm()
        self._page_bytes = os.sysconf("SC_PAGE_SIZE")
        self._lock = threading.RLock()  # The garbage collector may end an abandoned request anywhere.
        self._serving: set[_Request] = set()
        self._finished: deque[_Request] = deque(maxlen=MAX_UNSAMPLED_REQUESTS)
        self._just_ended: deque[_Request] = deque(maxlen=MAX_UNSAMPLED_REQUESTS)  # Since the last reading.
        self._statm_text = b""
        self._level = self._host_rest = (0, 0)  # Anonymous memory, and address space.
        self._growth_each = 0.0  # The sum of every change, each divided among the requests then in flight.
        self._last_path = ""
        self._freed_after: deque[tuple[str, int]] = deque(maxlen=MAX_UNSAMPLED_REQUESTS)
        self._was_idle = self._is_dozing = False
        self._wake = threading.Event()

        self._heap, self._torch = _HeapReader(time.thread_time), _TorchReader()
        self._heap_free: int | None = None  # At the last sample.
        self._heap_read_at_level = 0
        self._has_seen_body = False
        self._marks: dict[str, int] = {}  # The kernel's and PyTorch's own peaks, which nothing here resets.
        self._rest: dict[str, int] = {}
        self._lowest: dict[str, int] = {}
        self._rest_due = 0.0
        self._highest: dict[str, int] = {}  # This and the next two cover the time since the last report.
        self._paths: dict[str, list[float]] = {}
        self._peaks: list[_Request] = []  # One for each sample at most.

    def start(self) -> None:
        self._note_level(os.pread(self._statm, 128, 0))
        self._host_rest = self._level
        self._sample(_read_status(), [], time.monotonic())
        threading.Thread(target=self._run, name="headroom", daemon=True).start()

    def close(self) -> None:
        if self._owns_statm():
            os.close(self._statm)

    def _open_statm(self) -> None:
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._statm_file = os.fstat(self._statm)

    def _owns_statm(self) -> bool:
        """A program that daemonises closes every descriptor, and its own files then take their numbers."""
        try:
            return os.path.samestat(os.fstat(self._statm), self._statm_file)
        except OSError:
            return False

    def begin(self, request: _Request) -> None:
        text = os.pread(self._statm, 128, 0)
        if text != self._statm_text:
            self._note_level(text)
        self._just_ended.clear()
        serving = self._serving
        if not serving:
            self._host_rest, self._was_idle = self._level, True
        request.watch, request.rest, request.kept = self, self._host_rest, -self._growth_each
        request.concurrency = len(serving) + 1
        serving.add(request)
        if self._is_dozing:
            self._is_dozing = False
            self._wake.set()

    def end(self, request: _Request) -> None:
        request.kept += self._growth_each
        self._just_ended.append(request)
        self._finished.append(request)
        self._serving.discard(request)

    def _note_level(self, text: bytes) -> None:
        """Share the change among the requests that have been in flight since the last reading."""
        size, resident, shared, _ = text.split(b" ", 3)
        anonymous = (int(resident) - int(shared)) * self._page_bytes
        with self._lock:
            change, ended = anonymous - self._level[0], list(self._just_ended)
            self._statm_text, self._level = text, (anonymous, int(size) * self._page_bytes)
            if sharers := len(self._serving) + len(ended):
                self._growth_each += change / sharers
                for request in ended:
                    request.kept += change / sharers
            elif change < 0 and self._last_path:  # A server frees a response once it has been sent.
                self._freed_after.append((self._last_path, change))

    def _run(self) -> None:
        report_due, busy_until = time.monotonic() + REPORT_SECONDS, 0.0
        while True:
            began, now = time.thread_time(), time.monotonic()
            if self._serving or self._finished:
                busy_until = now + REPORT_SECONDS
            with contextlib.suppress(Exception):  # MemoryError above all. The next sample may do better.
                is_report_due = now >= report_due
                report_due = now + REPORT_SECONDS if is_report_due else report_due
                if is_report_due and not self._owns_statm():
                    self._open_statm()
                status, devices = _read_status(), self._torch.read(look_for_devices=is_report_due)
                self._sample(status, devices, now)
                if is_report_due:
                    self._report(status, devices, now)
                    began = time.thread_time()
            if now < busy_until:
                pause = (time.thread_time() - began) / SAMPLE_CPU_SHARE
                time.sleep(min(max(BUSY_SAMPLE_SECONDS, pause), IDLE_SAMPLE_SECONDS))
            else:
                self._wake.clear()
                self._is_dozing = True
                self._wake.wait(IDLE_SAMPLE_SECONDS)

    def _sample(self, status: dict[str, int], devices: list[dict[str, Any]], now: float) -> None:
        serving, finished = list(self._serving), _drain(self._finished)
        self._note_level(os.pread(self._statm, 128, 0))
        self._just_ended.clear()
        levels = {ANONYMOUS: self._level[0], ADDRESS_SPACE: self._level[1]}
        levels |= {f"{DEVICE_PREFIX}{device['index']}": device["allocated"] for device in devices}
        peaks = self._peaks_since_last_sample(levels, status, devices)
        present = serving + finished
        self._add_live(levels, peaks, any(request.size for request in present), now)
        if present:
            largest = max(present, key=attrgetter("size"))
            if serving and largest.peaks and largest not in serving:  # The levels are now those of the next.
                peaks = {name: peak if peak > levels[name] else 0 for name, peak in peaks.items()}
            self._credit(largest, serving, peaks)
        self._follow_rest(levels, not (serving or self._serving), now)
        self._count(finished)
        for path, change in _drain(self._freed_after):
            self._totals_of(path)[2] += change

    def _peaks_since_last_sample(
        self, levels: dict[str, int], status: dict[str, int], devices: list[dict[str, Any]]
    ) -> dict[str, int]:
        """Each resource's level, or its high-water mark if that has moved, which no sample can miss."""
        marks = {"resident": status.get("VmHWM", 0), ADDRESS_SPACE: status.get("VmPeak", 0)}
        marks |= {f"{DEVICE_PREFIX}{device['index']}": device["peak_allocated"] for device in devices}
        peaks = levels | {"resident": status["VmRSS"]}
        for resource, mark in marks.items():
            if mark != self._marks.get(resource, mark):  # It falls if the application resets it.
                peaks[resource] = max(peaks[resource], mark)
        self._marks = marks
        if peaks["resident"] > status["VmRSS"] and "RssAnon" in status:
            mapped = status["VmRSS"] - status["RssAnon"]
            peaks[ANONYMOUS] = max(peaks[ANONYMOUS], peaks["resident"] - mapped)
        for resource, peak in peaks.items():
            self._highest[resource] = max(peak, self._highest.get(resource, 0))
        del peaks["resident"]
        return peaks

    def _add_live(self, levels: dict[str, int], peaks: dict[str, int], has_body: bool, now: float) -> None:
        """A request that reuses freed memory raises nothing else, so only this shows what it costs."""
        self._has_seen_body |= has_body
        before, anonymous = self._heap_free, levels[ANONYMOUS]
        if has_body or (self._has_seen_body and anonymous != self._heap_read_at_level):
            self._heap_free, self._heap_read_at_level = self._heap.free_if_quick(now), anonymous
            # The walk gave up the interpreter, and memory may have been freed meanwhile.
            self._note_level(os.pread(self._statm, 128, 0))
            anonymous = min(anonymous, self._level[0])
        if (free := self._heap_free) is None:
            self._rest.pop(LIVE, None)
            return
        levels[LIVE] = live = max(0, anonymous - free)
        peaks[LIVE] = live
        if peaks[ANONYMOUS] > levels[ANONYMOUS] and before is not None:  # A peak between the two samples.
            peaks[LIVE] = max(live, peaks[ANONYMOUS] - max(free, before))
        self._rest[LIVE] = min(live, self._rest.get(LIVE, live))

    def _credit(self, largest: _Request, serving: list[_Request], peaks: dict[str, int]) -> None:
        """Put these peaks down to the largest request that was in flight."""
        if largest.peaks is None:
            rest = self._rest | {ANONYMOUS: largest.rest[0], ADDRESS_SPACE: largest.rest[1]}
            largest.peaks, largest.others = {name: (level, level) for name, level in rest.items()}, []
        if LIVE not in peaks:  # Its peak may have been missed.
            largest.peaks.pop(LIVE, None)
        has_risen = False
        for resource, (level, peak) in largest.peaks.items():
            if peaks.get(resource, 0) > peak:
                largest.peaks[resource], has_risen = (level, peaks[resource]), True
        if has_risen and largest in serving:
            others = [request.size for request in serving if request.size and request is not largest]
            if sum(others) > sum(largest.others):
                largest.others = sorted(others, reverse=True)

    def _follow_rest(self, levels: dict[str, int], is_idle: bool, now: float) -> None:
        for resource, level in levels.items():
            self._lowest[resource] = min(level, self._lowest.get(resource, level))
        if is_idle or now >= self._rest_due:
            self._rest = levels if is_idle else self._lowest
            if not (is_idle or self._was_idle):
                self._host_rest = self._rest[ANONYMOUS], self._rest[ADDRESS_SPACE]
            self._lowest, self._rest_due, self._was_idle = {}, now + REST_SECONDS, False

    def _totals_of(self, path: str) -> list[float]:
        """Requests, the most in flight, bytes kept and the most bytes taken."""
        has_room = path in self._paths or len(self._paths) < MAX_REPORT_PATHS
        return self._paths.setdefault(path if has_room else "", [0, 0, 0, 0])

    def _count(self, finished: list[_Request]) -> None:
        for request in finished:
            totals = self._paths.get(request.path) or self._totals_of(request.path)
            totals[0] += 1
            totals[2] += request.kept
            if request.concurrency > totals[1]:
                totals[1] = request.concurrency
            if request.peaks:
                rest, peak = request.peaks[ANONYMOUS]
                totals[3] = max(totals[3], peak - rest)
                if request.size and 200 <= request.status < 300:
                    self._peaks.append(request)
        if finished:
            self._last_path = finished[-1].path

    def _report(self, status: dict[str, int], devices: list[dict[str, Any]], now: float) -> None:
        paths, peaks, highest = self._paths, self._peaks, self._highest
        self._paths, self._peaks, self._highest = {}, [], {}
        for device in devices:
            device["recent_peak"] = highest[f"{DEVICE_PREFIX}{device['index']}"]
        report = {
            **_identity(),
            "anonymous": self._level[0],
            "mapped": status["VmRSS"] - status.get("RssAnon", status["VmRSS"]),
            "peak_resident": status.get("VmHWM"),
            "recent_peak_resident": highest["resident"],
            "address_space": self._level[1],
            "address_space_limit": _address_space_limit(),
            "threads": status.get("Threads"),
            "in_flight": len(self._serving),
            "request_limit": _process.request_limit,
            "rest": self._rest,
            "heap": self._heap.read(now),
            "devices": devices,
            "paths": [[path[:MAX_PATH_LENGTH], *map(round, totals)] for path, totals in paths.items()],
            "peaks": [
                [each.path[:MAX_PATH_LENGTH], each.size, each.others[:MAX_OVERLAPPING_SIZES], each.peaks]
                for each in _spread(peaks)
            ],
        }
        text = json.dumps(report, separators=(",", ":"))
        if len(text) > MAX_REPORT_BYTES:  # Paths full of escapes.
            text = json.dumps(report | {"paths": [], "peaks": []})
        family, address = _process.destination
        # A socket of its own each time, since a program that daemonises closes every descriptor.
        with socket.socket(family, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.sendto((REPORT_PREFIX + text[1:]).encode(), address)


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]


def _spread(requests: list[_Request]) -> list[_Request]:
    """As many as a report holds, evenly by size, from the largest down."""
    step = -(-len(requests) // MAX_REPORT_PEAKS) or 1
    chosen = set(sorted(requests, key=lambda request: request.size, reverse=True)[::step])
    return [request for request in requests if request in chosen]


def _read_status() -> dict[str, int]:
    with open("/proc/self/status", "rb", buffering=0) as file:
        fields = _STATUS_FIELD.findall(file.read(16384))
    return {name.decode(): int(value) * (1 if name == b"Threads" else 1024) for name, value in fields}


def _identity() -> dict[str, int]:
    """What lets a daemon in another PID namespace find this process."""
    with open("/proc/self/stat", "rb") as file:
        start_ticks = int(file.read().rpartition(b") ")[2].split()[19])
    namespace = 0
    with contextlib.suppress(OSError):
        namespace = os.stat("/proc/self/ns/pid").st_ino
    return {"pid": os.getpid(), "pid_namespace": namespace, "start_ticks": start_ticks}


def _address_space_limit() -> int | None:
    import resource  # Not at the top, so that the module still imports on Windows.

    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if limit == resource.RLIM_INFINITY else limit


class _ProcessState:
    """What every middleware in a process shares. A forked child gets a watch of its own."""

    def __init__(self) -> None:
        self.destination: tuple[socket.AddressFamily, Any] = (socket.AF_INET, None)
        self.request_limit: int | None = None
        self.watches_children = False  # At once, and not only from their first request.
        self.watch: _MemoryWatch | None = None
        self._starting = threading.Lock()  # Never released: there is one attempt for each process.

    def start_watch(self) -> _MemoryWatch | None:
        if self._starting.acquire(blocking=False):
            try:
                watch = _MemoryWatch()
                watch.start()
                self.watch = watch
            except Exception as error:  # No /proc, or no room for a thread.
                logging.getLogger(__name__).warning("not reporting memory: %s", error)
        return self.watch

    def after_fork(self) -> None:
        inherited, self.watch, self._starting = self.watch, None, threading.Lock()
        if inherited:
            inherited.close()
        if self.watches_children:
            self.start_watch()


_process = _ProcessState()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.after_fork)


def _destination(address: str | None) -> tuple[socket.AddressFamily, Any] | None:
    """Resolved at the start, since a name lookup can block."""
    address = address or os.environ.get(ADDRESS_VARIABLE) or DEFAULT_ADDRESS
    try:
        return resolve_address(str(address))
    except (OSError, ValueError) as error:
        logging.getLogger(__name__).warning("not reporting to %r: %s", address, error)
        return None


def report_memory(address: str | None = None) -> None:
    """Report the memory of this process, and of those that it forks, from now on. It never raises.

    The middleware does this by itself. `address` is as for `ASGIMiddleware`.
    """
    if destination := _destination(address):
        _process.destination, _process.watches_children = destination, True
        _process.start_watch()


def _request_limit(given: int | str | None) -> int | None:
    """A count of bytes, or a size such as `2MB` or `512KiB`."""
    text = str(os.environ.get(LIMIT_VARIABLE, "") if given is None else given).strip()
    if match := _SIZE.fullmatch(re.sub(r"[_,](?=\d{3}(?!\d))", "", text.lower())[:40]):
        number, prefix, binary = match.groups()
        if size := int(float(number) * (1024 if binary else 1000) ** " kmg".index(prefix or " ")):
            return size
    if text:
        logging.getLogger(__name__).warning("not limiting requests: %r is not a size such as 2MB", text)
    return None


def _declared_size(declared: str | bytes) -> int:
    """A Content-Length, as an application would read it."""
    try:
        return int(declared or 0)
    except ValueError:
        return 0


def _refusal(limit: int) -> bytes:
    return b'{"detail":"The request body is larger than the limit of %d bytes."}' % limit


class _Reporter:
    """Sends a datagram for each request. With no connection, it survives forks and the daemon's restarts."""

    def __init__(self, address: str | None, limit: int | None, memory: bool) -> None:
        self._socket: socket.socket | None = None
        self._dropped = 0
        self._watches_memory = False
        if destination := _destination(address):
            family, self._address = destination
            with contextlib.suppress(OSError):
                self._socket = socket.socket(family, socket.SOCK_DGRAM)
                self._socket.setblocking(False)
            if memory and self._socket:
                self._watches_memory = True
                _process.destination, _process.request_limit = destination, limit

    def __del__(self) -> None:
        if self._socket:
            self._socket.close()

    def begin(self, request: _Request) -> None:
        try:
            # Started by a request, so that a server which forks after loading has no thread when it does.
            if self._watches_memory and (watch := _process.watch or _process.start_watch()):
                watch.begin(request)
        except Exception:
            pass

    def report(self, method: str, request: _Request, declared: str | bytes) -> None:
        if self._socket is None:
            return
        size = request.size
        # An application that rejects a request may not have read it. A client may declare anything.
        if len(declared) < 16 and declared.isascii() and declared.isdigit():
            size = max(size, int(declared))
        try:
            if request.watch:
                request.watch.end(request)
            dropped = f',"headroom_dropped":{self._dropped}' if self._dropped else ""
            line = (
                f'{{"method":{_json_string(method)},"path":{_json_string(request.path[:MAX_PATH_LENGTH])},'
                f'"status":{request.status:d},"request_body_bytes":{size}{dropped}}}'
            )
            self._socket.sendto(line.encode(), self._address)
            self._dropped = 0
        except Exception:
            self._dropped += 1


class _LimitedExchange:
    """An ASGI request that gets 413 once its body passes a limit. The application sees a client leave."""

    def __init__(self, limit: int, receive: Receive, send: Send) -> None:
        self._limit, self._receive, self._send = limit, receive, send
        self._received = 0
        self._has_answered = self._is_refused = False

    async def serve(self, app: ASGIApp, scope: Message) -> None:
        for name, value in scope["headers"]:
            if name == b"content-length" and _declared_size(value) > self._limit:
                return await self._refuse()
        try:
            await app(scope, self._receive_within_limit, self._send_unless_refused)
        except Exception:
            if not self._is_refused:
                raise

    async def _receive_within_limit(self) -> Message:
        if self._received <= self._limit:
            message = await self._receive()
            self._received += len(message.get("body", b""))
            if self._received <= self._limit:
                return message
            if not self._has_answered:
                await self._refuse()
        return {"type": "http.disconnect"}

    async def _send_unless_refused(self, message: Message) -> None:
        if not self._is_refused:
            self._has_answered = True
            await self._send(message)

    async def _refuse(self) -> None:
        self._is_refused, body = True, _refusal(self._limit)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._send({"type": "http.response.start", "status": 413, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})


class ASGIMiddleware:
    """Reports each HTTP request's method, path, status and body size, and the process's memory.

    `address` is the daemon's `requests.listen`. It defaults to $HEADROOM_REQUESTS_LISTEN, and then to
    127.0.0.1:9514. A body over `max_request_bytes`, or else $HEADROOM_MAX_REQUEST_BYTES, gets HTTP 413;
    by default there is no limit. Without `memory`, only sizes are reported, and no thread is started.
    """

    def __init__(
        self,
        app: ASGIApp,
        address: str | None = None,
        max_request_bytes: int | str | None = None,
        memory: bool = True,
    ) -> None:
        self.app = app
        self._limit = _request_limit(max_request_bytes)
        self._reporter = _Reporter(address, self._limit, memory)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        declared, is_probe = b"", False
        for name, value in scope["headers"]:
            if name == b"content-length":
                declared = value
            elif name == b"user-agent" and _PROBE_MARK_BYTES in value:
                is_probe = True
        app = self.app if self._limit is None else self._serve_within_limit
        if is_probe:
            return await app(scope, receive, send)
        method, request = scope["method"], _Request(scope["path"], 0)  # Routing may change them.

        async def counting_receive() -> Message:
            message = await receive()
            request.size += len(message.get("body", b""))
            return message

        def watching_send(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                request.status = message["status"]
            return send(message)

        self._reporter.begin(request)
        try:
            return await app(scope, counting_receive, watching_send)
        finally:
            self._reporter.report(method, request, declared)

    def _serve_within_limit(self, scope: Message, receive: Receive, send: Send) -> Awaitable[None]:
        return _LimitedExchange(self._limit or 0, receive, send).serve(self.app, scope)


class _CountingInput:
    """`wsgi.input` for a body of undeclared size."""

    def __init__(self, stream: Any, request: _Request) -> None:
        self._stream = stream
        self._request = request

    def __getattr__(self, name: str) -> Any:
        if name.startswith("read") and name != "readable":  # Frameworks then fall back on `read`.
            raise AttributeError(name)
        return getattr(self._stream, name)

    def read(self, *size: int, **named: int) -> bytes:
        return self._count(self._stream.read(*size, **named))

    def readline(self, *size: int, **named: int) -> bytes:
        return self._count(self._stream.readline(*size, **named))

    def readlines(self, *hint: int, **named: int) -> list[bytes]:
        return [self._count(line) for line in self._stream.readlines(*hint, **named)]

    def __iter__(self) -> Iterator[bytes]:
        return map(self._count, self._stream)

    def _count(self, data: bytes) -> bytes:
        self._request.size += len(data)
        return data


class _ReportingResponse:
    """A response that may read the body, or choose its status, while the server iterates over it."""

    def __init__(self, response: Iterable[bytes], report: Callable[[], None]) -> None:
        self._response = response
        self._report: Callable[[], None] | None = report

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._response)

    def close(self) -> None:
        try:
            if hasattr(self._response, "close"):
                self._response.close()
        finally:
            self._report_once()

    def _report_once(self) -> None:
        report, self._report = self._report, None
        if report:
            report()

    __del__ = _report_once  # A response that nobody closes must not stay in flight for ever.


class WSGIMiddleware:
    """Does for a WSGI application what `ASGIMiddleware` does, and takes the same arguments."""

    def __init__(
        self,
        app: WSGIApp,
        address: str | None = None,
        max_request_bytes: int | str | None = None,
        memory: bool = True,
    ) -> None:
        self.app = app
        self._limit = _request_limit(max_request_bytes)
        self._reporter = _Reporter(address, self._limit, memory)

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        app = self.app if self._limit is None else self._serve_within_limit
        if PROBE_MARK in environ.get("HTTP_USER_AGENT", ""):
            return app(environ, start_response)
        method = environ["REQUEST_METHOD"]
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        declared = environ.get("CONTENT_LENGTH") or ""
        request = _Request(path, int(declared) if len(declared) < 16 and declared.isdecimal() else 0)
        is_chunked = not declared and "HTTP_TRANSFER_ENCODING" in environ
        if is_chunked:
            environ["wsgi.input"] = _CountingInput(environ["wsgi.input"], request)
        has_status = False

        def watching_start(status_line: str, *rest: Any, **named: Any) -> Any:
            nonlocal has_status
            has_status, request.status = True, int(status_line[:3]) if status_line[:3].isdecimal() else 500
            return start_response(status_line, *rest, **named)

        self._reporter.begin(request)
        try:
            response = app(environ, watching_start)
        except BaseException:
            request.status = 500
            self._reporter.report(method, request, declared)
            raise
        # Unwrapped where nothing is left to learn, since servers look at a response's type and length.
        if has_status and (not is_chunked or isinstance(response, list)):
            self._reporter.report(method, request, declared)
            return response
        return _ReportingResponse(response, lambda: self._reporter.report(method, request, declared))

    def _serve_within_limit(
        self, environ: dict[str, Any], start_response: Callable[..., Any]
    ) -> Iterable[bytes]:
        limit, declared = self._limit or 0, environ.get("CONTENT_LENGTH") or ""
        size = _declared_size(declared)
        # A chunked body is read ahead, since WSGI has no way to stop an application that is reading one.
        if "HTTP_TRANSFER_ENCODING" in environ and environ.get("wsgi.input_terminated"):
            body = io.BytesIO()
            while body.tell() <= limit and (chunk := environ["wsgi.input"].read(65536)):
                body.write(chunk)
            size = max(size, body.tell())
            body.seek(0)
            environ["wsgi.input"] = body
        if size <= limit:
            return self.app(environ, start_response)
        refusal = _refusal(limit)
        start_response(
            _TOO_LARGE_STATUS, [("Content-Type", "application/json"), ("Content-Length", str(len(refusal)))]
        )
        return [refusal]
