import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.errorlogs import ration
from headroom.errorlogs.clean import MAX_EXCERPT, excerpt
from headroom.errorlogs.figures import FIELDS
from headroom.errorlogs.lines import MAX_LINE_BYTES, Window
from headroom.errorlogs.scan import Scanner
from headroom.servers.registry import SERVER_SIGNATURES
from rigs.log_lines import FAILURES, HARMLESS, TORCH_2, TORCH_2_FIELDS

ERRORS = [text for cases in FAILURES.values() for _, text, _ in cases]
ENOSPC = b"OSError: [Errno 28] No space left on device"


def scan(*chunks):
    scanner = Scanner(SERVER_SIGNATURES, patient=True)
    return [evidence for chunk in chunks for evidence in scanner.feed(chunk)] + scanner.flush()


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def test_a_live_scanner_answers_when_the_line_ends():
    scanner = Scanner(SERVER_SIGNATURES)

    assert scanner.feed(b"INFO ready\n" + ENOSPC[:30]) == []
    assert scanner.feed(ENOSPC[30:]) == []
    assert [(e.cause, e.line_number) for e in scanner.feed(b"\n")] == [("enospc", 2)]
    assert scanner.feed(b"INFO still here\n") == scanner.flush() == []


def test_flush_judges_a_last_line_without_a_newline():
    assert [evidence.cause for evidence in scan(ENOSPC)] == ["enospc"]


@pytest.mark.parametrize("offset", [0, MAX_LINE_BYTES - 45, MAX_LINE_BYTES - 75, 200_000])
def test_finds_a_message_anywhere_in_a_long_line(offset):
    log = b"first\n" + b"x" * offset + b" " + TORCH_2.encode() + b" y" * 50_000 + b"\n" + ENOSPC + b"\n"

    found = scan(*cut(log, 10_000))

    assert {(evidence.cause, evidence.line_number) for evidence in found} == {("gpu_oom", 2), ("enospc", 3)}
    assert TORCH_2_FIELDS in [evidence.fields for evidence in found]


def test_figures_of_a_later_line_are_not_borrowed():
    log = b"RuntimeError: CUDA out of memory.\nINFO using GPU 3 - 16072 MiB free\n"

    assert [evidence.fields for evidence in scan(log)] == [{}]


def test_a_retry_on_the_line_before_does_not_excuse_a_failure():
    log = b"llm-1  | CUDA out of memory in pass 1, retrying with batch 1\nllm-1  | CUDA out of memory\n"

    assert [evidence.is_failure for evidence in scan(log)] == [False, True]


@pytest.fixture
def tight_ration(monkeypatch):
    monkeypatch.setattr(ration, "MAX_SECONDS", 0.55)


@pytest.mark.usefixtures("tight_ration")
def test_repeats_are_still_counted_when_the_ration_is_low():
    assert len(scan((ENOSPC + b" " * 400 + b"\n") * 2000)) == 2000


@pytest.mark.usefixtures("tight_ration")
def test_a_flood_of_one_message_does_not_hide_another():
    rng = random.Random(1)
    names = ("".join(rng.choices("ghijklmnopqrstuvwxyz", k=9)) for _ in range(20_000))
    flood = "".join(f"INFO {name} says that if you run out of memory, lower it\n" for name in names)
    scanner = Scanner(SERVER_SIGNATURES, patient=True)

    found = scanner.feed(flood.encode() + ENOSPC + b"\n") + scanner.flush()

    assert [evidence.cause for evidence in found] == ["enospc"]
    assert scanner.sampled


def test_ordinary_text_compiles_no_signature():
    program = (
        "from headroom.errorlogs import scan, signature;"
        "from headroom.servers.registry import SERVER_SIGNATURES as rows;"
        "scan.Scanner(rows).feed(b'INFO loaded the model into memory in 3 s\\n');"
        "print(signature.compiled.cache_info().currsize)"
    )

    assert subprocess.check_output([sys.executable, "-c", program]) == b"0\n"


@pytest.mark.parametrize(
    "line",
    [
        "HF_TOKEN=s3cr3tvalue",
        '{"api_key": "s3cr3tvalue"}',
        "Authorization: Bearer s3cr3tvalue",
        "serve --api-key s3cr3tvalue",
        "https://me:s3cr3tvalue@hub.example/model",
        "https://bucket.example/shard?X-Amz-Security=s3cr3tvalue",
        "using hf_s3cr3tvalue0123456789",
    ],
)
def test_evidence_masks_secrets(line):
    [evidence] = scan(line.encode() + b" " + ENOSPC)

    assert "s3cr3t" not in evidence.line
    assert evidence.line.endswith(ENOSPC.decode())


def test_a_long_excerpt_keeps_the_message():
    [evidence] = scan(b"context " * 300 + ENOSPC + b" more" * 300)

    assert "No space left on device" in evidence.line


@given(st.text(), st.integers(0, 2000))
def test_an_excerpt_is_bounded_and_printable(text, around):
    shown = excerpt(text * 40, around)

    assert shown.isprintable()
    assert len(shown) <= MAX_EXCERPT


@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\r\n", b"b" * 3000]), max_size=20), st.integers(1, 9000)
)
def test_the_window_numbers_lines_as_splitlines_does(parts, size):
    data, window, joined = b"".join(parts), Window(), {}
    for chunk in [*cut(data, max(size, len(data) // 50)), None]:
        window.extend(chunk) if chunk else window.finish()
        for index, piece in enumerate(window.lines):
            assert len(piece) <= MAX_LINE_BYTES
            joined[window.number(index)] = joined.get(window.number(index), b"") + piece
        window.drop(len(window.lines))

    assert joined == dict(enumerate(data.splitlines(), 1))


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(ERRORS + HARMLESS), max_size=25), st.integers(5, 500), st.booleans())
def test_how_the_stream_is_cut_changes_nothing(lines, size, crlf):
    log = "\n".join(lines).encode()

    assert scan(*cut(log.replace(b"\n", b"\r\n") if crlf else log, size)) == scan(log)


@settings(max_examples=300, deadline=None)
@given(
    st.sampled_from(ERRORS),
    st.integers(0, 300),
    st.integers(0, 20),
    st.binary() | st.from_regex(rb"[0-9.,e]+"),
)
def test_a_damaged_line_gives_well_formed_evidence_or_none(text, at, length, junk):
    line = text.encode()

    for evidence in scan(line[:at] + junk + line[at + length :]):
        assert evidence.line.isprintable()
        assert set(evidence.fields) <= set(FIELDS)
        assert all(isinstance(value, int) and 0 <= value < 2**64 for value in evidence.fields.values())


@given(st.integers(1, 102399), st.sampled_from(["KiB", "MiB", "GiB"]))
def test_reads_any_size_that_pytorch_prints(hundredths, unit):
    [evidence] = scan(f"CUDA out of memory. Tried to allocate {hundredths / 100:.2f} {unit}.".encode())

    scale = 1024 ** " KMG".index(unit[0])
    assert evidence.fields["requested_bytes"] == pytest.approx(hundredths / 100 * scale, abs=1)
