import os
import shutil
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.sources.base import SourceError
from headroom.sources.logs.follow import CHUNK_BYTES, MAX_LINE_BYTES, MAX_OPEN_FILES, LogFollower
from headroom.sources.logs.open_log import LineBuffer
from rigs.descriptors import open_files
from rigs.waiting import wait_for


@pytest.fixture
def path(tmp_path):
    return tmp_path / "server.log"


@pytest.fixture
def follower(path):
    follower = LogFollower(path)
    yield follower
    follower.close()


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def drain(follower):
    return b"".join(follower.read())


def test_skips_history_but_not_the_line_being_written(path, follower):
    append(path, b"old\nhal")
    assert drain(follower) == b""
    append(path, b"f\nnew\n")
    assert drain(follower) == b"half\nnew\n"
    assert drain(follower) == b""


def test_reads_history_when_asked(path):
    append(path, b"old\n")
    follower = LogFollower(path, from_start=True)
    assert drain(follower) == b"old\n"
    follower.close()


def test_reads_all_of_a_file_whose_folder_appears_later(tmp_path):
    follower = LogFollower(tmp_path / "logs" / "server.log")
    assert (drain(follower), follower.missing) == (b"", True)
    follower.path.parent.mkdir()
    append(follower.path, b"first\n")
    assert (drain(follower), follower.missing) == (b"first\n", False)
    follower.close()


def test_keeps_reading_a_renamed_file_until_its_writer_reopens(path, follower):
    with open(path, "ab", buffering=0) as writer:
        drain(follower)
        writer.write(b"a\n")
        path.rename(f"{path}.1")
        append(path, b"b\n")
        assert drain(follower) == b"a\nb\n"
        writer.write(b"late\n")
        assert drain(follower) == b"late\n"


def test_a_file_rotated_twice_between_polls_is_still_read(path, follower):
    drain(follower)
    append(path, b"a\n")
    deadline = time.monotonic() + 30
    while str(path) not in open_files():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    path.rename(f"{path}.1")
    append(path, b"b\n")
    assert drain(follower) == b"a\nb\n"


def test_truncation_is_seen_even_when_the_file_has_grown_back(path, follower):
    append(path, b"old\n")
    drain(follower)
    path.write_bytes(b"longer than before\n")
    assert drain(follower) == b"longer than before\n"


def test_skips_the_hole_left_by_a_writer_that_does_not_append(path, follower):
    with open(path, "wb", buffering=0) as writer:
        writer.write(b"old line\n" * 100_000)
        drain(follower)
        os.truncate(path, 0)
        writer.write(b"new\n")
    assert drain(follower) == b"new\n"


def test_lets_go_of_a_deleted_file(path, follower):
    path.touch()
    drain(follower)
    append(path, b"last words")
    path.unlink()
    assert drain(follower) == b"last words\n"
    assert not [name for name in open_files() if name.startswith(str(path))]


def test_lets_go_of_a_deleted_file_while_its_reader_is_stuck(path, follower):
    drain(follower)
    data = b"".join(b"line %d\n" % number for number in range(200_000))
    append(path, data)
    stuck = follower.read()
    first = next(stuck)
    path.unlink()
    wait_for(lambda: not open_files(path.parent))
    rest = b"".join(stuck)
    assert rest.startswith(b"line ")
    assert data.endswith(rest)
    assert len(first) + follower.skipped_bytes + len(rest) == len(data)


def test_a_deleted_file_gets_no_grace_on_a_tight_volume(namespace, tmp_path):
    namespace.tmpfs(tmp_path / "volume", 2**22)
    follower = LogFollower(namespace.path(tmp_path / "volume") / "server.log")
    drain(follower)
    append(follower.path, b"a line\n" * 200_000)
    follower.unread_bytes()
    follower.path.unlink()
    follower.unread_bytes()
    volume = os.statvfs(follower.path.parent)
    assert volume.f_bfree == volume.f_blocks
    assert len(drain(follower)) + follower.skipped_bytes == 7 * 200_000
    follower.close()


def test_rotations_that_nobody_reads_hold_few_files(path, follower):
    drain(follower)
    for number in range(3 * MAX_OPEN_FILES):
        append(path, b"line %d\n" % number)
        follower.unread_bytes()
        path.rename(f"{path}.{number}")
    assert len(open_files(path.parent)) == MAX_OPEN_FILES
    assert drain(follower) == b"".join(b"line %d\n" % number for number in range(3 * MAX_OPEN_FILES))


def test_skipping_ahead_resumes_at_a_line_and_counts_every_byte(path, follower):
    drain(follower)
    data = b"".join(b"line %d\n" % number for number in range(200_000))
    append(path, data)
    follower.skip_ahead(1000)
    rest = drain(follower)
    assert rest.startswith(b"line ")
    assert 1000 <= len(rest) < 1020
    assert data[follower.skipped_bytes :] == rest


def test_a_closed_follower_opens_nothing_more(path, follower):
    append(path, b"a\n")
    drain(follower)
    follower.close()
    append(path, b"b\n")
    assert (drain(follower), open_files(path.parent)) == (b"", [])


def test_a_backlog_comes_in_bounded_chunks_over_several_reads(path, follower):
    drain(follower)
    data = b"".join(b"line %d\n" % number for number in range(200_000))
    append(path, data)
    first = list(follower.read(max_bytes=CHUNK_BYTES))
    assert sum(map(len, first)) <= 2 * CHUNK_BYTES
    chunks = first + list(follower.read())
    assert b"".join(chunks) == data
    assert all(chunk.endswith(b"\n") and len(chunk) <= CHUNK_BYTES + MAX_LINE_BYTES for chunk in chunks)


def test_refuses_a_pipe(path, follower):
    os.mkfifo(path)
    with pytest.raises(SourceError, match="not a regular file"):
        drain(follower)


def test_an_endless_line_is_not_held_in_memory():
    assert LineBuffer().feed(b"x" * (MAX_LINE_BYTES + 1)) == b"x" * (MAX_LINE_BYTES + 1) + b"\n"


@settings(max_examples=30, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from(["none", "rename", "copy"])), max_size=8))
def test_rotation_loses_and_repeats_nothing(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("logs") / "server.log"
    follower = LogFollower(path)
    path.touch()
    drain(follower)
    written, seen = [], b""

    def write(count):
        for _ in range(count):
            written.append(b"line %d\n" % len(written))
            append(path, written[-1])

    for step, (unread, rotation) in enumerate(steps):
        write(1)
        seen += drain(follower)
        write(unread)
        if rotation == "rename":
            path.rename(f"{path}.{step}")
        elif rotation == "copy":
            shutil.copy(path, f"{path}.{step}")
            os.truncate(path, 0)
        write(unread)
        seen += drain(follower)
    follower.close()
    assert seen == b"".join(written)
