import os
import random
import subprocess
import tracemalloc

import pytest

from headroom.config.volumes import Budget
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import KIB, MIB
from headroom.sources.base import SourceError
from headroom.sources.volumes import budgets, tree_usage
from headroom.sources.volumes.budgets import BudgetSource, disk_usage
from headroom.sources.volumes.tree_usage import MAX_OPEN_DIRECTORIES, InodeSet, UsageCount
from rigs.descriptors import open_files

NOW = Snapshot(0)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_inode_set_agrees_with_a_set():
    generator, ours, plain = random.Random(1), InodeSet(), set()
    inodes = [generator.getrandbits(generator.choice([12, 28, 40, 64])) for _ in range(20_000)]
    for inode in inodes * 2:
        assert ours.add(inode) == (inode not in plain)
        plain.add(inode)
    assert ours.size == len(plain)


@pytest.mark.parametrize(("first", "bytes_each"), [(1, 2), (2**63, 8)])
def test_hard_links_take_a_few_bytes_each(first, bytes_each):
    inodes, count = InodeSet(), 100_000
    assert peak_bytes(lambda: all(map(inodes.add, range(first, first + count)))) < MIB + count * bytes_each


def test_a_deep_tree_with_links_agrees_with_du_and_holds_few_descriptors(tmp_path):
    folder = tmp_path
    for level in range(3 * MAX_OPEN_DIRECTORIES):
        (folder := folder / "d").mkdir()
        (folder / "file").write_bytes(b"x" * 5000)
        os.link(folder / "file", tmp_path / str(level))
    count, most_open = UsageCount(str(tmp_path)), 0
    while (used := count.advance(0)) is None:
        most_open = max(most_open, len(open_files(tmp_path)))
    assert used == int(subprocess.check_output(["du", "-sxB1", tmp_path]).split()[0])
    assert most_open == MAX_OPEN_DIRECTORIES


def test_many_directories_are_not_held_in_memory(tmp_path):
    for number in range(3000):
        os.mkdir(f"{tmp_path}/{number}")
    assert peak_bytes(lambda: disk_usage(str(tmp_path))) < 50 * KIB


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_usage, "MAX_ENTRIES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    with pytest.raises(SourceError, match="more than 2 files"):
        BudgetSource(Budget(path=tmp_path, size=MIB)).read(NOW)


@pytest.fixture
def slow_budget(namespace, tmp_path, monkeypatch):
    """A budget on a filesystem of its own, whose every count is taken to be slow."""
    monkeypatch.setattr(budgets, "SLOW_PERIOD_SECONDS", 0)
    namespace.tmpfs(tmp_path / "volume", 64 * MIB)
    cache = namespace.path(tmp_path / "volume") / "cache"
    cache.mkdir()
    (cache / "old").touch()
    return cache, BudgetSource(Budget(path=cache, size=10 * MIB), patience_seconds=0)


def test_a_budget_is_unknown_until_counted_and_a_large_write_brings_a_count(slow_budget):
    cache, source = slow_budget
    first = source.read(NOW)
    assert (first.pools, first.unknown_pools) == ((), [PoolId("volume", source.name)])
    counted = source.read(NOW)
    [trigger] = counted.children
    trigger.read(NOW)
    assert counted.pools[0].used == 0
    assert source.period > 0

    (cache / "big").write_bytes(b"x" * 5 * MIB)
    trigger.read(NOW)
    assert source.period == 0
    assert source.read(NOW).unknown_pools
    assert source.read(NOW).pools[0].used == 5 * MIB

    (cache / "more").write_bytes(b"x" * 2 * MIB)
    trigger.read(NOW)
    assert source.read(NOW).pools[0].used == 7 * MIB  # A fill that goes on stays in view.


def test_a_neighbours_writes_do_not_keep_a_budget_counting(slow_budget):
    cache, source = slow_budget
    source.read(NOW)
    [trigger] = source.read(NOW).children
    for number in range(6):
        (cache.parent / str(number)).write_bytes(b"x" * 2 * MIB)
        trigger.read(NOW)
        while not (pools := source.read(NOW).pools):
            pass
        assert pools[0].used == 0
    routine_period = source.period
    (cache.parent / "last").write_bytes(b"x" * 2 * MIB)
    trigger.read(NOW)
    assert source.period == routine_period
