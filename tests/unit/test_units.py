import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.text import printable, url_origin
from headroom.core.units import format_duration, format_size, parse_duration, parse_size

SIZES = {
    "14.58GiB": 15655155793,
    "1Gi": 2**30,
    "200MB": 200_000_000,
    "200 mb": 200_000_000,
    "1G": 10**9,
    " 512 MiB ": 2**29,
    "1048576": 2**20,
    "129e6": 129_000_000,
    "12 bytes": 12,
}
DURATIONS = {"250ms": 0.25, "15s": 15, "1h": 3600, "1h30m": 5400, "2 Days": 172800, "0.5": 0.5}


@pytest.mark.parametrize(("text", "size"), SIZES.items())
def test_reads_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(("text", "seconds"), DURATIONS.items())
def test_reads_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "GiB", "-1", "1,5GB", "1.2.3", "nan", "9999999PiB", "1" * 100, "5 s"])
def test_refuses_what_is_not_a_size(text):
    with pytest.raises(ValueError, match="size"):
        parse_size(text)


@pytest.mark.parametrize("text", ["", "s", "-1s", "1,5s", "inf", "1 fortnight", "99999w", "1h30"])
def test_refuses_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(st.integers(0, 2**59))
def test_a_printed_size_reads_back_to_three_figures(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.006)


@given(st.floats(1, 1e8))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.34)


@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_one_encodable_line(text):
    shown = printable(text)
    assert shown.encode().decode().isprintable()
    assert printable(shown) == shown


@pytest.mark.parametrize(
    "url",
    [
        "https://me:secret@host:1/secret?secret",
        "secret",
        "http://[secret",
        "https://me:secret/x@host:1",
        "https://me:123#secret@host:1",
    ],
)
def test_a_url_is_shown_without_its_secrets(url):
    assert url_origin(url) in ("https://host:1", "the URL")
