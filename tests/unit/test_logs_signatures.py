import importlib
import json
import re
import textwrap
from pathlib import Path

import pytest

from headroom.analysis.remedies.logged_errors import _BY_SIGNATURE, remedies
from headroom.errorlogs.diagnosis import root_cause
from headroom.errorlogs.scan import Scanner
from headroom.errorlogs.signature import compiled
from headroom.errorlogs.table import table_with
from headroom.servers.registry import SERVER_SIGNATURES
from rigs.log_lines import FAILURES, HARMLESS, HINTS

SIGNATURES = table_with(SERVER_SIGNATURES).signatures
# A server's test may have lines for the signatures in its module.
SERVER_FAILURES = [
    getattr(importlib.import_module(f"unit.{path.stem}"), "FAILURES", {})
    for path in sorted(Path(__file__).parent.glob("test_server_*.py"))
]
CASES = [
    (cause, *case)
    for table in (FAILURES, *SERVER_FAILURES)
    for cause, cases in table.items()
    for case in cases
]
ONE_LINE = [case for case in CASES if "\n" not in case[2]]


def scan(text):
    scanner = Scanner(SERVER_SIGNATURES, patient=True)
    return scanner.feed(f"INFO loading\n{text}\nINFO stopping\n".encode()) + scanner.flush()


def verdict(text):
    root = root_cause(scan(text))
    return root and (root.cause, dict(root.fields))


@pytest.mark.parametrize(("cause", "signature", "text", "fields"), CASES, ids=[case[1] for case in CASES])
def test_names_the_cause_and_every_figure(cause, signature, text, fields):
    root = root_cause(scan(text))

    assert root is not None
    assert (root.cause, root.signature, root.fields) == (cause, signature, fields)
    assert remedies(root)


@pytest.mark.parametrize(("signature", "text"), HINTS, ids=[hint[0] for hint in HINTS])
def test_a_sign_without_proof_is_no_failure(signature, text):
    [evidence] = scan(text)

    assert (evidence.signature, evidence.is_failure) == (signature, False)
    assert remedies(evidence)


@pytest.mark.parametrize("text", HARMLESS)
def test_accuses_no_harmless_line(text):
    assert scan(text) == []


def folded(width):
    return lambda text: "\n".join(text[start : start + width] for start in range(0, len(text), width))


DRESSES = {
    "docker json": lambda text: json.dumps({"log": text + "\n", "stream": "stderr"}),
    "json in json": lambda text: json.dumps({"message": json.dumps({"msg": f"Traceback:\n  x\n{text}\n"})}),
    "go json": lambda text: json.dumps({"msg": text}).replace("<", r"\u003c").replace(">", r"\u003e"),
    "kubectl timestamps": lambda text: f"[pod/llm-0/server] 2025-03-04T09:00:01.413137Z {text}",
    "cloudwatch csv": lambda text: '1741078801413,"{}"'.format(text.replace('"', '""')),
    "colours": lambda text: re.sub(r"(\S+) (\S+)", "\x1b[1;31m\\1\x1b[0m \x1b[2m\\2\x1b[m", text),
    "colours in json": lambda text: json.dumps({"log": re.sub(r"\S+", "\x1b[31m\\g<0>\x1b[0m", text)}),
    "after a progress bar": lambda text: f"Loading:  10%|#\rLoading:  20%|##\r{text}\r",
    "folded at 60": folded(60),
    "folded at 80": folded(80),
    "word-wrapped": lambda text: textwrap.fill(text, 72, break_on_hyphens=False),
    "wrapped and indented": lambda text: textwrap.fill(text, 80, subsequent_indent=" " * 9),
}


@pytest.mark.parametrize("dress", DRESSES.values(), ids=DRESSES)
def test_the_log_format_changes_no_failure(dress):
    wrong = {
        text: got for cause, _, text, fields in ONE_LINE if (got := verdict(dress(text))) != (cause, fields)
    }

    assert wrong == {}


@pytest.mark.parametrize("dress", DRESSES.values(), ids=DRESSES)
def test_the_log_format_accuses_no_harmless_line(dress):
    assert [text for text in HARMLESS + [text for _, text in HINTS] if verdict(dress(text))] == []


def test_every_signature_has_a_test_line_and_one_name():
    names = [signature.name for signature in SIGNATURES]

    assert sorted(names) == sorted({case[1] for case in CASES} | {hint[0] for hint in HINTS})
    assert set(_BY_SIGNATURE) <= set(names)


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_no_pattern_repeats_without_bound(signature):
    for pattern in (signature.pattern, signature.given, signature.unless, *signature.figures):
        operators = re.sub(r"\\.|\[(?:\\.|[^\]])*\]", "", compiled(pattern).pattern)
        assert not re.search(r"[*+]|,\}", operators), pattern
