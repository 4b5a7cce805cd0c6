"""Stores the snapshots that a daemon took, and plays them through today's analysis.

A recording is xz-compressed MessagePack: for each run of the daemon, its settings and then its samples.
"""

import dataclasses
import lzma
import tempfile
from pathlib import Path
from typing import get_args

import msgspec

from headroom.alerts.state import AlertState
from headroom.analysis.assessment import Analysis
from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.config.load import load_config
from headroom.core.facts import Fact
from headroom.core.snapshot import Snapshot
from headroom.notify.notification import notification_of
from rigs.kubelet.outcomes import Said

SUFFIX = ".msgpack.xz"
_FACTS = {kind.__name__: kind for kind in get_args(Fact)}
# A snapshot's facts are of many types, which the sample names beside it.
_StoredSnapshot = msgspec.defstruct(
    "_StoredSnapshot",
    [
        (field.name, list[msgspec.Raw] if field.name == "facts" else field.type, msgspec.UNSET)
        for field in dataclasses.fields(Snapshot)
    ],
)


def save(path, runs):
    packed = msgspec.msgpack.encode([list(map(msgspec.Raw, frames)) for frames in runs])
    path.write_bytes(lzma.compress(packed))


def read(path):
    """Yield each run's settings and samples. A sample is a snapshot, and whether it is the last."""
    for settings, *samples in msgspec.msgpack.decode(
        lzma.decompress(path.read_bytes()), type=list[list[msgspec.Raw]]
    ):
        yield _config(*msgspec.msgpack.decode(settings)), map(_sample, samples)


def replay(path):
    """What the daemon would send to a receiver. Unlike the daemon, a run knows nothing of the one before."""
    daemon, said = path.name.removesuffix(SUFFIX), []
    for config, samples in read(path):
        analysis, failures, state = Analysis(config), FailureAnalysis(config.failures.readiness), AlertState()
        identity, reported = {"pod": config.identity.pod or ""}, {}
        for snapshot, final in samples:
            assessment = analysis.assess(snapshot)
            _, failed = failures.update(snapshot, assessment.needs, final)
            changes = state.update(snapshot, [*assessment.findings, *failed])
            reports = {e.finding.description: e for e in state.firing() if e.finding.failed_at is not None}
            changes += [e for text, e in reports.items() if text not in reported and e not in changes]
            reported = reports
            said += [_said(daemon, notification_of(episode, identity, None)) for episode in changes]
    return said


def _said(daemon, sent):
    remedies = tuple(sent.annotations["remedy"].splitlines())
    time = sent.end or sent.start
    return Said(daemon, time, sent.end is None, sent.labels, sent.annotations["description"], remedies)


def _config(variables, text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "headroom.yaml").write_text(text)
        return load_config(environment=variables | {"HEADROOM_CONFIG": f"{folder}/headroom.yaml"})


def _sample(frame):
    final, names, stored = msgspec.msgpack.decode(frame, type=tuple[bool, list[str], _StoredSnapshot])
    fields = {
        name: value for name, value in msgspec.structs.asdict(stored).items() if value is not msgspec.UNSET
    }
    facts = zip(names, stored.facts, strict=True)
    fields["facts"] = tuple(msgspec.msgpack.decode(fact, type=_FACTS[name]) for name, fact in facts)
    return Snapshot(**fields), final
