"""Formats the result of `headroom explain` as text or JSON."""

import shutil
import textwrap
from collections.abc import Iterator

from headroom.core.text import printable
from headroom.core.units import format_size
from headroom.errorlogs.explain import Explanation
from headroom.tools.explain import headline_of, remedies_of, result_of, summary_of

MAX_WIDTH = 110
LABEL_WIDTH = 12

_FRAGMENTATION = {
    True: "Fragmentation: there was enough memory, but not in one piece.",
    False: "True exhaustion, not fragmentation: tuning the allocator will not cure it.",
}


def as_json(explanation: Explanation) -> dict[str, object]:
    return result_of(explanation).as_json()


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
    return "\n".join([f"{name}: {summary_of(explanation)}", *rows])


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
        yield "Also", f"{headline_of(finding.evidence)}, at line {finding.evidence.line_number}"
    label = "Change" if explanation.failures else "Look at"
    for position, remedy in enumerate(remedies_of(explanation)):
        yield "" if position else label, f"- {remedy}"
    if explanation.sampled:
        yield "Note", "So many lines looked like errors that only a sample of the similar ones was examined."


def _figure(name: str, value: int) -> str:
    if name.endswith("_bytes"):
        return f"{name.removesuffix('_bytes')} {format_size(value)}"
    return f"{name} {value}"
