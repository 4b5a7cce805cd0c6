import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.units import GIB, MIB
from headroom.traffic.probe.exchange import JSON, OPAQUE, Answer, UnreachableError
from headroom.traffic.probe.search import LoginError, OutageError, Probe, ProbeError
from headroom.traffic.probe.target import masked, parse_target


def measure(send, maximum=GIB, path="/embed"):
    return Probe(parse_target(f"http://server.invalid{path}"), send, lambda seconds: None).run(maximum)


def limited(limit, rejection=413):
    return lambda size, content_type: Answer(rejection if size > limit else 400, "invalid")


@given(st.integers(64, GIB - 1), st.sampled_from([413, 500, None]))
def test_finds_any_limit_and_never_goes_far_above_it(limit, rejection):
    sizes = []

    def send(size, content_type):
        sizes.append(size)
        return limited(limit, rejection)(size, content_type)

    result = measure(send)
    assert (result.limit, result.requests) == (limit, len(sizes))
    assert len(sizes) <= 52
    assert max(sizes) <= max(MIB, 4 * limit)


@pytest.mark.parametrize("limit", [0, MIB - 1, MIB, 2_000_000, 2 * MIB, 6_553_500, 200_000_000])
def test_common_limits_take_few_requests(limit):
    result = measure(limited(limit))
    assert result.limit == limit
    assert result.requests <= 20


@pytest.mark.parametrize(("maximum", "found"), [(999, None), (1000, None), (1001, 1000), (1, None)])
def test_looks_no_further_than_the_maximum(maximum, found):
    assert measure(limited(1000), maximum).limit == found


@given(
    st.integers(0, 40), st.integers(1, 40), st.sampled_from([503, None, 401]), st.sampled_from([413, None])
)
def test_a_passing_fault_never_gives_a_wrong_limit(start, length, fault, rejection):
    count = itertools.count()

    def send(size, content_type):
        is_faulty = start <= next(count) < start + length
        return Answer(fault) if is_faulty else limited(3_333_333, rejection)(size, content_type)

    try:
        limit = measure(send).limit
    except (OutageError, LoginError):
        assert length > 1 or fault == 401
    else:
        assert limit == 3_333_333


def test_stops_at_once_when_a_body_brings_the_server_down():
    sizes = []

    def send(size, content_type):
        if any(earlier > 10 * MIB for earlier in sizes):
            raise UnreachableError("Connection refused")
        sizes.append(size)
        return Answer(None if size > 10 * MIB else 400)

    with pytest.raises(OutageError, match="not a size limit") as caught:
        measure(send)
    assert caught.value.survived == 4 * MIB


@pytest.mark.parametrize(("rejection", "warns"), [(None, True), (502, True), (413, False), (422, False)])
def test_says_when_a_rejection_could_be_a_crash(rejection, warns):
    assert ("dies of" in (measure(limited(5000, rejection)).caveat or "")) == warns


@pytest.mark.parametrize(
    ("refusal", "blames_size"),
    [
        (Answer(413), True),
        (Answer(400, "the body exceeds the maximum"), True),
        (Answer(400, "the prompt exceeds the maximum of 512 tokens"), False),
        (Answer(400, "malformed string"), False),
        (Answer(403, "blocked"), False),
        (Answer(500), False),
    ],
)
def test_says_so_when_it_cannot_tell_that_size_is_the_reason(refusal, blames_size):
    result = measure(lambda size, content_type: refusal if size > 5000 else Answer(400, "invalid"))
    assert (result.limit, result.size_refusal) == (5000, blames_size)
    assert ("does not say that size" in (result.caveat or "")) != blames_size


@pytest.mark.parametrize("edge", [100, 3 * MIB])
def test_looks_past_an_error_that_is_only_worded_differently(edge):
    def send(size, content_type):
        return Answer(413) if size > 100 * MIB else Answer(500, "bad string" if size > edge else "bad value")

    result = measure(send)
    assert (result.limit, result.size_refusal) == (100 * MIB, True)
    assert f"Above {edge:,} bytes" in result.caveat


def test_replicas_that_differ_give_no_result():
    limits = itertools.cycle([MIB, 3 * MIB])
    with pytest.raises(ProbeError, match="different ways"):
        measure(lambda size, content_type: limited(next(limits))(size, content_type))


def test_waits_out_a_rate_limit():
    count = itertools.count()
    assert measure(lambda *body: Answer(429) if next(count) % 3 else limited(5000)(*body)).limit == 5000


@pytest.mark.parametrize(
    "text",
    [
        lambda size, count: f"request {'abcdefgh'[count % 8] * 9} is invalid",
        lambda size, count: 'cannot parse {"headroom_probe":"' + "x" * min(size, 99) + "..." * (size > 99),
        lambda size, count: f"id 7f{count}c: invalid JSON at column {size}",
        lambda size, count: "last read: '" + ("x" * min(size - 19, 3000) + "', type: error")[:2000],
        lambda size, count: "cannot decode " + "eHh4" * min(size // 3, 400) + " as JSON" * (size < 999),
    ],
    ids=["varying words", "an echo", "varying figures", "an echo of the end", "an echo in base64"],
)
def test_text_that_varies_by_itself_is_no_rejection(text):
    count = itertools.count()
    assert measure(lambda size, content_type: Answer(400, text(size, next(count)))).limit is None


def test_sends_no_broken_json_to_paths_of_servers_that_die_of_it():
    types = set()

    def torchserve(size, content_type):
        types.add(content_type)
        return Answer(413) if size > 5000 else Answer(503, '{"message": "Prediction failed"}')

    assert measure(torchserve, path="/predictions/resnet").limit == 5000
    assert types == {OPAQUE}


def test_switches_to_json_for_a_server_that_reads_nothing_else():
    def tei(size, content_type):
        return limited(2 * MIB)(size, content_type) if content_type == JSON else Answer(415)

    assert measure(tei, path="/invocations").limit == 2 * MIB


def test_does_not_follow_a_redirect():
    with pytest.raises(ProbeError, match="redirects"):
        measure(lambda size, content_type: Answer(308))


def test_the_daemon_never_shows_a_token_in_the_path():
    target = masked(parse_target("http://127.0.0.1:1/hf_aB3dE5fG7hJ9kL1mN3pQ5rS7/embed"))
    assert (target.url, target.path) == ("http://127.0.0.1:1/:id/embed", "/hf_aB3dE5fG7hJ9kL1mN3pQ5rS7/embed")


SHOWN_PATHS = {
    "path parameter": ("/embed;jsessionid=SECRET", "/embed"),
    "path parameter in the middle": ("/v1;key=SECRET/embed", "/v1"),
    "ninth segment": ("/api" * 8 + "/SECRET", "/api" * 8),
    "no path": ("", ""),
    "root": ("/", "/"),
    "plain": ("/v1/embed", "/v1/embed"),
    "trailing slash": ("/v1/embed/", "/v1/embed/"),
}


@pytest.mark.parametrize(("path", "shown"), SHOWN_PATHS.values(), ids=SHOWN_PATHS)
def test_the_daemon_shows_only_the_part_of_a_path_that_was_checked_for_secrets(path, shown):
    target = masked(parse_target(f"http://server.invalid{path}"))

    assert (target.url, target.path) == (f"http://server.invalid{shown}", path or "/")


@pytest.mark.parametrize(
    ("text", "size_refusal"),
    [
        ("CUDA out of memory. The allocation would exceed the limit", False),
        ("MemoryError: the worker exceeded its memory limit", False),
        ("the request exceeded the time limit", False),
        ("Request body exceeded settings.DATA_UPLOAD_MAX_MEMORY_SIZE.", True),
    ],
)
def test_running_out_of_memory_or_time_is_no_size_refusal(text, size_refusal):
    result = measure(lambda size, _: Answer(500, text) if size > MIB else Answer(400, "invalid"))
    assert (result.limit, result.size_refusal) == (MIB, size_refusal)
