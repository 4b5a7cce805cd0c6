import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from headroom.metrics.families import counter, exposition, gauge, histogram
from rigs.prometheus import promtool_check_metrics

AWKWARD = st.text(st.sampled_from('ab"\\\n{},= #é'), max_size=12)


@given(AWKWARD, st.floats(allow_nan=False) | st.integers(0, 2**53) | st.booleans())
def test_any_label_and_value_read_back(label, value):
    text = exposition([gauge("x", "X.", [({"pool": label}, value)])]).decode()

    [family] = text_string_to_metric_families(text)

    assert [(sample.labels, sample.value) for sample in family.samples] == [({"pool": label}, value)]


@pytest.mark.extended
def test_prometheus_accepts_each_type_and_empty_families_are_left_out():
    text = exposition(
        [
            gauge("nothing", "Nothing.", []),
            counter("kills", "Kills.", [({}, 2)]),
            histogram("size_bytes", "Sizes.", (10, 100), [({"endpoint": "/"}, (1, 0, 2), 905)]),
        ]
    ).decode()

    promtool_check_metrics(text)
    assert [line for line in text.splitlines() if not line.startswith("#")] == [
        "headroom_kills_total 2.0",
        'headroom_size_bytes_bucket{endpoint="/",le="10"} 1.0',
        'headroom_size_bytes_bucket{endpoint="/",le="100"} 1.0',
        'headroom_size_bytes_bucket{endpoint="/",le="+Inf"} 3.0',
        'headroom_size_bytes_count{endpoint="/"} 3.0',
        'headroom_size_bytes_sum{endpoint="/"} 905.0',
    ]
    assert "nothing" not in text


def test_a_name_that_is_not_utf8_does_not_fail_the_scrape():
    assert b'headroom_x{pool="/a?"} 1' in exposition([gauge("x", "X.", [({"pool": "/a\udcff"}, 1)])])
