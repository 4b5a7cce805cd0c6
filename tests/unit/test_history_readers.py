"""History as people really save it gives the same samples as a clean file, or a message that says why not."""

import json
from contextlib import closing
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.errors import InputError
from headroom.core.units import GIB, MIB
from headroom.tools.replay.amounts import PERCENT, Amounts
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.names import Stream, kind_of
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.series import NOMINAL_CAPACITY, join_series
from headroom.tools.replay.times import Times

T = 1738411200  # 2025-02-01 12:00:00 UTC
LOW, HIGH, LIMIT = 3 * GIB // 2, 2 * GIB, 4 * GIB
EXPECTED = [(T, LOW, LIMIT - LOW, LIMIT), (T + 60, HIGH, LIMIT - HIGH, LIMIT)]
ROWS = f"{T},{LOW},{LIMIT}\n{T + 60},{HIGH},{LIMIT}\n"
CLEAN = f"time,used,capacity\n{ROWS}"
GRAFANA = (
    '"Time","RAM Used","RAM Total"\r\n2025-02-01 12:00:00,1.50 GiB,4 GiB\r\n2025-02-01 12:01:00,2 GiB,4 GiB'
)


def matrix(*series):
    result = [{"metric": labels, "values": [[T, str(a)], [T + 60, str(b)]]} for labels, a, b in series]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}})


def table(header, first, second):
    return f"{header}\n{T},{first}\n{T + 60},{second}\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "input"

    def read_series(content, notes=None, **given_options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        options = ReadOptions(**given_options)
        with closing(Recording()) as recording:
            FileInput(str(path), options).read(recording, lambda share: None)
            series = {one.name: list(one.samples) for one in join_series(recording, options)}
            if notes is not None:
                notes += recording.notes
            return series

    return read_series


SAME = {
    "clean": (CLEAN, {}),
    "no header": (ROWS, {}),
    "newest first": ("time,used,capacity\n" + "".join(reversed(ROWS.splitlines(True))), {}),
    "twice over": (CLEAN + CLEAN, {}),
    "title, blanks and a total": (f"Outage report\nExported,2025-02-03\n\n{CLEAN},,\nTotal,1,2\n", {}),
    "semicolons and capitals": (CLEAN.replace(",", " ; ").upper(), {}),
    "spaces": (CLEAN.replace(",", "   "), {}),
    "columns in another order": (f"limit,note,usage,ts\n{LIMIT},a,{LOW},{T}\n,b,{HIGH},{T + 60}\n", {}),
    "a row number first": (f",time,used,capacity\n0,{T},{LOW},{LIMIT}\n1,{T + 60},{HIGH},{LIMIT}\n", {}),
    "gaps": (f"{CLEAN}{T + 90},,\n{T + 120},NaN,\n{T + 150},undefined,\n", {}),
    "units in the header": (table("time,used (MiB),total_gib", "1536,4", "2048,4"), {}),
    "units by flag": (table("time,value", 1536, 2048), {"unit": MIB, "capacity": LIMIT}),
    "a stated unit wins": (table("time,used,limit_bytes", f"1536,{LIMIT}", "2048,"), {"unit": MIB}),
    "percent": (table("time,value", "37.5%", "50%"), {"capacity": LIMIT}),
    "percent by flag": (table("time,value", 37.5, 50), {"capacity": LIMIT, "unit": PERCENT}),
    "what is free": (table("time,MemAvailable", LIMIT - LOW, LIMIT - HIGH), {"capacity": LIMIT}),
    "free by flag": (table("time,a", LIMIT - LOW, LIMIT - HIGH), {"capacity": LIMIT, "available": True}),
    "used and free": (table("time,used,free", "1.5GiB,2.5GiB", "2GiB,2GiB"), {}),
    "chosen columns": (
        table("at,a,b,c", f"1,{LOW},{LIMIT}", f"2,{HIGH},{LIMIT}"),
        {"columns": ["B"], "capacity_column": "c"},
    ),
    "the flag's capacity wins": (table("time,used,capacity", f"{LOW},9", f"{HIGH},9"), {"capacity": LIMIT}),
    "decimal commas": (f"time;used;capacity\n{T};1,5 GiB;4.294.967.296\n{T + 60};2.147.483.648;4 GiB\n", {}),
    "date and time apart": (GRAFANA.replace('"Time"', "Date,Time").replace(" 12:", ",12:"), {}),
    "Grafana, formatted": (GRAFANA, {}),
    "Grafana, unformatted": (f'"Time","Value"\r\n{T}000,{LOW}\r\n{T + 60}000,{HIGH}', {"capacity": LIMIT}),
    "Grafana for Excel, older": ("\ufeffsep=;\r\n" + GRAFANA.replace(",", ";"), {}),
    "Grafana for Excel, newer": (GRAFANA.replace(",", "\t").encode("utf-16"), {}),
    "Grafana, series to rows": (
        f"Time,Metric,Value\n{T + 60},used,{HIGH}\n{T + 60},limit,{LIMIT}\n{T},used,{LOW}\n",
        {},
    ),
    "nvidia-smi": (
        "timestamp, index, memory.used [MiB], memory.total [MiB]\n"
        "2025/02/01 12:00:00.000, 0, 1536 MiB, 4096 MiB\n2025/02/01 12:01:00.000, 0, 2048 MiB, 4096 MiB\n",
        {},
    ),
    "Prometheus": (matrix(({}, LOW, HIGH)), {"capacity": LIMIT}),
    "Prometheus, by PowerShell": (matrix(({}, LOW, HIGH)).encode("utf-16"), {"capacity": LIMIT}),
    "promtool": (json.dumps(json.loads(matrix(({}, LOW, HIGH)))["data"]["result"]), {"capacity": LIMIT}),
    "Prometheus, free and size": (
        matrix(
            ({"__name__": "node_filesystem_avail_bytes"}, LIMIT - LOW, LIMIT - HIGH),
            ({"__name__": "node_filesystem_size_bytes"}, LIMIT, "NaN"),
        ),
        {},
    ),
}


@pytest.mark.parametrize(("content", "options"), SAME.values(), ids=SAME)
def test_reads_the_same_samples(read, content, options):
    assert list(read(content, **options).values()) == [EXPECTED]


SEVERAL = {
    "side by side": table("Time,a used,b used,b limit,a limit", "1Gi,2Gi,8Gi,4Gi", "1Gi,2Gi,8Gi,4Gi"),
    "named by their labels": table(
        'Time,"used{pod=""a""}","used{pod=""b""}","limit{pod=""b""}","limit{pod=""a""}"',
        *["1Gi,2Gi,8Gi,4Gi"] * 2,
    ),
    "a row each": f"time,host,used,capacity\n{T},a,1Gi,4Gi\n{T},b,2Gi,8Gi\n",
    "Prometheus": matrix(
        ({"__name__": "limit", "pod": "b", "job": "x"}, 8 * GIB, 8 * GIB),
        ({"__name__": "limit", "pod": "a", "job": "x"}, 4 * GIB, 4 * GIB),
        ({"__name__": "working_set", "pod": "a"}, GIB, GIB),
        ({"__name__": "working_set", "pod": "b"}, 2 * GIB, 2 * GIB),
    ),
}


@pytest.mark.parametrize("content", SEVERAL.values(), ids=SEVERAL)
def test_each_series_gets_its_own_capacity(read, content):
    firsts = [samples[0] for samples in read(content).values()]

    assert firsts == [(T, GIB, 3 * GIB, 4 * GIB), (T, 2 * GIB, 6 * GIB, 8 * GIB)]


def test_a_series_without_a_capacity_is_left_out_aloud(read):
    notes = []
    series = read(table("Time,RAM Used,Swap Used,RAM Total", "1Gi,0,4Gi", "1Gi,0,4Gi"), notes)

    assert list(series) == ["RAM Used"]
    assert "Swap Used" in notes[0]


@given(st.permutations(list(enumerate([4, 4, 8, 8, 4]))))
def test_a_capacity_that_changes_in_rows_of_any_order(read, rows):
    [samples] = read("time,used,limit\n" + "".join(f"{time},1Gi,{size}Gi\n" for time, size in rows)).values()

    assert [capacity // GIB for *_, capacity in samples] == [4, 4, 8, 8, 4]


@pytest.mark.parametrize(("column", "used"), [("used", 3 * GIB), ("free", 2 * GIB)])
def test_of_values_at_one_time_the_fullest_is_taken_aloud(read, column, used):
    notes = []
    [samples] = read(f"time,{column}\n0,3Gi\n0,2Gi\n", notes, capacity=LIMIT).values()

    assert samples == [(0, used, LIMIT - used, LIMIT)]
    assert "repeat a time" in notes[0]


def test_reserved_blocks_are_not_available(read):
    [samples] = read(table("time,size,used,avail", "10Gi,5Gi,4Gi", "10Gi,5Gi,4Gi")).values()

    assert samples[0] == (T, 5 * GIB, 4 * GIB, 10 * GIB)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("node_filesystem_avail_bytes", "volume"),
        ('{mountpoint="/"}', "volume"),
        ("RAM Used", "host"),
        ("DCGM_FI_DEV_FB_USED", "gpu"),
        ("memory.used [MiB]", "gpu"),
        ('{node="gpu-3"}', "host"),
        ('headroom_used_bytes{kind="neuron"}', "neuron"),
    ],
)
def test_a_name_tells_the_kind_of_pool(name, kind):
    assert kind_of(Stream.named(name, {})) == kind


def test_small_bare_numbers_keep_their_fractions(read):
    [samples] = read(table("time,used,capacity", "0.25,2", "1.5,2")).values()

    assert [used / NOMINAL_CAPACITY for _, used, _, _ in samples] == [0.125, 0.75]


def test_units_that_seem_to_differ_are_pointed_out(read):
    notes = []
    read(table("time,DCGM_FI_DEV_FB_USED", 14000, 15000), notes, capacity=16 * GIB)

    assert "--unit" in notes[0]


REFUSED = {
    "empty": ("", "no samples"),
    "no capacity": (table("time,used", 1, 2), "--capacity"),
    "no usage": (table("time,capacity", 1, 2), "no usage"),
    "no time": ("used,capacity\n1,2\n", "--time-column"),
    "a bad cell": (f"{CLEAN}{T + 90},lots,4\n", "line 4: 'lots'"),
    "negative": (f"{CLEAN}{T + 90},-5,4\n", "line 4: '-5'"),
    "a rate": (table("time,used,capacity", "1,2", "1 MiB/s,2"), "line 3"),
    "too many cells": (f"{CLEAN}{T + 90},1,234,4\n", "line 4 has 4 cells"),
    "day or month": ("time,used,capacity\n01/02/2025 12:00,1,2\n", "--date-order"),
    "thousands or decimals": (f"time;used;capacity\n{T};1.234;9\n", "--decimal-mark"),
    "no date": ("time,used,capacity\n12:00:00,1,2\n", "lacks part of its date"),
    "a shared zone name": ("time,used,capacity\n2025-02-01 12:00 CST,1,2\n", "--timezone"),
    "rounded by a spreadsheet": ("time,used,capacity\n1.73841E+12,1,2\n", "rounded"),
    "day numbers": ("time,used,capacity\n45689.5,1,2\n45689.501,1,2\n", "day numbers"),
    "two capacities": (table("time,used,limit,quota", "1,2,3", "1,2,3"), "--capacity-column"),
    "no calendar has it": ("time,used,capacity\n9999-12-31 23:59-23:00,1,2\n", "is not a time"),
    "next to no capacity": (table("time,used,capacity", "1,1e-320", "1,0"), "is 0"),
    "a workbook": (b"PK\x03\x04...", "save it as CSV"),
    "one endless line": ("x" * MIB, "longer than 1 MiB"),
    "one endless row": (CLEAN + ROWS * 100 + '"a\n",' * MIB, "a row is longer than 1 MiB"),
    "endless columns": ("a," * 20_000 + "\n", "more than 10,000 columns"),
    "an endless title": (table(f"time,used {'x' * 40_000},limit", "1,2", "1,2"), "32,768 characters"),
    "endless nesting": ('{"data":' + "[" * 100_000, "nested more than 32 levels"),
    "an endless string": ('{"data":"' + "x" * 2 * MIB, "longer than 1 MiB"),
    "endless labels": (matrix((dict.fromkeys(map(str, range(10_000)), "x"), 1, 2)), "32,768 characters"),
    "cut JSON": (matrix(({}, 1, 2))[:-9], "cut short"),
    "other JSON": ('{"panels": []}', "not the JSON of a Prometheus range query"),
    "an instant query": (matrix().replace("matrix", "vector"), "query_range"),
    "a failed query": ('{"status": "error", "error": "parse error"}', "parse error"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_refuses_with_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_are_whole_wherever_a_read_ends(read, monkeypatch, ending):
    monkeypatch.setattr("headroom.tools.replay.files.CHUNK_BYTES", 2)

    with pytest.raises(InputError, match="line 4: 'lots'"):
        read(f"{CLEAN}{T + 90},lots,4".replace("\n", ending).encode("utf-16"))


def test_a_later_row_settles_an_ambiguous_date_or_number(read):
    [samples] = read(
        "time;used;capacity\n01/02/2025 12:00;1,500 GiB;4 GiB\n13/02/2025 12:00;0,5 GiB;\n"
    ).values()

    assert samples[0] == EXPECTED[0]


TIMES = {
    f"{T}.0": {},
    f"{T}000000": {},
    f"{T}000000000": {},
    "20250201120000": {},
    "20250201T120000Z": {},
    "2025-02-01T13:00:00.000+01:00": {},
    "2025-02-01T17:30:00+0530": {},
    "2025-02-01 12:00:00,000": {},
    "2025-02-01 12:00:00 +0000 UTC": {},
    "2025-02-01 13:00:00": {"timezone": ZoneInfo("Europe/Berlin")},
    "2025-02-01 06:00 CST": {"timezone": ZoneInfo("America/Chicago")},
    "01.02.2025 12:00": {},
    "2/1/2025 12:00 PM": {"date_order": "mdy"},
    "25/02/01 12:00": {"date_order": "ymd"},
    "1 Feb 2025 12:00:00": {},
    "Sat Feb 01 2025 14:00:00 GMT+0200 (Eastern European Standard Time)": {},
}


@pytest.mark.parametrize("text", TIMES)
def test_spellings_of_one_moment(text):
    assert Times((), ReadOptions(**TIMES[text]), lambda: [text], float).parse(text) == T


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)),
    st.integers(-48, 56),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S.%f%z", "%b %d, %Y %I:%M:%S.%f %p %z", "%d.%m.%Y %H:%M:%S,%f %z"]),
)
def test_any_moment_comes_back(moment, quarter_hours, form):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=15 * quarter_hours)))
    text = moment.strftime(form)

    assert Times((), ReadOptions(), lambda: [text], float).parse(text) == pytest.approx(
        moment.timestamp(), abs=1e-5
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [("17.2 Bil", 17.2e9), ("512 K", 512e3), ("1.5 kB", 1500), ("1 234 567", 1234567), ("1.2e+9", 1.2e9)],
)
def test_grafana_units(text, size):
    number, unit = Amounts(None, ",", list).parse(text)

    assert number * (unit or 1) == size


CELLS = st.sampled_from(
    (
        f'time|used|free|limit|host||0|7|1e400|{"9" * 30}|5%|1,5|2 GiB|-1|"|²|{T}|2025-02-30 12:00|'
        "0001-01-01 00:00+23:00|13/13/2025|Jan 1|Metric|{|x y|1e-320"
    ).split("|")
)


@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=4), max_size=4), st.sampled_from(["", CLEAN[:19], CLEAN])
)
def test_any_table_is_read_or_refused(read, rows, above):
    try:
        series = read(above + "\n".join(map(",".join, rows)))
    except InputError:
        return
    for samples in series.values():
        assert samples == sorted(samples)
        assert all(min(sample[1:]) >= 0 for sample in samples)
