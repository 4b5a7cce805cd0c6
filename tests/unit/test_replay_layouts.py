"""Tables that hold several series, told apart by a column of any title or in InfluxDB's ways."""

from contextlib import closing
from itertools import product

import pytest

from headroom.core.errors import InputError
from headroom.core.units import GIB
from headroom.tools.replay.files import FileInput
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.recording import Recording
from headroom.tools.replay.series import join_series

T = 1738411200
MINUTES = range(120)  # So that one series alone fills the lines from which the layout is found.
USED = {"0": GIB, "1": 3 * GIB}
EXPECTED = [[(T + 60 * n, used + n, 4 * GIB - used - n, 4 * GIB) for n in MINUTES] for used in USED.values()]
BY_TIME = [(name, n) for n in MINUTES for name in USED]
BY_SERIES = sorted(BY_TIME)
RANGE = "2025-02-01T11:00:00Z,2025-02-01T15:00:00.5Z"


def iso(minute):
    return f"2025-02-01T{12 + minute // 60}:{minute % 60:02}:00Z"


@pytest.fixture
def read(tmp_path):
    def read_series(content, **given):
        (tmp_path / "input").write_text(content)
        options = ReadOptions(**given)
        with closing(Recording()) as recording:
            FileInput(str(tmp_path / "input"), options).read(recording, lambda share: None)
            series = join_series(recording, options)
            return [list(one.samples) for one in series], {one.kind for one in series}, recording.notes

    return read_series


def rows_under(title, order, spell=str):
    rows = (f"{T + 60 * n},{spell(name)},{USED[name] + n},{4 * GIB}\n" for name, n in order)
    return f"time,{title},used,total\n{''.join(rows)}"


@pytest.mark.parametrize("order", [BY_TIME, BY_SERIES], ids=["by time", "by series"])
@pytest.mark.parametrize("title", ["gpuid", "GPUID", "gpu_id", "Device ID", "local_rank", "cardno", "series"])
def test_a_number_that_names_a_device_splits_the_rows(read, title, order):
    assert read(rows_under(title, order))[0] == EXPECTED


@pytest.mark.parametrize(
    ("title", "spell"), [("carte", str), ("path", "/mnt/{}".format), ("pid", "4071{}".format)]
)
def test_so_does_any_column_that_tells_rows_of_one_time_apart(read, title, spell):
    assert read(rows_under(title, BY_TIME, spell))[0] == EXPECTED


def test_rows_that_cannot_be_told_apart_say_how_to(read):
    samples, _, notes = read(rows_under("carte", BY_SERIES))

    assert len(samples) == 1
    assert "'carte'" in notes[0]
    assert "the title `series`" in notes[1]


def test_a_pid_is_no_pool_and_a_restart_splits_nothing(read):
    rows = "".join(f"{T + 60 * n},{4000 + n // 50},{GIB + n}\n" for n in MINUTES)

    assert read(f"time,pid,memory\n{rows}", capacity=4 * GIB)[0] == EXPECTED[:1]


def fields_of(name, n):
    used = USED[name] + n
    return {
        "driver": "550.54 beta",
        "free": 7,
        "available": 4 * GIB - used,
        "available_percent": 50,
        "pid": 4071,
        "total": 4 * GIB,
        "used": used,
        "used_percent": 50,
    }


def flux(annotated):
    text = ""
    for table, (name, field) in enumerate(product(USED, fields_of("0", 0))):
        if annotated:
            text += "\n#group,false,false,true,true,false,false,true,true,true\n"
            text += (
                "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,long,string,string,"
            )
            text += "string\n#default,_result,,,,,,,,\n"
        if annotated or not table:
            text += ",result,table,_start,_stop,_time,_value,_field,_measurement,slot\n"
        for n in MINUTES:
            text += f",,{table},{RANGE},{iso(n)},{fields_of(name, n)[field]},{field},disk,{name}\n"
    return text


def wide(header, start):
    rows = (f"{start(name, n)},{','.join(map(str, fields_of(name, n).values()))}\n" for name, n in BY_SERIES)
    return f"{header},{','.join(fields_of('0', 0))}\n{''.join(rows)}"


INFLUX = {
    "annotated": flux(annotated=True),
    "plain": flux(annotated=False),
    "pivoted": "#group,false,false,true,true,false,true,true\n"
    + wide(
        ",result,table,_start,_stop,_time,_measurement,slot",
        lambda name, n: f",,{name},{RANGE},{iso(n)},disk,{name}",
    ),
    "InfluxQL, grouped": wide(
        "name,tags,time", lambda name, n: f'disk,"host=a,path=/my\\ disk/{name}",{T + 60 * n}000000000'
    ),
    "InfluxQL, tags as columns": wide("name,time,host", lambda name, n: f"disk,{iso(n)},box-{name}"),
}


@pytest.mark.parametrize("content", INFLUX.values(), ids=INFLUX)
def test_influxdb_gives_one_series_for_each_pool(read, content):
    samples, kinds, notes = read(content)

    assert (samples, kinds) == (EXPECTED, {"volume"})
    assert "left out" in notes[0]
    assert "'pid'" in notes[0]


def test_a_field_is_chosen_as_a_column_is(read):
    content = INFLUX["plain"].replace(",used,", ",held,")

    assert read(content, columns=["held"])[0] == EXPECTED
    with pytest.raises(InputError, match="no column or field 'hold', only 'driver'"):
        read(content, columns=["hold"])


def test_a_file_of_nothing_but_pids_is_refused(read):
    with pytest.raises(InputError, match="no field holds usage: 'pid'"):
        read(f",result,table,_time,_value,_field\n,,0,{iso(0)},4071,pid\n", capacity=GIB)
