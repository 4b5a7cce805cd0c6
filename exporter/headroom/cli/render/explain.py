"""Formats the result of `headroom explain` as text or JSON."""

import shutil
import textwrap
from collections.abc import Iterator

from headroom.analysis.remedies.logged_errors import remedies
from headroom.core.evidence import Evidence
from headroom.core.pools import Cause
from headroom.core.text import printable
from headroom.core.units import format_size
from headroom.errorlogs.diagnosis import CauseEvidence
from headroom.errorlogs.explain import Explanation

MAX_WIDTH = 110
LABEL_WIDTH = 12

_HEADLINES: dict[Cause, str] = {
    "gpu_oom": "GPU memory ran out",
    "neuron_oom": "Neuron device memory ran out",
    "host_oom": "host memory ran out",
    "kv_cache": "the KV cache is too small",
    "enospc": "a volume is full",
    "shm": "shared memory (/dev/shm) ran out",
    "payload_too_large": "a request was over the size limit",
    "evicted": "the kubelet evicted the pod",
}
_FRAGMENTATION = {
    True: "Fragmentation: there was enough memory, but not in one piece.",
    False: "True exhaustion, not fragmentation: tuning the allocator will not cure it.",
}
_NOTHING: dict[str, object] = {
    "cause": "none",
    "fields": {},
    "certainty": None,
    "fragmentation": None,
    "evidence": None,
}


def as_json(explanation: Explanation) -> dict[str, object]:
    root = explanation.failures[0] if explanation.failures else None
    return {
        "file": explanation.file,
        **(_finding_as_json(root) if root else _NOTHING),
        "summary": _summary(explanation),
        "remedies": _remedies(explanation),
        "other_failures": [_finding_as_json(finding) for finding in explanation.failures[1:]],
        "hints": [_finding_as_json(finding) for finding in explanation.hints],
        "lines": explanation.lines,
        "sampled": explanation.sampled,
    }


def _finding_as_json(finding: CauseEvidence) -> dict[str, object]:
    evidence = finding.evidence
    return {
        "cause": evidence.cause,
        "fields": dict(evidence.fields),
        "certainty": evidence.certainty,
        "fragmentation": evidence.fragmentation,
        "evidence": {
            "line_number": evidence.line_number,
            "line": evidence.line,
            "quote": evidence.quote,
            "signature": evidence.signature,
            "program": evidence.program or None,
            "recovered": evidence.recovered,
            "count": finding.count,
        },
    }


def as_text(explanation: Explanation) -> str:
    width = max(40, min(MAX_WIDTH, shutil.get_terminal_size().columns))
    rows = [
        textwrap.fill(
            text,
            width,
            initial_indent=f"  {label:<{LABEL_WIDTH - 1}} ",
            subsequent_indent=" " * (LABEL_WIDTH + 2 + 2 * text.startswith("- ")),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in _rows(explanation)
    ]
    name = "standard input" if explanation.file == "-" else printable(explanation.file)
    return "\n".join([f"{name}: {_summary(explanation)}", *rows])


def _summary(explanation: Explanation) -> str:
    if explanation.failures:
        return _headline(explanation.failures[0].evidence)
    if not explanation.hints:
        return "no sign that anything ran out" if explanation.lines else "the log is empty"
    if explanation.hints[0].evidence.cause == "evicted":
        return "the node ran short, but the log shows no eviction"
    if explanation.hints[0].evidence.recovered:
        return "memory ran short, but the program carried on"
    return "a process died, but the log holds no proof of why"


def _headline(evidence: Evidence) -> str:
    return _HEADLINES[evidence.cause] + ("" if evidence.certainty == "certain" else " (likely)")


def _remedies(explanation: Explanation) -> list[str]:
    findings = explanation.failures or [hint for hint in explanation.hints if not hint.evidence.recovered]
    return list(remedies(findings[0].evidence)) if findings else []


def _rows(explanation: Explanation) -> Iterator[tuple[str, str]]:
    for finding in explanation.failures[:1] or explanation.hints:
        evidence = finding.evidence
        yield f"Line {evidence.line_number}", evidence.line
        if evidence.fields:
            yield "Figures", ", ".join(_figure(name, value) for name, value in evidence.fields.items())
        if evidence.fragmentation is not None and evidence.cause == "gpu_oom":
            yield "Kind", _FRAGMENTATION[evidence.fragmentation]
        if finding.count > 1:
            yield "Seen", f"on {finding.count:,} lines, from line {finding.first_line}"
    for finding in explanation.failures[1:]:
        yield "Also", f"{_headline(finding.evidence)}, at line {finding.evidence.line_number}"
    label = "Change" if explanation.failures else "Look at"
    for position, remedy in enumerate(_remedies(explanation)):
        yield "" if position else label, f"- {remedy}"
    if explanation.sampled:
        yield "Note", "So many lines looked like errors that only a sample of the similar ones was examined."


def _figure(name: str, value: int) -> str:
    if name.endswith("_bytes"):
        return f"{name.removesuffix('_bytes')} {format_size(value)}"
    return f"{name} {value}"
