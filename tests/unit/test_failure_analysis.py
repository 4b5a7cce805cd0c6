import pytest

from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.failures.previous_run import PreviousRun
from headroom.analysis.failures.text import TERMINATION_MESSAGE_BYTES, termination_message
from headroom.config.failures import Readiness
from headroom.core.evidence import Evidence
from headroom.core.facts.command import WrappedCommand
from headroom.core.facts.logs import LoggedErrors
from headroom.core.facts.memory import OomKills
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import GIB, MIB
from headroom.core.workers import Worker

POD = PoolId("cgroup", "/pod")
DISK = PoolId("volume", "/data")
PIDS = {"launcher": 1, "shard": 2}


class Machine:
    """Change its attributes, then let time pass."""

    def __init__(self, previous=None, limited=True):
        self.analysis = FailureAnalysis(Readiness(), previous)
        self.time = 1000.0
        self.capacity = {HOST_MEMORY: 64 * GIB, DISK: 10 * GIB} | ({POD: 8 * GIB} if limited else {})
        self.others = {HOST_MEMORY: GIB, DISK: GIB, POD: 0}
        self.kills = {pool: 5 for pool in self.capacity if pool != DISK}
        self.workers = {"launcher": 10 * MIB, "shard": GIB}
        self.command = None
        self.lines = {}
        self.news = []
        self.down = None  # The name of a source.

    def tick(self, samples=1, interval=1.0, **options):
        for _ in range(samples):
            self.time += interval
            self.view, self.findings = self.analysis.update(self._snapshot(), **options)
            self.news += self.view.news
        return self

    def load(self, gib_a_second, seconds):
        for _ in range(seconds):
            self.workers["shard"] += int(gib_a_second * GIB)
            self.tick()
        return self

    def count_kill(self, *pools):
        for pool in pools:
            self.kills[pool] += 1

    def log(self, cause, certainty="certain"):
        self.lines.setdefault(cause, []).append(Evidence(cause, {}, "an error", certainty))

    @property
    def ready(self):
        return self.view.readiness.is_ready(self.time)

    @property
    def counted(self):
        return {cause: count for cause, count in self.view.totals.items() if count}

    def _snapshot(self):
        cgroup = POD if POD in self.capacity and self.down != "cgroup" else None
        pools = {}
        for pool, capacity in self.capacity.items():
            used = self.others[pool] + (0 if pool == DISK else sum(self.workers.values()))
            pools[pool] = Pool(pool, capacity, used, capacity - used)
        facts = [OomKills(pool, count) for pool, count in self.kills.items()]
        unknown = frozenset({HOST_MEMORY} if self.down == "host" else ())
        pools = {pool: reading for pool, reading in pools.items() if pool not in unknown}
        facts = [fact for fact in facts if fact.pool not in unknown]
        facts += [LoggedErrors("the log", c, len(lines), tuple(lines)) for c, lines in self.lines.items()]
        return Snapshot(
            self.time,
            pools,
            workers=tuple(
                Worker(name, None, PIDS[name], rss, pids=(PIDS[name],), cgroup=cgroup)
                for name, rss in self.workers.items()
                if self.down != "workers"
            ),
            unknown_pools=unknown,
            sources={self.down: SourceHealth("no answer within 5 s", 5)} if self.down else {},
            shares={pool: dict(self.workers) for pool in pools if pool != DISK},
            facts=(*facts, self.command),
        )


@pytest.mark.parametrize(
    "lag", [-1, 0, 1, 4], ids=["worker first", "together", "counter first", "a slow death"]
)
def test_names_the_largest_worker_that_vanished_beside_the_counter(lag):
    machine = Machine().tick(70).load(0.45, 15)
    steps = [machine.workers.clear, lambda: machine.count_kill(POD, HOST_MEMORY)]
    for step in steps[:: -1 if lag > 0 else 1]:
        step()
        machine.tick(abs(lag))
    [failure] = machine.tick(5).news
    assert (
        failure.summary
        == "Out of memory: the kernel killed worker shard at the 8.00 GiB memory limit of cgroup /pod."
    )
    assert (failure.certainty, len(failure.usage.samples)) == ("certain", 61)
    assert failure.remedies[0].startswith("Raise the memory limit. ")
    assert machine.counted == {"host_oom": 1}
    assert [finding.alert.name for finding in machine.findings] == ["HeadroomRanOut"]
    assert machine.tick(240).findings == []


@pytest.mark.parametrize("down", ["workers", "host"])
def test_a_kill_is_reported_though_the_shortage_held_up_a_source(down):
    machine = Machine(limited=False).tick().load(4, 15)
    machine.down = down
    machine.tick().count_kill(HOST_MEMORY)
    del machine.workers["shard"]
    machine.tick(8).down = None
    [failure] = machine.tick(3).news
    assert (failure.worker, failure.certainty) == ("shard", "likely")


def test_a_slow_death_on_a_full_host_is_waited_for():
    machine = Machine(limited=False).tick().load(4, 15)
    machine.count_kill(HOST_MEMORY)
    del machine.tick(4).workers["shard"]
    assert [failure.worker for failure in machine.tick(3).news] == ["shard"]


def test_the_last_sample_explains_a_launcher_that_exits_1():
    machine = Machine().tick().load(0.45, 15)
    machine.count_kill(POD, HOST_MEMORY)
    machine.workers, machine.command = {}, WrappedCommand(PIDS["launcher"], 5, returncode=1)
    [failure] = machine.tick(final=True).news
    assert (failure.worker, failure.evidence[-1]) == ("shard", "The command exited with status 1.")


def test_a_known_model_gives_the_limit_that_would_do():
    machine = Machine().tick().load(0.45, 15)
    machine.count_kill(POD, HOST_MEMORY)
    [failure] = machine.tick(final=True, needs={POD: 20 * GIB}).news
    assert failure.remedies[0] == "Raise the memory limit to 22Gi (the model needs up to 20.0 GiB)."


def test_a_dying_workers_last_reading_does_not_hide_it():
    machine = Machine().tick().load(0.45, 15)
    machine.count_kill(POD, HOST_MEMORY)
    machine.workers["shard"] = MIB
    machine.tick().workers.clear()
    assert machine.tick(3).news[0].worker == "shard"


def test_a_shortage_on_the_host_is_not_blamed_on_the_limit():
    machine = Machine()
    machine.others[HOST_MEMORY] = 62 * GIB
    machine.tick(3).count_kill(POD, HOST_MEMORY)
    del machine.workers["shard"]
    [failure] = machine.tick(3).news
    assert (failure.pool, failure.certainty) == (HOST_MEMORY, "certain")


NOT_OURS = {  # Limited, counters that rise, whether the shard goes, what is reported.
    "an exit": (True, (), True, []),
    "a stranger's kill": (False, (HOST_MEMORY,), False, []),
    "both, under a limit": (True, (HOST_MEMORY,), True, []),
    "both, with memory to spare": (False, (HOST_MEMORY,), True, ["possible"]),
}


@pytest.mark.parametrize(("limited", "counters", "goes", "expected"), NOT_OURS.values(), ids=NOT_OURS)
def test_what_is_not_the_servers_oom_is_not_counted(limited, counters, goes, expected):
    machine = Machine(limited=limited).tick(5)
    machine.count_kill(*counters)
    if goes:
        del machine.workers["shard"]
    assert [failure.certainty for failure in machine.tick(5).news] == expected
    assert (machine.counted, machine.findings) == ({}, [])


def test_a_kill_in_a_roomy_cgroup_that_others_share_is_not_counted():
    machine = Machine()
    machine.others[POD] = 3 * GIB
    machine.tick(5).count_kill(POD, HOST_MEMORY)
    assert [failure.certainty for failure in machine.tick(8).news] == ["possible"]
    assert machine.counted == {}


def test_a_command_that_exits_by_itself_is_not_the_victim():
    machine = Machine(limited=False)
    machine.command = WrappedCommand(PIDS["shard"], 5)
    machine.tick().load(4, 15).count_kill(HOST_MEMORY)
    machine.command = WrappedCommand(PIDS["shard"], 5, returncode=1)
    del machine.workers["shard"]
    assert machine.tick(final=True).news == []


@pytest.mark.parametrize(("kills_at_start", "expected"), [(4, ["likely"]), (5, [])])
def test_a_kill_before_the_first_sample(kills_at_start, expected):
    machine = Machine()
    machine.workers, machine.command = {}, WrappedCommand(1, kills_at_start, returncode=1)
    assert [failure.certainty for failure in machine.tick(final=True).news] == expected


@pytest.mark.parametrize("line_first", [True, False])
def test_a_full_volume_and_its_error_line_are_one_failure(line_first):
    machine = Machine().tick()
    steps = [lambda: machine.log("enospc"), lambda: machine.others.update({DISK: 10 * GIB})]
    for step in steps[:: 1 if line_first else -1]:
        step()
        machine.tick(2)
    [failure] = machine.view.reports
    assert (failure.basis, failure.pool, machine.counted) == ("volume", DISK, {"enospc": 1})
    assert "In the log: an error" in failure.evidence
    assert [finding.pool for finding in machine.findings] == [DISK]


def test_a_volume_counts_once_each_time_that_it_fills_and_never_fails_readiness():
    machine = Machine()
    for free in (0, 0, 5 * GIB, 0, MIB, 0, GIB, 0, GIB, 0):
        machine.others[DISK] = 10 * GIB - free
        machine.tick()
    assert (machine.counted, machine.ready) == ({"enospc": 3}, True)


def fail(machine, times, cause="gpu_oom", certainty="certain", apart=2.0):
    for _ in range(times):
        machine.log(cause, certainty)
        machine.tick(interval=apart)
    return machine


STAYS_READY = {
    "twice": {"times": 2},
    "one traceback": {"times": 8, "apart": 0.1},
    "now and then": {"times": 9, "apart": 40},
    "unconfirmed": {"times": 9, "certainty": "likely"},
    "a client's fault": {"times": 9, "cause": "payload_too_large"},
}


@pytest.mark.parametrize("errors", STAYS_READY.values(), ids=STAYS_READY)
def test_stays_ready(errors):
    assert fail(Machine(), **errors).ready


def test_recovers_without_traffic_and_relapses_at_once():
    machine = fail(Machine(), 3)
    assert (machine.ready, len(machine.news), machine.counted) == (False, 1, {"gpu_oom": 3})
    assert not machine.tick(29).ready
    assert machine.tick(40).ready
    assert not fail(machine, 1).ready
    assert fail(machine.tick(100), 1).ready


def test_a_stalled_sampler_cannot_keep_the_server_out():
    machine = fail(Machine(), 3)
    assert machine.view.readiness.is_ready(machine.time + 30)


ENDINGS = {  # Seconds of loading, same boot, counters that have risen since, the verdict.
    "the same cgroup counted it": (15, True, (POD, HOST_MEMORY), ["certain"]),
    "only the host did": (15, True, (HOST_MEMORY,), ["likely"]),
    "kill -9 when full": (15, True, (), []),
    "a neighbour, perhaps": (0, True, (HOST_MEMORY,), ["possible"]),
    "a reboot when full": (15, False, (), ["possible"]),
    "a reboot": (0, False, (), []),
}


@pytest.mark.parametrize(("seconds", "same_boot", "risen", "expected"), ENDINGS.values(), ids=ENDINGS)
def test_explains_a_sudden_end_at_the_next_start(seconds, same_boot, risen, expected):
    old = Machine().tick(3).load(0.45, seconds)
    new = Machine(PreviousRun((), old.analysis.last_minute(old.time), same_boot, old.time))
    new.time = old.time + 10
    new.count_kill(*risen)
    assert [failure.certainty for failure in new.tick(3).news] == expected
    assert bool(new.findings) == (expected in (["certain"], ["likely"]))


def test_a_kill_that_was_awaiting_its_verdict_is_left_for_the_next_start():
    old = Machine().tick().load(0.45, 15)
    old.count_kill(POD, HOST_MEMORY)
    assert old.tick().news == []
    new = Machine(PreviousRun((), old.analysis.last_minute(old.time), True, old.time))
    new.kills = old.kills
    assert [failure.worker for failure in new.tick().news] == ["shard"]


def test_the_termination_message_keeps_the_last_samples_that_fit():
    machine = Machine().tick(1200, interval=0.05)
    machine.count_kill(POD, HOST_MEMORY)
    message = termination_message(machine.tick(final=True).news[0])
    assert TERMINATION_MESSAGE_BYTES / 2 < len(message) <= TERMINATION_MESSAGE_BYTES
    assert message.startswith(b"Out of memory")
    assert message.endswith(b" +0.0s=1034\n")


def test_names_a_victim_last_seen_when_its_cgroup_could_not_be_read():
    machine = Machine().tick(70).load(0.45, 15)
    machine.down = "cgroup"
    machine.count_kill(POD, HOST_MEMORY)
    machine.tick().workers.clear()

    [failure] = machine.tick(8).news

    assert failure.worker == "shard"


@pytest.mark.parametrize(("cause", "pool"), [("host_oom", POD), ("enospc", DISK)])
def test_a_logged_failure_that_was_foreseen_joins_that_pools_page_with_its_remedy(cause, pool):
    machine = Machine().tick()
    machine.log(cause)
    [finding] = machine.tick(shortages={pool: ("Shorten the context.",)}).findings
    assert (finding.pool, finding.remedies) == (pool, ("Shorten the context.",))


def test_a_request_that_is_larger_than_a_pool_with_room_is_that_pools():
    machine = Machine(limited=False).tick()
    machine.lines["host_oom"] = [Evidence("host_oom", {"requested_bytes": 86 * GIB}, "an error", "likely")]
    assert machine.tick().findings[0].pool == HOST_MEMORY


def test_a_kv_cache_that_was_refused_its_memory_is_not_a_second_failure():
    machine = Machine().tick()
    machine.log("kv_cache")
    machine.log("host_oom")
    assert machine.tick(30).counted == {"host_oom": 1}
    machine.log("kv_cache")
    assert machine.tick().counted == {"host_oom": 1, "kv_cache": 1}
