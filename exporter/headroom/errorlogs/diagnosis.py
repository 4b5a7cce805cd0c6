"""Chooses the root cause among a log's evidence, in constant memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from headroom.core.evidence import Evidence
from headroom.core.pools import Cause

# One failure's lines: a traceback, or the kernel's report with its table of processes.
EPISODE_LINES = 400


@dataclass(slots=True)
class CauseEvidence:
    """One cause: the line that shows it best, and how many show it."""

    evidence: Evidence
    first_line: int
    count: int = 1


class Diagnosis:
    def __init__(self) -> None:
        self._failures: dict[Cause, CauseEvidence] = {}
        self._hints: dict[str, CauseEvidence] = {}

    def add(self, evidence: Evidence) -> None:
        failure = evidence.is_failure
        finding = self._failures.get(evidence.cause) if failure else self._hints.get(evidence.signature)
        if finding:
            finding.count += 1
            if failure and evidence is not finding.evidence:
                finding.evidence = _better(finding.evidence, evidence, finding.first_line)
        elif failure:
            self._failures[evidence.cause] = CauseEvidence(evidence, evidence.line_number)
        else:
            self._hints[evidence.signature] = CauseEvidence(evidence, evidence.line_number)

    @property
    def failures(self) -> list[CauseEvidence]:
        """The root cause first: the earliest sure failure, since later ones tend to follow from it."""
        return sorted(self._failures.values(), key=self._rank)

    @property
    def hints(self) -> list[CauseEvidence]:
        """Signs that prove nothing: kills first, then exits, then shortages that were worked around."""
        return sorted(
            self._hints.values(), key=lambda f: (f.evidence.recovered, f.evidence.signature == "silent-exit")
        )

    def _rank(self, finding: CauseEvidence) -> tuple[bool, ...]:
        cause, shm = finding.evidence.cause, self._failures.get("shm")
        # A full /dev/shm also prints ENOSPC, and a refused request never takes a server down.
        echo = (
            cause == "enospc" and shm is not None and abs(shm.first_line - finding.first_line) < EPISODE_LINES
        )
        return cause == "payload_too_large", echo, finding.evidence.certainty != "certain"


def _better(known: Evidence, new: Evidence, first_line: int) -> Evidence:
    surer = new.certainty == "certain" and known.certainty != "certain"
    if new.line_number - first_line > EPISODE_LINES:
        return (
            new if surer or (new.fields and not known.fields and new.certainty == known.certainty) else known
        )
    if known.signature == "kernel-report" and new.program == known.program:
        # The kernel gives the limit and the victim on different lines, and ends with the victim.
        return replace(new, fields={**known.fields, **new.fields})
    fuller = new.certainty == known.certainty and len(new.fields) > len(known.fields)
    return new if surer or (fuller and known.signature != "kernel-kill") else known


def root_cause(evidence: Iterable[Evidence]) -> Evidence | None:
    diagnosis = Diagnosis()
    for each in evidence:
        diagnosis.add(each)
    return next((finding.evidence for finding in diagnosis.failures), None)
