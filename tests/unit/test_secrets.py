"""Made-up secrets, planted around and inside error lines and in paths, reach no quote and no label."""

import random
import re
import string
from dataclasses import replace

import msgspec
import pytest

from headroom.analysis.failures.previous_run import LastMinute
from headroom.analysis.failures.report import Failure
from headroom.errorlogs.quote import MAX_QUOTE_LENGTH, _with_quotable_groups, quote
from headroom.errorlogs.scan import Scanner
from headroom.errorlogs.signature import compiled
from headroom.errorlogs.table import table_with
from headroom.servers.registry import SERVER_SIGNATURES
from headroom.storage.failures import FailureStore
from headroom.storage.slots import SlotFile
from headroom.traffic.endpoints import endpoint_of
from headroom.traffic.totals import MAX_CACHED_PATHS, TrafficTotals
from rigs.log_lines import FAILURES, HINTS, TORCH_2
from rigs.planted import new_secret, planted, traces
from rigs.waiting import wait_for

SIGNATURES = table_with(SERVER_SIGNATURES).signatures
LINES = [(name, text) for cases in FAILURES.values() for name, text, _ in cases] + HINTS
BASE64URL = string.ascii_letters + string.digits + "-_"


def scan(text):
    scanner = Scanner(SERVER_SIGNATURES, patient=True)
    return scanner.feed(text.encode()) + scanner.flush()


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_no_quote_holds_a_secret_planted_in_or_around_its_line(signature):
    rng, quoted = random.Random(signature.name), 0
    for text in (text for name, text in LINES if name == signature.name):
        edges = sorted({0, len(text), *(edge.start() for edge in re.finditer(r"\b", text))})
        for offset in {0, len(text), *rng.sample(edges, min(len(edges), 16))}:
            secret = new_secret(rng)
            for evidence in scan(planted(text, offset, secret, rng)):
                assert traces(secret, evidence.quote) == [], evidence.quote
                assert evidence.quote.isprintable()
                assert 0 < len(evidence.quote) <= MAX_QUOTE_LENGTH
                quoted += evidence.signature == signature.name
    assert quoted


@pytest.mark.parametrize(
    "wildcard",
    ["~", ".*", r"\S+", r"\w{1,40}", r"[a-z\d]+", "[^ ]+", r"(\S+)", r"(?:\w|-)+", r"(?=\w)\w+"],
)
def test_what_a_wildcard_matched_is_never_quoted(wildcard):
    pattern, text = f"cannot write {wildcard} of <requested>", "x cannot write hunter2 of 3 MiB y"

    assert quote(text, [(pattern, compiled(pattern).search(text))]) == "cannot write ... of 3 MiB"


def test_a_repeated_literal_spells_out_nothing():
    pattern, text = "key (?:a|b|c|d){1,20} full", "key abcdcba full"

    assert quote(text, [(pattern, compiled(pattern).search(text))]) == "key ... full"


@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_marking_the_literals_changes_no_match(signature):
    for pattern in filter(None, (signature.pattern, signature.given, signature.details, *signature.figures)):
        plain, marked = compiled(pattern), compiled(_with_quotable_groups(pattern))
        for text in (text for name, text in LINES if name == signature.name):
            assert [m.span() for m in marked.finditer(text)] == [m.span() for m in plain.finditer(text)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            TORCH_2,
            "torch.OutOfMemoryError: "
            "CUDA out of memory. Tried to allocate 96.00 MiB. GPU 1 ... total capacity of 22.50 GiB ... "
            "which 40.25 MiB is free ... 21.75 GiB is allocated by PyTorch ... "
            "128.00 MiB is reserved by PyTorch",
        ),
        (
            "OSError: [Errno 28] No space left on device: '/data/ann/x'",
            "OSError: [Errno 28] No space left on device",
        ),
        ("OSError: No space left on device: '/dev/shm/psm_01ab'", "OSError: No space left ... /dev/shm"),
        ("java.lang.OutOfMemoryError: Metaspace", "java.lang.OutOfMemoryError: Metaspace"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling x", "CUBLAS_STATUS_ALLOC_FAILED"),
        ('10.0.0.9 - ann "POST /k/hunter2 HTTP/1.1" 413 183', 'POST ... HTTP/1.1" 413'),
        ("The node was low on resource: ephemeral-storage.", "node was low on resource: ephemeral-storage"),
    ],
)
def test_a_quote_still_says_what_happened(line, expected):
    assert [evidence.quote for evidence in scan(line)] == [expected]


def test_a_repeated_line_is_quoted_once():
    line = "RuntimeError: CUDA error: out of memory"

    assert [evidence.quote for evidence in scan(f"{line}\n" * 3)] == [line] * 3


def test_whole_lines_in_stored_reports_are_reduced_and_erased(tmp_path):
    line = "In /var/log/a.log: session=hunter2 CUDA out of memory. Tried to allocate 2.00 GiB. prompt=hunter2"
    evidence = (line, "That pool had 1 MiB left.", "In the command's output: ...hunter2" + " x" * 250)
    old = Failure(
        time=1.0, last_time=2.0, cause="gpu_oom", certainty="certain", basis="log",
        summary="GPU memory ran out.", evidence=evidence, remedies=("Lower the batch size.",),
    )  # fmt: skip
    file = SlotFile(tmp_path / "failures.bin")
    for reports in ((old, old), (old,)):
        file.write(msgspec.msgpack.encode(reports), sync=False)
    file.close()
    reduced = (
        "In /var/log/a.log: CUDA out of memory. Tried to allocate 2.00 GiB",
        "That pool had 1 MiB left.",
        "In the command's output: an error",
    )

    for _ in range(2):
        assert stored_reports(tmp_path) == (replace(old, evidence=reduced),)
        assert b"hunter2" not in (tmp_path / "failures.bin").read_bytes()


def test_a_stored_quote_is_not_reduced_again(tmp_path):
    report = Failure(
        time=1.0, last_time=2.0, cause="enospc", certainty="likely", basis="log", summary="A volume ran out.",
        evidence=("In a.log: Wrote only ... of ... bytes",), remedies=(),
    )  # fmt: skip
    store = FailureStore(tmp_path)
    store.save((report,), LastMinute(3.0, (), ()), stopped=True)
    store.close()

    assert stored_reports(tmp_path) == (report,)


def stored_reports(folder):
    store = FailureStore(folder)
    previous = wait_for(store.load, "the reports to load")
    store.close()
    return previous.failures


@pytest.mark.parametrize(
    "path",
    [
        "/v1/chat/completions",
        "/v2/models/resnet50/infer",
        "/predictions/bert-base-uncased",
        "/generate_stream",
        "/v1/models/all-MiniLM-L6-v2:predict",
        "/v1/models/Meta-Llama-3.1-8B-Instruct",
        "/v1beta1/models/gemini-1.5-pro:generateContent",
        "/openai/deployments/claude-3-5-sonnet-20241022/embeddings",
        "/inference.GRPCInferenceService/ModelInfer",
        "/sdapi/v1/txt2img",
        "/api/token/refresh",
    ],
)
def test_a_real_route_stays_readable(path):
    assert endpoint_of(path) == path


@pytest.mark.parametrize(
    ("path", "endpoint"),
    [
        ("/bot123456:Qx7-ab_cdEFGhijk-lmnop_qr/send", "/:id/send"),
        ("/v1/sk-proj-Zk3Tab_cd-ef12_gh-34ij/x", "/v1/:id/x"),
        ("/a/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln", "/a/:id"),
        ("/a/webhook-secret-MZXW6YTBOJ2GK43U", "/a/:id"),
        ("/a/deadbeef1", "/a/:id"),
        ("/a/user-4111111111111111", "/a/:id"),
        ("/a/ann%40example.com/b", "/a/:id/b"),
        ("/a/my%20diagnosis", "/a/:id"),
        ("/a/my diagnosis", "/a/:id"),
        ("/a/key=abc", "/a/:id"),
        ("/api-keys/hunter2/embed", "/api-keys/:id/embed"),
        ("/v1/models/9aB3xK7mQ2pL5vN8rT1w:predict", "/v1/models/:id:predict"),
        ("/embed?key=hunter2", "/embed"),
    ],
)
def test_what_could_be_a_token_becomes_an_id(path, endpoint):
    assert endpoint_of(path) == endpoint


@pytest.mark.parametrize("prefix", ["", "sk-proj-", "hf_", "bot123456:", "webhook-secret-"])
@pytest.mark.parametrize(
    "alphabet",
    [BASE64URL, string.ascii_lowercase, string.hexdigits[:16], string.ascii_uppercase + "234567"],
    ids=["base64url", "lower case", "hexadecimal", "base32"],
)
def test_no_label_holds_a_random_token(alphabet, prefix):
    rng = random.Random(1)
    tokens = ["".join(rng.choices(alphabet, k=rng.randint(22, 64))) for _ in range(500)]

    assert [token for token in tokens if endpoint_of(f"/hook/{prefix}{token}/send") != "/hook/:id/send"] == []


@pytest.mark.parametrize("token", ["ehurxqkWw_cCANARYOUTE1--TO-k", "szmn-wsv1DICANARY8-QbWOU6068"])
def test_a_long_token_that_happens_to_be_pronounceable_becomes_an_id(token):
    assert endpoint_of(f"/hook/{token}/send") == "/hook/:id/send"


def test_endless_new_paths_fill_no_map():
    tally = TrafficTotals(5, 300)
    paths = [f"/model-{number % 1000}/v{number // 1000}" for number in range(3 * MAX_CACHED_PATHS)]

    tally.add([("POST", path, 200, 10, True) for path in paths], "log", 0.0)

    assert len({endpoint_of(path) for path in paths}) == len(paths)
    assert max(len(held) for held in vars(tally).values() if isinstance(held, dict)) <= MAX_CACHED_PATHS
    assert len(tally.summary(0.0)) == 6
