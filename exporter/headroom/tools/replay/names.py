"""What a column's or a metric's name says it holds, and which of them belong together."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, get_args

from headroom.core.pools import Kind
from headroom.tools.replay import influx
from headroom.tools.replay.amounts import parse_unit

Role = Literal["used", "available", "capacity"]

_ROLE_WORDS: dict[Role, frozenset[str]] = {
    "used": frozenset({"used", "usage", "use", "rss"}),
    "available": frozenset({"available", "avail", "free", "remaining"}),
    "capacity": frozenset({"capacity", "limit", "limits", "total", "size", "quota"}),
}
_UNIT_WORDS = frozenset({"bytes", "kb", "mb", "gb", "tb", "kib", "mib", "gib", "tib", "%", "percent", "pct"})
_VOLUME_WORDS = frozenset({"volume", "disk", "filesystem", "fs", "mount", "mountpoint", "storage"})
_GPU_WORDS = frozenset({"gpu", "gpuid", "gpuidx", "gpuindex", "dcgm", "nvidia", "vram", "cuda"})
_NOT_SUBJECT = _UNIT_WORDS.union(*_ROLE_WORDS.values())
_WORD = re.compile(r"[KMGT]i?B\b|%|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_KINDS: tuple[Kind, ...] = get_args(Kind)
_NVIDIA_SMI_COLUMN = re.compile(r"memory\.(?:used|free) \[MiB\]")
_LABEL = re.compile(r'(?<![\w.])([\w.]+)="((?:[^"\\]|\\.)*)"')


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words, without its labels: `MemTotal_bytes{job="x"}` has three."""
    return tuple(word.lower() for word in _WORD.findall(name.partition("{")[0]))


def role_of(name: str) -> Role | None:
    """Whether a name speaks of usage, of what is available or of capacity; None if it is unclear."""
    words = set(words_of(name))
    roles = [role for role, spellings in _ROLE_WORDS.items() if words & spellings]
    if len(roles) == 2 and roles[1] == "capacity" and " - " not in name and not words & {"limit", "limits"}:
        return roles[0]  # "Total used"
    return roles[0] if len(roles) == 1 else None


def role_of_query(query: str) -> Role | None:
    """The role that a query's metric has. None if it has arithmetic, which may turn free into used."""
    bare = re.sub(r"\{.*?\}", "", query)
    return None if re.search(r"[-/*]", bare) else role_of(bare)


def kind_of(stream: "Stream") -> Kind:
    """The kind of pool that a stream's name and labels suggest: a volume, a GPU, or else host memory."""
    for kind in _KINDS:
        if stream.labels.get("kind") == kind:
            return kind
    words = {*words_of(stream.name), *words_of(" ".join(stream.labels))}
    words.update(words_of(stream.labels.get(influx.MEASUREMENT, "")))
    if words & _VOLUME_WORDS:
        return "volume"
    return "gpu" if words & _GPU_WORDS or _NVIDIA_SMI_COLUMN.match(stream.name) else "host"


def unit_of(name: str, default: int | None) -> int | None:
    """The unit of `used (GiB)` or `free_mb`."""
    last = words_of(name)[-1:]
    return parse_unit(last[0]) if last and last[0] in _UNIT_WORDS else default


@dataclass(eq=False, slots=True)
class Stream:
    """One column, or one Prometheus series."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    role: Role | None = None
    unit: int | None = None  # Of its stored values: 1 if bytes are stated, PERCENT, or None if nothing is.
    count: int = 0

    @classmethod
    def named(cls, name: str, labels: Mapping[str, str]) -> "Stream":
        """A stream from a name that may hold labels, as Grafana's column titles do: `metric{pod="a"}`."""
        metric, brace, rest = name.partition("{")
        inline = dict(_LABEL.findall(rest)) if brace else {}
        if inline:
            name = inline.pop("__name__", metric)
        return cls(name, {**inline, **labels}, role_of(name))

    def __str__(self) -> str:
        labels = ", ".join(f'{key}="{value}"' for key, value in self.labels.items())
        return f"{self.name}{{{labels}}}" if labels else self.name or "value"

    def subject(self) -> list[str]:
        """The words that say what is measured: `pod-a used` and `pod-a limit` share them."""
        return [word for word in words_of(self.name) if word not in _NOT_SUBJECT]


def partners_of(stream: Stream, candidates: Sequence[Stream]) -> list[Stream]:
    """The candidates that best match `stream`: no label disagrees, and the most labels and words agree."""
    subject = set(stream.subject())
    scores = {
        other: (len(shared), -len(subject.symmetric_difference(other.subject())))
        for other in candidates
        for shared in [stream.labels.keys() & other.labels.keys()]
        if all(stream.labels[key] == other.labels[key] for key in shared)
    }
    best = max(scores.values(), default=None)
    return [other for other, score in scores.items() if score == best]
