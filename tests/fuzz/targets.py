"""One function for each parser: bytes in, something true out if they were accepted.

A target also does with the result what the product does next, since a value that should have been refused
often fails only there. Its seeds come from the function of the same name in `seeds`.
"""

import io
import os
import re
import socket
import tempfile
import zlib
from contextlib import closing, suppress
from email.message import Message
from functools import cache, partial
from pathlib import Path

from fuzz.seeds import PART
from fuzz.seeds import safetensors as safetensors_seeds
from headroom.analysis.failures.previous_run import explain_end
from headroom.analysis.failures.text import termination_message
from headroom.analysis.pools import PoolAnalysis
from headroom.analysis.remedies.logged_errors import remedies
from headroom.config.load import load_config
from headroom.config.node import parse_threshold
from headroom.config.schema import Address
from headroom.config.thresholds import Thresholds
from headroom.core.errors import InputError
from headroom.core.fetch import retry_after_seconds
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.text import decode_chunks, decode_text, printable, url_origin
from headroom.core.units import GIB, parse_duration, parse_size
from headroom.errorlogs.scan import Scanner
from headroom.servers.registry import SERVER_SIGNATURES, SERVERS, read_launch, recognise
from headroom.servers.settings import Settings
from headroom.sources.amd.fdinfo import parse_fdinfo
from headroom.sources.base import SourceError
from headroom.sources.counts.limits import OPEN_FILES, parse_rlimit
from headroom.sources.kubernetes.api.pods import read_pod
from headroom.sources.kubernetes.kubelet_config import read_statements
from headroom.sources.listeners import parse_listeners
from headroom.sources.logs.skim import skim
from headroom.sources.memory.cgroup_files import Cgroup, parse_membership
from headroom.sources.models.open_models import mapped_weights
from headroom.sources.neuron.report import parse_report
from headroom.sources.procfs import parse_stat
from headroom.sources.requests.inputs import _lines
from headroom.sources.volumes.mounts import parse_mountinfo
from headroom.storage import failures
from headroom.storage.slots import SlotFile
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.outcome import replay_series
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.series import join_series
from headroom.traffic.endpoints import MAX_LENGTH, endpoint_of
from headroom.traffic.intake import IntakeInput, RequestIntake
from headroom.traffic.memory_reports import MemoryReports, parse_memory_report
from headroom.traffic.template import compile_format
from headroom.traffic.totals import TrafficTotals
from headroom.web.server import Response, WebServer
from headroom.weights.archives import list_archive
from headroom.weights.assembly import assemble
from headroom.weights.errors import MalformedError
from headroom.weights.files import File, parse
from rigs.model_files import torch_zip
from rigs.usage import EPOCH

TARGETS = {}


def target(*refusals):
    """Register a target, with the errors by which its parser refuses an input."""

    def register(function):
        def attempt(data):
            try:
                return function(data)
            except refusals:
                return None

        TARGETS[function.__name__] = attempt
        return function

    return register


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="headroom-fuzz-")


def _saved(data, name="input"):
    path = Path(_scratch().name, name)
    path.write_bytes(data)
    return path


def _parts(data, count):
    return (data.split(PART) + [b""] * count)[:count]


def _model(files):
    def read(name, data):
        return parse(name, io.BytesIO(data), len(data))

    return assemble(
        "model", [File(name, len(data), partial(read, name, data)) for name, data in files.items()]
    )


@target(InputError)
def safetensors(data):
    return _model({"model.safetensors": data})


@target(InputError)
def gguf(data):
    return _model({"model.gguf": data})


@target(InputError, MalformedError)
def pytorch(data):
    return _model({"model.bin": data}), parse("model.bin", io.BytesIO(data), len(data), streamed=True)


@target(InputError)
def pytorch_pickle(data):
    """Zipped here, since a mutation inside a zip fails its checksum."""
    return _model({"model.bin": torch_zip({"a": ("F32", (8,))}, pickled=data)})


@target(InputError, MalformedError)
def archive(data):
    return assemble("model", list_archive(io.BytesIO(data)))


@target(InputError)
def model_config(data):
    return _model({"config.json": data, "model.safetensors": safetensors_seeds()[0]})


@target(InputError)
def shard_index(data):
    return _model({"model.safetensors.index.json": data, "model.safetensors": safetensors_seeds()[0]})


@target(InputError)
def settings(data):
    return load_config(_saved(data), environment={})


@target(ValueError)
def size(data):
    return parse_size(os.fsdecode(data))


@target(ValueError)
def duration(data):
    return parse_duration(os.fsdecode(data))


@target(InputError, ValueError)
def kubelet_config(data):
    with tempfile.TemporaryDirectory() as root:
        Path(root, "k.conf").write_bytes(data)
        statements = read_statements(["--config=/k.conf", "--config-dir=/"], root, root)
    return [parse_threshold(text).of(GIB) for each in statements.values() for text in each.values()]


@target(ValueError)
def mountinfo(data):
    return parse_mountinfo(data)


@target(ValueError)
def process_limits(data):
    return parse_rlimit(data, OPEN_FILES)


@target(ValueError)
def process_stat(data):
    return parse_stat(data)


@target()
def process_maps(data):
    return list(mapped_weights(data))


@target(ValueError)
def listeners(data):
    return list(parse_listeners(data.decode(errors="replace").splitlines(), 8000))


@target(ValueError, OverflowError)  # The sampler reports either as the source being down.
def cgroup(data):
    membership, limit, stat, events, pressure = _parts(data, 5)
    version, path = parse_membership(membership) or (2, "/")
    _saved(limit, "memory.max" if version == 2 else "memory.limit_in_bytes")
    _saved(events, "memory.events" if version == 2 else "memory.oom_control")
    _saved(stat, "memory.stat")
    group = Cgroup(path, str(_saved(pressure, "memory.pressure").parent), version)
    return group.limit(), group.usage(), group.oom_kills(), group.pressure()


@target()
def amd_fdinfo(data):
    return parse_fdinfo(data)


@target(SourceError)
def neuron_report(data):
    return parse_report(data)


def _tallied(data, parser=None):
    funnel = RequestIntake(TrafficTotals(max_endpoints=4, window=60), parser)
    funnel.pour(IntakeInput("log"), _lines(data))
    return funnel.summary()


@target()
def access_log(data):
    """A datagram, or what was appended to a file."""
    return _tallied(data)


@target()
def memory_report(data):
    if report := parse_memory_report(data):
        reports = MemoryReports()
        reports.add(report, endpoint_of, 0.0)
        process = reports.processes[report.key]
        return process.endpoints(0.0), [process.device(device, None, 0.0) for device in report.devices]
    return None


@target()
def log_format(data):
    template, lines = _parts(data, 2)
    try:
        parser = compile_format(template.decode(errors="replace"))
    except ValueError:
        return None
    return _tallied(lines, parser)


@target()
def error_log(data):
    scanner = Scanner(SERVER_SIGNATURES, patient=True)
    return [remedies(evidence) for evidence in scanner.feed(data) + scanner.flush()]


@target()
def skimmed_log(data):
    kept = skim(data)
    assert all(line in data.replace(b"\0", b" ") for line in kept.split(b"\n"))
    return error_log(kept)


@target()
def request_path(data):
    endpoint = endpoint_of(data.decode(errors="replace"))
    assert len(endpoint) <= MAX_LENGTH
    assert endpoint.isprintable()
    return endpoint


@target()
def text(data):
    decoded = decode_text(data)
    assert "".join(decode_chunks(data[at : at + 3] for at in range(0, len(data), 3))) == decoded
    assert printable(decoded).isprintable()
    return decoded


@target()
def url(data):
    origin = url_origin(os.fsdecode(data))
    assert not set(origin) & set("@?#")
    return origin != "the URL"


@target()
def retry_after(data):
    headers = Message()
    headers["Retry-After"], headers["Date"] = (part.decode("latin-1") for part in _parts(data, 2))
    seconds = retry_after_seconds(headers)
    assert seconds is None or seconds >= 0
    return seconds


def _replayed(data):
    with closing(Recording()) as recording:
        FileInput(str(_saved(data)), ReadOptions()).read(recording, lambda share: None)
        return [
            replay_series(series, Thresholds(), lambda share: None)
            for series in join_series(recording, ReadOptions())
        ]


@target(InputError)
def history_table(data):
    return _replayed(data)


@target(InputError)
def history_matrix(data):
    return _replayed(data)


@target()
def saved_history(data):
    """Given its checksum here, which a mutation would otherwise fail."""
    analysis = PoolAnalysis(Thresholds())
    try:
        analysis.restore(zlib.crc32(data).to_bytes(4, "big") + data)
    except ValueError:
        return None
    return analysis.update(Snapshot(EPOCH + 21, {HOST_MEMORY: Pool(HOST_MEMORY, 8 * GIB, 7 * GIB, GIB)}))


@target()
def saved_failures(data):
    """Put in slots here, since a mutation inside one fails its checksum."""
    store = failures.FailureStore(Path(_scratch().name))
    for name, part in zip(("failures", "last-minute"), _parts(data, 2), strict=True):
        with closing(SlotFile(_saved(b"", f"{name}.bin"))) as slots:
            slots.write(part, sync=False)
    with closing(store):
        store._open()  # Not `load`, whose thread would swallow the exception.
    previous = store._previous
    ended = previous.last_minute and explain_end(previous.last_minute, True, Snapshot(3.0, {}))
    return [termination_message(failure) for failure in (*previous.failures, ended) if failure]


@target()
def command_line(data):
    words, variables, file = map(os.fsdecode, _parts(data, 3))
    argv, environment = words.split(" "), dict(each.partition("=")[::2] for each in variables.split(" "))
    if not (role := recognise(argv, None)):
        return None
    if limit := SERVERS[role.server].request_limit:
        limit.read(argv, environment, lambda path: file)
    return read_launch(role.server, Settings(argv, environment, lambda path: file))


@cache
def _server():
    server = WebServer(Address("127.0.0.1", 0), lambda request: Response(b"ok"))
    server.start()
    return server


@target()
def request_head(data):
    with socket.create_connection(_server().address, timeout=30) as client, suppress(ConnectionError):
        client.sendall(data)
        with suppress(OSError):  # The server has already answered and closed.
            client.shutdown(socket.SHUT_WR)
        answer = client.recv(1000)
        # The server hangs up without a word only on a head that is unfinished or begins with a blank line.
        assert answer or not re.match(rb"[!-~][^\n]*\n(.+\n)*?\r?\n", data)
        return answer.startswith(b"HTTP/1.1 200")
    return False


@target(ValueError)
def api_pod(data):
    return read_pod(data, "server")
