import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.traffic import own_probes
from headroom.traffic.endpoints import endpoint_of
from headroom.traffic.formats import parse_known
from headroom.traffic.intake import IntakeInput, RequestIntake
from headroom.traffic.record import NoRequestSizeError
from headroom.traffic.template import compile_format
from headroom.traffic.totals import TrafficTotals


def combined(status=200, agent="curl/8.5.0"):
    return f'10.1.2.3 - - [03/Mar/2025:10:00:00 +0000] "POST /embed HTTP/1.1" {status} 77 "-" "{agent}"'


def ingress(status=200, size=5000):
    return f"{combined(status)} {size} 0.012 [ml-tei-80] [] 10.4.0.9:80 77 0.012 {status} 9f2c"


def envoy(status=200, details=""):
    start = '[2025-03-03T10:00:00.000Z] "POST /embed HTTP/2"'
    return f'{start} {status} - {details}5000 77 12 11 "-" "curl/8.5.0" "id" "tei" "10.4.0.9:80"'


SERVED = ("POST", "/embed", 200, 5000, True)
FIELDS = {"method": "POST", "path": "/embed", "status": 200}
KNOWN = {
    "ingress-nginx": (ingress(), SERVED),
    "ingress-nginx in a pod's log": (f"2025-03-03T10:00:00.1Z stdout F {ingress()}", SERVED),
    "ingress-nginx in Docker's log": (json.dumps({"log": ingress() + "\n", "stream": "stdout"}), SERVED),
    "nginx refused it unread": (ingress(413, 310), ("POST", "/embed", 413, 310, False)),
    "nginx read it all": (ingress(413, 2_400_000), ("POST", "/embed", 413, 2_400_000, True)),
    "Envoy": (envoy(), SERVED),
    "Istio": (envoy(details='via_upstream - "-" '), SERVED),
    "Envoy cut short": (envoy(413), ("POST", "/embed", 413, 5000, False)),
    "Envoy's own refusal": (
        envoy(413, 'request_payload_too_large - "-" '),
        ("POST", "/embed", 413, 5000, True),
    ),
    "named fields": (f"{combined()} request_length=5200 content_length=5000", SERVED),
    "named fields, chunked": (f"{combined()} request_length=5000 content_length=-", SERVED),
    "the header's name": (f"{combined()} http_content_length=5000", SERVED),
    "a forged field": (f"{combined(agent='x content_length=9')} request_length=5000", SERVED),
    "JSON": (json.dumps(FIELDS | {"request_length": 5000, "body_bytes_sent": 77}), SERVED),
    "JSON of strings": ('{"request":"POST /embed HTTP/1.1","status":"200","request_length":"5000"}', SERVED),
    "JSON from Envoy": (
        '{"method":"POST","path":"/embed","response_code":200,"bytes_received":5000}',
        SERVED,
    ),
    "JSON in another case": ('{"Method":"POST","URI":"/embed","StatusCode":200,"RequestSize":5000}', SERVED),
    "JSON over syslog": (
        f"<190>Mar  3 10:00:00 nginx: {json.dumps(FIELDS | {'request_length': 5000})}",
        SERVED,
    ),
    "an error log's line": (
        "2025/03/03 10:00:00 [error] 7#7: *1 client intended to send too large body",
        None,
    ),
    "a TLS greeting": ('10.1.2.3 - - [03/Mar/2025:10:00:00 +0000] "\\x16\\x03" 400 150 "-" "-"', None),
    "other JSON": ('{"level":"info","message":"ready"}', None),
    "a negative size": (json.dumps(FIELDS | {"request_length": -1}), None),
}


@pytest.mark.parametrize(("line", "record"), KNOWN.values(), ids=KNOWN)
def test_reads_known_formats(line, record):
    assert parse_known(line) == record


@pytest.mark.parametrize(
    "line",
    [
        combined(),
        combined().partition(' "-"')[0],
        f"{combined()} 5000",
        f"{combined()} content_length=77",
        f'{combined()} "10.0.0.1"',
        '10.1.2.3 - - [03/Mar/2025:10:00:00 +0000] "POST /embed HTTP/1.1" 200 - 12 34 56 7',
        'INFO:     10.1.2.3:50000 - "POST /embed HTTP/1.1" 200 OK',
        json.dumps(FIELDS | {"body_bytes_sent": 77, "size": 77}),
        json.dumps(FIELDS | {"content_length": 77}),
    ],
)
def test_never_takes_another_number_for_the_size_of_the_request(line):
    with pytest.raises(NoRequestSizeError, match="request_length"):
        parse_known(line)


GIVEN = {
    "nginx": (
        '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" '
        '"$http_user_agent" $request_length',
        f"{combined()} 5000",
    ),
    "a pasted directive": (
        "log_format sized '$time_local \"$request\" '\n   '$status ${request_length}b';",
        '03/Mar/2025:10:00:00 +0000 "POST /embed HTTP/1.1" 200 5000b',
    ),
    "over syslog": (
        "$request_method|$uri|$status|$content_length",
        "<190>Mar  3 10:00:00 web nginx: POST|/embed|200|5000",
    ),
    "tabs": (r"$request_method\t$uri\t$status\t$content_length", "POST\t/embed\t200\t5000"),
    "adjacent fields": (
        "$request_method $scheme://$host$uri$is_args$args $status $request_length",
        "POST http://a/embed 200 5000",
    ),
    "two upstreams tried": (
        "$upstream_addr $request $status $request_length",
        "a:1, b:2 POST /embed HTTP/1.1 200 5000",
    ),
    "Envoy": (
        "%REQ(:METHOD)% %REQ(:PATH):64% %RESPONSE_CODE% %BYTES_SENT% %BYTES_RECEIVED%\\n",
        "POST /embed 200 77 5000",
    ),
    "JSON in any order": (
        '{"m":"$request_method","p":"$uri","s":$status,"n":$request_length}',
        '{"n":5000,"s":200,"p":"/embed","m":"POST"}',
    ),
    "nested JSON": (
        '{"http":{"agent":"$http_user_agent","line":"$request","in":$request_length},"s":$status}',
        '{"http":{"agent":"a \\"b\\"","line":"POST /embed HTTP/1.1","in":5000},"s":200}',
    ),
}


@pytest.mark.parametrize(("template", "line"), GIVEN.values(), ids=GIVEN)
def test_reads_a_given_format(template, line):
    assert compile_format(template)(line) == SERVED


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ('"$request" $status $body_bytes_sent', "no request size"),
        ("combined", "no request size"),
        ("$request $request_length", "no status"),
        ("$status $request_length", "no path"),
        ("$uri $status$request_length", "nothing separates"),
        ("$uri $status $request_length$connection", "nothing separates"),
        ("$uri $status $connection$request_length", "nothing separates"),
    ],
)
def test_says_what_a_format_lacks(template, complaint):
    with pytest.raises(ValueError, match=complaint):
        compile_format(template)


@pytest.mark.parametrize(
    ("path", "endpoint"),
    [
        ("/v1/chat/completions/", "/v1/chat/completions"),
        ("//embed", "/embed"),
        ("/", "/"),
        ("/v2/models/bert-base-v2/versions/3/infer", "/v2/models/bert-base-v2/versions/:id/infer"),
        ("/predictions/resnet50", "/predictions/resnet50"),
        ("/jobs/123e4567-e89b-12d3-a456-426614174000", "/jobs/:id"),
        ("/v1/files/file-9aB3xK7mQ2pL5vN8rT1w/content", "/v1/files/:id/content"),
        ("/hook/hf_" + "aBcDeFgHiJkLmNoPq" * 2, "/hook/:id"),
        ("/hook/key=9aB3xK7mQ2pL5vN8rT1w", "/hook/:id"),
        ("/users/someone@example.com", "/users/:id"),
        ("/embed;jsessionid=abc", "/embed"),
        ("http://user:secret@host/embed", "/embed"),
        ("/a\nb", "/:id"),
        ("*", "other"),
    ],
)
def test_names_endpoints(path, endpoint):
    assert endpoint_of(path) == endpoint


@given(
    st.sampled_from([line for line, _ in KNOWN.values()]), st.integers(0, 200), st.integers(0, 9), st.text()
)
def test_a_damaged_line_is_counted_one_way_or_the_other(line, at, removed, inserted):
    funnel, inlet = (
        RequestIntake(TrafficTotals(5, 300), compile_format(GIVEN["nginx"][0])),
        IntakeInput("log"),
    )
    funnel.pour(inlet, [line[:at] + inserted + line[at + removed :]])
    assert inlet.counted + inlet.unreadable == 1
    assert all(traffic.endpoint.isprintable() for traffic in funnel.summary())


def test_a_log_is_blamed_only_when_it_gives_no_sizes():
    funnel, inlet = RequestIntake(TrafficTotals(5, 300)), IntakeInput("log")
    funnel.pour(inlet, ["starting worker 1"])
    assert inlet.problem is None
    funnel.pour(inlet, [combined()])
    assert "request_length=$request_length" in inlet.problem
    funnel.pour(inlet, [ingress() + "\r", "", combined()])
    assert inlet.problem is None
    funnel.pour(inlet, ["something else"] * 200)
    assert inlet.problem is not None


def test_probes_are_not_requests():
    funnel, inlet = RequestIntake(TrafficTotals(5, 300)), IntakeInput("log")
    funnel.pour(inlet, [ingress(413).replace("curl", "headroom-probe")])
    assert (funnel.summary(), inlet.unreadable) == ([], 0)


def test_a_probe_accounts_for_one_line_of_its_own_kind_and_only_for_a_while(monkeypatch):
    def is_counted(**changes):
        inlet = IntakeInput("log")
        funnel.pour(inlet, [json.dumps(FIELDS | {"status": 413, "request_length": 300} | changes)])
        return inlet.counted == 1

    funnel = RequestIntake(TrafficTotals(5, 300))
    funnel.echoes.expect(own_probes.SentProbe("/embed", 5000, 500, 413))
    others = [{"path": "/rerank"}, {"status": 400}, {"request_length": 9000}, {"user_agent": "curl"}]
    assert all(is_counted(**changes) for changes in others)
    assert funnel.advice_on([json.dumps(FIELDS | {"status": 413, "request_length": 300})]) is None
    assert [is_counted(), is_counted()] == [False, True]
    monkeypatch.setattr(own_probes, "LOG_DELAY_SECONDS", -1)
    funnel.echoes.expect(own_probes.SentProbe("/embed", 5000, 500, 413))
    assert is_counted()


@pytest.mark.parametrize("size", ["1500.0", "1500.000", "1.5e3", "1.5E+03", "1,500", "1500B", "01500"])
def test_a_size_is_counted_however_it_is_spelled(size):
    expected = ("POST", "/embed", 200, 1500, True)
    fields = {"method": "POST", "path": "/embed", "status": 200.0, "request_length": size}
    assert parse_known(json.dumps(fields)) == expected
    assert parse_known(f"{combined()} request_length={size} rt=0.1") == expected
    assert compile_format("$request $status $request_length")(f"POST /embed HTTP/2 200 {size}") == expected


JSON_SIZES = {1500.0: 1500, 2e6: 2_000_000, "1500, 1500": 1500, " 1500 bytes": 1500, None: 0}
NOT_SIZES = [1500.5, -1, "1.5KB", "1,5", "1500, 99", "nan", "inf", 1e99, True]


@pytest.mark.parametrize(("logged", "size"), [*JSON_SIZES.items(), *((text, None) for text in NOT_SIZES)])
def test_only_a_whole_number_of_bytes_is_a_size(logged, size):
    record = parse_known(json.dumps({"path": "/embed", "status": 200, "http_content_length": logged}))
    assert (record and record[3]) == size


def test_echoes_expects_a_bounded_number_of_probes():
    expecting = own_probes.ProbeLogMatcher()
    for size in range(2 * own_probes.MAX_EXPECTED):
        expecting.expect(own_probes.SentProbe("/embed", size, 100))
    assert len(expecting.expected) == own_probes.MAX_EXPECTED
