import threading

import pytest

from headroom.core.clock import Clock
from headroom.core.errors import InputError
from headroom.core.pools import Pool, PoolId
from headroom.core.workers import Holding, Worker
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.procfs import KernelFormatError
from headroom.sources.sampler import Sampler
from rigs.waiting import wait_for


class Scripted(Source):
    def __init__(self, name, **reading):
        self.name, self.reading = name, reading
        self.pool = PoolId("gpu", name)
        self.reads, self.error, self.closed = 0, None, False
        self.may_answer = threading.Event()
        self.may_answer.set()

    def read(self, latest):
        self.reads += 1
        self.may_answer.wait()
        if self.error:
            raise self.error
        return Reading(pools=[Pool(self.pool, 10, self.reads, 10 - self.reads)], **self.reading)

    def close(self):
        self.closed = True


@pytest.fixture
def sampler_of():
    made = []
    yield lambda *sources: made.append(Sampler(sources, Clock())) or made[-1]
    for sampler in made:
        sampler.close()


def test_a_hung_source_is_called_once_goes_down_alone_and_heals(sampler_of):
    hung, other = Scripted("hung"), Scripted("other")
    hung.deadline = 0.5
    sampler = sampler_of(hung, other)
    sampler.sample(patience=30)
    hung.may_answer.clear()

    snapshot = wait_for(lambda: (s := sampler.sample()).is_down("hung") and s)

    assert hung.reads == 2
    assert other.reads > 2
    assert (set(snapshot.pools), snapshot.unknown_pools) == ({other.pool}, {hung.pool})
    hung.may_answer.set()
    wait_for(lambda: hung.pool in sampler.sample().pools)


def test_a_failing_source_is_unknown_and_its_children_are_still_read(sampler_of):
    child = Scripted("child")
    parent = Scripted("parent", children=[child])
    sampler = sampler_of(parent)
    assert set(sampler.sample(patience=30).pools) == {parent.pool, child.pool}
    parent.error = PermissionError(13, "Permission denied", "/a\nb")

    snapshot = sampler.sample(patience=30)

    assert snapshot.sources["parent"].error == "/a\\nb: Permission denied"
    assert snapshot.unknown_pools == {parent.pool}
    assert snapshot.pools[child.pool].used == 2


def test_a_child_that_is_no_longer_listed_is_closed_and_forgotten(sampler_of):
    child = Scripted("child")
    parent = Scripted("parent", children=[child])
    sampler = sampler_of(parent)
    sampler.sample(patience=30)
    parent.reading = {}

    snapshot = sampler.sample(patience=30)

    assert child.closed
    assert (set(snapshot.sources), snapshot.unknown_pools) == ({"parent"}, set())


def test_a_reading_between_periods_keeps_its_time(sampler_of):
    slow = Scripted("slow")
    slow.period = 3600
    sampler = sampler_of(slow)

    first, second = sampler.sample(patience=30), sampler.sample(patience=30)

    assert second.read_at == first.read_at
    assert sampler.sample(patience=30, everything=True).pools[slow.pool].used == 2


def test_holdings_go_to_the_worker_that_owns_the_process(sampler_of):
    gpu = PoolId("gpu", "0")
    holdings = [Holding(gpu, 7, 1), Holding(gpu, 8, 2), Holding(gpu, 9, 4)]
    source = Scripted("0", workers=[Worker("w-0", None, 7, 100, pids=(7, 8))], holdings=holdings)

    assert sampler_of(source).sample(patience=30).shares[gpu] == {"w-0": 3}


ERRORS = {
    "unexpected": (ValueError("invalid literal for int(): 'a private prompt'"), "ValueError"),
    "OSError without a number": (OSError("a private prompt"), "OSError"),
    "written for the user": (SourceError("install the driver"), "install the driver"),
    "bad input": (InputError("/models: too many files"), "/models: too many files"),
    "kernel file": (KernelFormatError("the kernel does not report anon"), "the kernel does not report anon"),
}


@pytest.mark.parametrize(("error", "shown"), ERRORS.values(), ids=ERRORS)
def test_an_unexpected_error_is_shown_by_its_type_alone(sampler_of, error, shown):
    source = Scripted("failing")
    source.error = error

    assert sampler_of(source).sample(patience=30).sources["failing"].error == shown
