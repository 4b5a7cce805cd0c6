"""Error logs that outrun headroom, are deleted, or come and go with reloads."""

import threading

import pytest

from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.config.failures import MAX_LOGS, Failures
from headroom.config.schema import Config
from headroom.core.facts.logs import LoggedErrors, SkippedLog
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB
from headroom.sources.base import SourceError
from headroom.sources.discover import DaemonSources
from headroom.sources.logs import errors as error_logs
from headroom.sources.logs.errors import ErrorCounter, ErrorLogSource
from headroom.sources.logs.skim import ALL_CUES, MAIN_CUES, skim
from rigs.descriptors import open_files
from rigs.waiting import wait_for

OOM = b"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB.\n"
CHATTER = {
    "short lines": b"INFO request done prompt=lorem ipsum dolor sit amet\n",
    "long lines": b"INFO request done prompt=" + b"lorem ipsum " * 9000 + b"\n",
    "cues in every line": b"INFO GPU KV cache usage: 3.1%, memory allocated: 20 GiB, disk space left: 9G\n",
    "NULs": b"INFO request done \0\0\0\n",
}
COMMON_ERRORS = {
    OOM: "gpu_oom",
    b"RuntimeError: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate\n": "gpu_oom",
    b"terminate called after throwing an instance of 'std::bad_alloc'\n": "host_oom",
    b"java.lang.OutOfMemoryError: Java heap space\n": "host_oom",
    b"OSError: [Errno 28] No space left on device\n": "enospc",
    b"[error] 7#7: *1 client intended to send too large body: 2000000 bytes\n": "payload_too_large",
}


def filler(size, line=CHATTER["short lines"]):
    return line * (size // len(line) + 1)


def facts(source, kind):
    return [fact for fact in source.read(Snapshot(0)).facts if isinstance(fact, kind)]


@pytest.fixture
def log(tmp_path):
    """A followed log, and a way to make all of its lines appear at once."""
    source = ErrorLogSource(tmp_path / "server.log")
    source.read(Snapshot(0))

    def arrive(data):
        (tmp_path / "whole").write_bytes(data)
        (tmp_path / "whole").rename(tmp_path / "server.log")

    yield source, arrive
    source.close()


@pytest.mark.parametrize("chatter", CHATTER.values(), ids=CHATTER)
@pytest.mark.parametrize(("line", "cause"), COMMON_ERRORS.items())
def test_skimming_keeps_a_common_error_and_little_else(chatter, line, cause):
    kept = skim(filler(100_000, chatter) + line + filler(100_000, chatter), ALL_CUES)
    tally = ErrorCounter("log")
    tally.feed(kept)
    assert [(fact.cause, fact.count) for fact in tally.facts()] == [(cause, 1)]
    assert len(kept) < 20_000


def test_skimming_keeps_whole_lines_and_nothing_without_a_cue():
    assert skim(filler(MIB)) == skim(b"") == b""
    kept = skim(OOM + filler(MIB) + OOM, MAIN_CUES)
    assert set(kept.splitlines(True)) == {OOM, CHATTER["short lines"], b"\n"}
    assert kept.count(OOM) == 2


def test_an_error_in_the_middle_of_a_flood_is_found_and_the_skimming_reported(log, monkeypatch):
    monkeypatch.setattr(error_logs, "SCAN_SECONDS", 0)
    monkeypatch.setattr(error_logs, "ROUND_SECONDS", 3600)
    source, arrive = log
    arrive(data := filler(8 * MIB) + OOM + filler(8 * MIB))
    # The first chunk is scanned in full.
    wait_for(lambda: 0 < len(data) - facts(source, SkippedLog)[0].skipped_bytes <= error_logs.CHUNK_BYTES)
    assert [(fact.cause, fact.count) for fact in facts(source, LoggedErrors)] == [("gpu_oom", 1)]
    assert "was searched only for common errors" in source.read(Snapshot(0)).notes[0]


def test_a_log_too_fast_to_skim_is_skipped_to_its_newest_lines(log, monkeypatch):
    monkeypatch.setattr(error_logs, "SCAN_SECONDS", 0)
    monkeypatch.setattr(error_logs, "ROUND_SECONDS", 0)
    source, arrive = log
    arrive(filler(16 * MIB) + OOM)
    wait_for(lambda: facts(source, LoggedErrors))
    assert 14 * MIB < facts(source, SkippedLog)[0].skipped_bytes < 17 * MIB
    assert "was skipped unread" in source.read(Snapshot(0)).notes[-1]


def test_a_deleted_log_is_read_and_closed_with_no_sample_taken(log, tmp_path):
    source, arrive = log
    arrive(filler(MIB) + OOM)
    wait_for(lambda: open_files(tmp_path / "server.log"))
    (tmp_path / "server.log").unlink()
    wait_for(lambda: not open_files(tmp_path))
    wait_for(lambda: facts(source, LoggedErrors))


def test_a_log_removed_and_restored_by_reloads_counts_its_next_error(tmp_path):
    path = tmp_path / "server.log"
    config, sources = Config(failures=Failures(logs=(path,))), DaemonSources()
    analysis = FailureAnalysis(config.failures.readiness)

    def follow_until_an_error(now):
        [source] = [source for source in sources.for_config(config) if source.name == f"log:{path}"]
        before = facts(source, LoggedErrors)
        with path.open("ab") as file:
            file.write(OOM)
        wait_for(lambda: facts(source, LoggedErrors) != before)
        view, _ = analysis.update(Snapshot(now, facts=tuple(facts(source, LoggedErrors))))
        source.close()
        sources.for_config(Config())
        analysis.update(Snapshot(now + 1))
        return view.totals["gpu_oom"]

    assert [follow_until_an_error(now) for now in (0, 1000)] == [1, 2]


def test_many_logs_that_flood_at_once_hold_few_large_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(error_logs, "FAR_BEHIND_BYTES", MIB)
    held, release = [], threading.Event()

    def hold(chunk, _cues):
        held.append(len(chunk))
        release.wait()
        return b""

    monkeypatch.setattr(error_logs, "skim", hold)
    (tmp_path / "flood").write_bytes(filler(4 * MIB))
    paths = [tmp_path / f"{number}.log" for number in range(MAX_LOGS)]
    sources = [ErrorLogSource(path) for path in paths]
    try:
        for source, path in zip(sources, paths, strict=True):
            source.read(Snapshot(0))
            path.hardlink_to(tmp_path / "flood")
        wait_for(lambda: len(held) == MAX_LOGS)
        assert sum(held) < 8 * MIB
    finally:
        release.set()
        for source in sources:
            source.close()


def test_a_log_that_stays_missing_is_not_healthy_until_it_appears(log):
    source, arrive = log
    assert source.read(Snapshot(600)).notes == ["the file does not exist yet"]
    with pytest.raises(SourceError, match="check the path"):
        source.read(Snapshot(1000))
    arrive(OOM)
    wait_for(lambda: facts(source, LoggedErrors))
    assert source.read(Snapshot(5000)).notes == []
