"""What `explain` answers: the cause that a log shows, in words and as typed fields."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Literal

from headroom.analysis.remedies.logged_errors import remedies
from headroom.core.evidence import Certainty, Evidence
from headroom.core.pools import Cause
from headroom.errorlogs.diagnosis import CauseEvidence
from headroom.errorlogs.explain import Explanation

_HEADLINES: dict[Cause, str] = {
    "gpu_oom": "GPU memory ran out",
    "neuron_oom": "Neuron device memory ran out",
    "host_oom": "host memory ran out",
    "kv_cache": "the KV cache is too small",
    "enospc": "a volume is full",
    "shm": "shared memory (/dev/shm) ran out",
    "payload_too_large": "a request was over the size limit",
    "evicted": "the kubelet evicted the pod",
    "descriptors": "file descriptors ran out",
    "tasks": "no more threads or processes could be started",
}


@dataclass(frozen=True, slots=True)
class LogLine:
    """The line that shows a cause."""

    line_number: int
    line: str  # It may hold secrets.
    quote: str  # The error's own words and figures alone. Safe to store and to send.
    signature: str
    program: str | None
    recovered: bool
    count: int  # Of lines that show the same cause.


@dataclass(frozen=True, slots=True)
class LoggedCause:
    cause: Cause | Literal["none"]
    fields: Mapping[str, int]  # The figures that the line states, such as `requested_bytes`.
    certainty: Certainty | None
    fragmentation: bool | None
    evidence: LogLine | None


@dataclass(frozen=True, slots=True)
class ExplainResult(LoggedCause):
    """The root cause in one log, and all else that it shows. The fields are those of `explain --json`."""

    file: str
    summary: str
    remedies: list[str]
    other_failures: list[LoggedCause]
    hints: list[LoggedCause]
    lines: int
    sampled: bool

    def as_json(self) -> dict[str, object]:
        return {"file": self.file, **asdict(self)}


_NO_CAUSE = LoggedCause("none", {}, None, None, None)


def _logged_cause(finding: CauseEvidence) -> LoggedCause:
    seen = finding.evidence
    line = LogLine(
        seen.line_number,
        seen.line,
        seen.quote,
        seen.signature,
        seen.program or None,
        seen.recovered,
        finding.count,
    )
    return LoggedCause(seen.cause, dict(seen.fields), seen.certainty, seen.fragmentation, line)


def result_of(explanation: Explanation) -> ExplainResult:
    root, *others = map(_logged_cause, explanation.failures) if explanation.failures else [_NO_CAUSE]
    return ExplainResult(
        cause=root.cause,
        fields=dict(root.fields),
        certainty=root.certainty,
        fragmentation=root.fragmentation,
        evidence=root.evidence,
        file=explanation.file,
        summary=summary_of(explanation),
        remedies=remedies_of(explanation),
        other_failures=others,
        hints=list(map(_logged_cause, explanation.hints)),
        lines=explanation.lines,
        sampled=explanation.sampled,
    )


def summary_of(explanation: Explanation) -> str:
    if explanation.failures:
        return headline_of(explanation.failures[0].evidence)
    if not explanation.hints:
        return "no sign that anything ran out" if explanation.lines else "the log is empty"
    if explanation.hints[0].evidence.cause == "evicted":
        return "the node ran short, but the log shows no eviction"
    if explanation.hints[0].evidence.recovered:
        return "memory ran short, but the program carried on"
    return "a process died, but the log holds no proof of why"


def headline_of(evidence: Evidence) -> str:
    return _HEADLINES[evidence.cause] + ("" if evidence.certainty == "certain" else " (likely)")


def remedies_of(explanation: Explanation) -> list[str]:
    findings = explanation.failures or [hint for hint in explanation.hints if not hint.evidence.recovered]
    return list(remedies(findings[0].evidence)) if findings else []
