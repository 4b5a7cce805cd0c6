from headroom.config.workers import WorkerPattern, Workers
from headroom.sources.workers.names import WorkerRegistry
from headroom.sources.workers.processes import Process

OWN_PID = 999
GUNICORN = ("/usr/bin/python3", "/usr/bin/gunicorn", "app:app")


def table(*rows):
    return {
        pid: Process(pid, parent, pid, argv[0].rpartition("/")[2][:15], argv) for pid, parent, argv in rows
    }


def names(roster, *rows):
    return {member.process.pid: member.name for member in roster.update(table(*rows), OWN_PID)}


def roster_of(variables=None, **settings):
    return WorkerRegistry(Workers(**settings), lambda pid, name: (variables or {}).get(pid))


def test_a_restarted_worker_takes_the_name_that_was_freed():
    roster = roster_of()
    before = names(roster, (10, 1, GUNICORN), (11, 10, GUNICORN), (12, 10, GUNICORN))
    after = names(roster, (10, 1, GUNICORN), (12, 10, GUNICORN), (50, 10, GUNICORN))

    assert len(set(before.values())) == 3
    assert after == {10: before[10], 12: before[12], 50: before[11]}


def test_workers_keep_their_names_when_their_launcher_dies():
    roster = roster_of()
    before = names(roster, (10, 1, GUNICORN), (11, 10, GUNICORN))
    assert names(roster, (11, 1, GUNICORN)) == {11: before[11]}


def test_two_servers_that_state_one_slot_get_two_names():
    shard = ("python3", "/bin/text-generation-server", "serve", "model")
    roster = roster_of({20: "0", 21: "0", 22: "token"})
    found = names(roster, (20, 1, shard), (21, 1, shard), (22, 1, shard))
    assert found == {20: "tgi-shard-0", 21: "tgi-shard-0.2", 22: "tgi-shard-1"}


def test_a_given_tree_is_watched_with_its_orphans_and_nothing_else():
    roster = roster_of(pids=(10,))
    script = ("python3", "/srv/model.py", "--token", "secret")
    assert names(roster, (10, 1, ("bash",)), (11, 10, script), (12, 1, script)) == {
        10: "bash-0",
        11: "model.py-0",
    }
    assert names(roster, (11, 1, script), (12, 1, script)) == {11: "model.py-0"}
    assert roster.missing_roots() == [10]


def test_a_title_never_becomes_a_name():
    roster = roster_of(pids=(10,))
    process = Process(10, 1, 10, "worker", ("worker: serving postgres://me:secret@db name",))
    [member] = roster.update({10: process}, OWN_PID)
    assert member.name == "worker-0"


def test_patterns_match_a_name_or_a_command_line_but_never_headroom():
    patterns = (
        WorkerPattern(name="long", process="a-very-long-program-name"),
        WorkerPattern(name="embed", command_line="--role[ =]embed"),
    )
    found = names(
        roster_of(patterns=patterns),
        (10, 1, ("/opt/a-very-long-program-name",)),
        (11, 1, ("python", "--role", "embed")),
        (12, 1, ("python", "--role", "rank")),
        (OWN_PID, 1, ("headroom", "run", "--", "python", "--role=embed")),
    )
    assert found == {10: "long-0", 11: "embed-0"}


def test_workers_and_their_names_are_bounded():
    roster = roster_of(pids=(1,), limit=5)
    seen = set()
    for batch in range(100):
        children = [(10 * batch + n, 1, (f"job{batch}x{n}",)) for n in range(2, 9)]
        found = names(roster, (1, 0, ("sh",)), *children)
        seen |= set(found.values())

    assert (len(found), roster.unlisted) == (5, 3)
    assert len(seen) <= 64 + 5


def test_a_reload_keeps_names_and_orphans_but_drops_a_pattern_that_has_gone():
    old = roster_of(pids=(10,), patterns=(WorkerPattern(name="embed", process="embed"),))
    names(old, (10, 1, ("sh",)), (11, 10, ("job",)), (12, 10, ("job",)), (20, 1, ("embed",)))
    new = roster_of(pids=(10,))

    new.inherit(old)

    assert names(new, (12, 1, ("job",)), (20, 1, ("embed",))) == {12: "job-1"}


def test_a_pattern_sees_both_ends_of_a_long_command_line():
    roster = roster_of(patterns=(WorkerPattern(name="embed", command_line=".*java.*Embed.*"),))
    class_path = "/opt/java/lib.jar:" * 7000
    found = names(roster, (10, 1, ("java", "-cp", class_path, "Embed")), (11, 1, ("java", "-cp", class_path)))
    assert found == {10: "embed-0"}
