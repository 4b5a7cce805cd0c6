"""The daemon's analyses, on a node and a pod whose limits the kubelet enforces."""

from dataclasses import replace

import pytest

from headroom.analysis.assessment import Analysis
from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.fit.demands import disk_demands
from headroom.analysis.remedies.fit import disk_remedies
from headroom.config.failures import Readiness
from headroom.config.load import load_config
from headroom.config.node import Node
from headroom.config.schema import Config
from headroom.config.volumes import Budget
from headroom.core.facts.kubernetes import (
    EvictionThresholds,
    MountLimits,
    NodeDisks,
    PodEnded,
    PodLimits,
    PodStorage,
    WatchedBySidecar,
)
from headroom.core.facts.memory import OomKills
from headroom.core.facts.models import Room, Write
from headroom.core.facts.volumes import DirectoryWrites, MountTable, WritingProcess
from headroom.core.pods import PodContainer, PodName
from headroom.core.pools import ALL_PODS, HOST_MEMORY, WORKING_SET, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import DAY, GIB, HOUR, MIB, MINUTE
from headroom.core.workers import Worker
from headroom.sources.kubernetes.pools import apply_kubelet_limits
from headroom.sources.kubernetes.recipes import recipes
from headroom.sources.kubernetes.thresholds import assumed_thresholds
from headroom.sources.kubernetes.working_set import WorkingSetSource
from headroom.sources.volumes.budgets import BudgetSource
from headroom.sources.volumes.mounts import volume_of

DISK, INODES = PoolId("volume", "node:/"), PoolId("volume", "node:/", "inodes")
CACHE, STORAGE = PoolId("volume", "pod:emptyDir/cache"), PoolId("volume", "pod:ephemeral-storage")
CHAT = PodContainer("ml", "chat-0", "server")
SERVER = PoolId("cgroup", str(CHAT))
IN_POD = PodLimits(None)


class Place:
    """What one headroom sees. Set its pools and facts, then let time pass."""

    def __init__(self, *facts, left_to_daemonset=False):
        self.pools, self.workers, self.facts = {}, (), list(facts)
        self._thresholds = EvictionThresholds(assumed_thresholds(Node(), None), left_to_daemonset)
        self._analysis, self._failures = Analysis(Config()), FailureAnalysis(Readiness())
        self.time, self.pages = 1000.0, []

    def set(self, pool, capacity, used, **fields):
        self.pools[pool] = Pool(pool, capacity, int(used), max(0, capacity - int(used)), **fields)

    def tick(self, samples=1, interval=1.0, final=False):
        for _ in range(samples):
            self.time += interval
            pools, facts = dict(self.pools), (self._thresholds, NodeDisks(DISK.name, DISK.name), *self.facts)
            apply_kubelet_limits(pools, facts)
            self.snapshot = Snapshot(self.time, pools, workers=self.workers, facts=facts)
            self.assessment = self._analysis.assess(self.snapshot)
            self.view, failed = self._failures.update(self.snapshot, final=final)
            self.findings = [*self.assessment.findings, *failed]
            self.pages += [finding for finding in self.findings if finding.alert.severity == "critical"]
        return self

    @property
    def counted(self):
        return {cause: count for cause, count in self.view.totals.items() if count}


LIMITS = {  # The pool, its capacity and its fields; then the use at which the kubelet evicts.
    "the node's disk": (DISK, 100 * GIB, {}, 85 * GIB),
    "its inodes": (INODES, 6_000_000, {}, 5_700_000),
    "its memory": (HOST_MEMORY, 16 * GIB, {}, 16 * GIB - 100 * MIB),
    "ephemeral-storage": (STORAGE, 100 * MIB, {"eviction": "ephemeral-storage"}, 100 * MIB),
}


@pytest.mark.parametrize("seconds", [3 * MINUTE, 20 * MINUTE, 3 * HOUR, DAY, 5 * DAY])
@pytest.mark.parametrize("start", [0.1, 0.8])
@pytest.mark.parametrize(("pool", "capacity", "fields", "evicted_at"), LIMITS.values(), ids=LIMITS)
def test_a_steady_fill_pages_before_the_eviction(pool, capacity, fields, evicted_at, start, seconds):
    place, steps = Place(IN_POD), min(seconds, 400)
    place.set(pool, capacity, start * evicted_at, **fields)
    place.tick(30, seconds / steps)
    ends_at = place.time + seconds

    for step in range(1, steps):
        place.set(pool, capacity, evicted_at * (start + (1 - start) * step / steps), **fields)
        if place.tick(1, seconds / steps).pages:
            break

    left = ends_at - place.time
    assert left >= min(seconds / 10, HOUR)
    assert place.assessment.outlooks[pool].seconds_left == pytest.approx(left, rel=0.15)
    assert "evict" in place.pages[0].description


def test_a_disk_that_images_keep_just_short_of_the_threshold_does_not_page():
    place = Place()
    place.set(DISK, 100 * GIB, 84 * GIB)

    assert place.tick(200).pages == []


def test_one_disk_has_the_larger_threshold_and_two_have_their_own():
    facts = [EvictionThresholds(assumed_thresholds(Node(), None)), NodeDisks("/pods", "/")]
    pools = {(key := PoolId("volume", name)): Pool(key, 100, 50, 50) for name in ("/", "/pods", "/claim")}

    apply_kubelet_limits(pools, facts)

    assert [(Room.of(pool).available, pool.eviction) for pool in pools.values()] == [
        (35, "imagefs.available"),
        (40, "nodefs.available"),
        (50, None),
    ]


def test_a_write_is_held_against_the_tightest_limit_that_it_counts_for():
    claim = PoolId("volume", "/models")
    table = MountTable(frozenset({7}), {"/": DISK, "/cache": DISK, "/models": claim})
    place = Place(table, MountLimits(table.pids, {"/": (STORAGE,), "/cache": (STORAGE, CACHE)}))
    for pool, gib in ((DISK, 100), (claim, 50), (STORAGE, 5), (CACHE, 4)):
        place.set(pool, gib * GIB, 0)

    found = [volume_of(path, place.tick().snapshot, 7).id for path in ("/cache/a", "/tmp/a", "/models/a")]

    assert found == [CACHE, STORAGE, claim]


def over_its_size_limit(node_used=10 * GIB):
    place = Place(IN_POD)
    place.set(DISK, 100 * GIB, node_used)
    for used in (GIB, 4 * GIB + 1):
        place.set(CACHE, 4 * GIB, used, eviction="sizeLimit", budget_directory="/cache")
        place.set(STORAGE, 5 * GIB, used, eviction="ephemeral-storage", budget_directory="/cache")
        place.tick(3)
    return place


@pytest.mark.parametrize(
    ("stated", "expected"),
    [("100Mi", 100 * MIB), ("1.5G", 1_500_000_000), (1_288_490_189, 1_288_490_189), (95_551_679_124, None)],
    ids=["100Mi", "1.5G", "1.2Gi", "a node's allocatable storage"],
)
def test_an_ephemeral_storage_limit_is_told_from_the_lack_of_one(stated, expected):
    config = load_config(environment={"HEADROOM_POD_EPHEMERAL_STORAGE": str(stated)})

    [source] = [source for recipe in recipes(config) if (source := recipe()).name == "pod"]

    assert source.read(Snapshot(0)).facts[0].ephemeral_storage == expected


@pytest.mark.parametrize(
    ("root", "expected"),
    [("/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/cache", "sizeLimit"), ("/", None)],
    ids=["an emptyDir", "a claim"],
)
def test_a_budget_in_a_pod_is_a_size_limit_only_on_an_empty_dir(tmp_path, root, expected):
    (tmp_path / "self").mkdir()
    (tmp_path / "self/mountinfo").write_text(f"2 1 8:1 {root} {tmp_path} rw - ext4 /dev/sda1 rw\n")
    source = BudgetSource(Budget(path=tmp_path, size=MIB), pod_proc=tmp_path)

    assert [pool.eviction for pool in source.read(Snapshot(0)).pools] == [expected]


@pytest.mark.parametrize(
    ("pool", "words"),
    [
        (DISK, "Free 13.1 GiB on node:/, whose room ends at the kubelet's imagefs.available threshold."),
        (CACHE, "sizeLimit of pod:emptyDir/cache by 6.04 GiB, and any ephemeral-storage limit with it"),
    ],
    ids=["a disk 3 GiB past its threshold", "a sizeLimit"],
)
def test_the_remedy_for_a_download_of_10_gib_reaches_past_the_kubelets_limits(pool, words):
    place = Place(IN_POD)
    place.set(DISK, 100 * GIB, 88 * GIB)
    place.set(CACHE, 4 * GIB, 0, eviction="sizeLimit", budget_directory="/cache")
    write = Write("download", "/cache", 10 * GIB, Room.of(place.tick().snapshot.pools[pool]))

    [remedy] = disk_remedies(list(disk_demands([write])), [write], ())

    assert words in remedy


def test_a_size_limit_is_an_eviction_and_counts_once():
    place = over_its_size_limit()
    [due] = place.view.reports
    assert (due.cause, due.certainty, due.pool) == ("evicted", "likely", CACHE)

    [report] = place.tick(final=True).view.reports

    assert (
        report.summary == "The pod was evicted: volume pod:emptyDir/cache was over its sizeLimit of 4.00 GiB."
    )
    assert (report.certainty, place.counted) == ("certain", {"evicted": 1})


def test_its_remedy_leads_to_no_other_eviction():
    roomy, cramped = (
        " ".join(over_its_size_limit(used).view.reports[0].remedies) for used in (GIB, 82 * GIB)
    )

    assert "sizeLimit to 9Gi (a guess), and the ephemeral-storage limit, which covers it, to 10Gi" in roomy
    assert "raise" not in cramped
    assert "PersistentVolumeClaim" in cramped
    assert "rite to" not in roomy + cramped


def test_a_pod_that_is_simply_stopped_reports_nothing():
    place = Place(IN_POD)
    place.set(DISK, 100 * GIB, 50 * GIB)
    place.set(STORAGE, GIB, GIB / 2, eviction="ephemeral-storage")

    assert place.tick(5).tick(final=True).view.reports == ()
    assert place.pages == []


def fill_the_node(place, percent=86):
    for used in range(50, percent + 1):
        place.set(DISK, 100 * GIB, used * GIB)
        place.tick(2)
    return place


def test_a_node_past_its_threshold_is_no_failure_until_the_pod_is_stopped():
    place = fill_the_node(Place(IN_POD))
    assert place.counted == {}

    [report] = place.tick(final=True).view.reports

    assert (report.certainty, place.counted) == ("likely", {"evicted": 1})
    assert "imagefs.available < 15.0 GiB" in report.summary


def test_a_pod_stopped_after_the_node_has_recovered_was_not_evicted():
    place = fill_the_node(Place(IN_POD))
    place.set(DISK, 100 * GIB, 50 * GIB)

    assert place.tick(30).tick(final=True).counted == {}


def test_only_the_pod_that_writes_is_told_to_look_at_its_files():
    bystander = fill_the_node(Place(IN_POD, PodStorage(None, 9 * GIB, 2 * MIB, "/var/log/server")))
    writer = fill_the_node(Place(IN_POD, PodStorage(None, 30 * GIB, 20 * GIB, "/cache")))

    assert bystander.pages
    assert not any("`du" in remedy for page in bystander.pages for remedy in page.remedies)
    assert all("du -xh -d 2 /cache" in page.remedies[0] for page in writer.pages)


def test_the_daemonset_says_in_which_container_to_look():
    writer = WritingProcess(7, "python3", f"{CHAT}/vllm-server")
    place = fill_the_node(Place(DirectoryWrites(DISK, "/cache", 20 * GIB, writer)))

    assert f"Where worker {writer.worker} runs: `du -xh -d 2 /cache" in place.pages[0].remedies[0]


def test_a_sidecar_leaves_the_node_to_the_daemonset_and_still_explains_its_own_end():
    place = fill_the_node(Place(IN_POD, left_to_daemonset=True))

    place.tick(final=True)

    assert (place.pages, place.view.last_times) == ([], {})
    outlook = place.assessment.outlooks[DISK]
    assert (
        outlook.horizon is outlook.least_available is outlook.trend_seconds is None
    )  # What the rules compare.
    assert place.view.reports[0].summary.startswith("The pod was evicted")


def test_the_daemonset_names_each_pod_that_ends_under_pressure_and_no_other():
    place = Place()
    place.facts.append(PodEnded(PodName("ml", "finished"), place.time))
    fill_the_node(place)

    place.facts += [PodEnded(PodName("ml", name), place.time) for name in ("a", "b")]
    place.facts.append(PodEnded(PodName("ml", "deleted"), place.time, "other"))
    place.tick(5)

    assert [(r.pod, r.certainty) for r in place.view.reports] == [("ml/b", "likely"), ("ml/a", "likely")]
    assert place.counted == {"evicted": 2}


def test_an_eviction_that_a_source_knows_of_is_certain():
    place = Place(PodEnded(CHAT.pod_name, 1000, "evicted", "ephemeral-storage"))

    [report] = place.tick(3).view.reports

    assert (report.summary, report.certainty) == (
        "Pod ml/chat-0 was evicted, for ephemeral-storage.",
        "certain",
    )


def working_set(tmp_path, anonymous, active, inactive):
    sizes = {"MemTotal": 64, "AnonPages": anonymous, "Cached": active + inactive}
    sizes |= {"Active(file)": active, "Inactive(file)": inactive}
    (tmp_path / "meminfo").write_text(
        "".join(f"{key}: {int(gib * 2**20)} kB\n" for key, gib in sizes.items())
    )
    return WorkingSetSource(tmp_path).read(Snapshot(0)).pools[0]


def test_active_page_cache_counts_against_the_node_and_pages_only_near_the_threshold(tmp_path):
    place = Place()
    for active in range(42):
        place.pools[WORKING_SET] = working_set(tmp_path, 20, active, 43 - active)
        place.tick(2)
    assert place.tick(120).snapshot.pools[WORKING_SET].available == 3 * GIB - 100 * MIB
    assert place.pages == []

    place.pools[WORKING_SET] = working_set(tmp_path, 20, 43.5, 0.25)

    [page] = place.tick().pages
    assert "memory.available < 100 MiB. It counts 43.5 GiB of active page cache" in page.description


class Container:
    """A server's container on a node, which the kernel kills whole."""

    def __init__(self, place):
        self.place, self.kills, self.pid = place, 0, 100
        self._other_facts = list(place.facts)
        place.set(HOST_MEMORY, 64 * GIB, 8 * GIB)
        place.set(ALL_PODS, 60 * GIB, 6 * GIB)

    def run(self, used, **fields):
        self.pid += 1
        self.place.workers = (Worker(f"{CHAT}/vllm-server", "vllm", self.pid, used, cgroup=SERVER),)
        self.place.set(SERVER, GIB, used, **fields)
        self._count(0)
        self.place.tick(15)

    def kill(self, own_count=3):
        """Three processes die. `own_count` is what its counter was last seen at, or None if it has gone."""
        self.kills += 3
        self.place.workers = ()
        del self.place.pools[SERVER]
        self._count(own_count)
        self.place.tick(5)
        self._count(None)

    def _count(self, own):
        counters = [OomKills(HOST_MEMORY, self.kills), OomKills(ALL_PODS, self.kills, True)]
        self.place.facts = self._other_facts + counters + [OomKills(SERVER, own, True)] * (own is not None)


@pytest.mark.parametrize("own_count", [3, 1, None])
def test_a_kill_of_a_whole_container_counts_once(own_count):
    container = Container(place := Place())
    container.run(GIB - MIB)

    container.kill(own_count)

    assert [(report.pool, report.count) for report in place.view.reports] == [(SERVER, 1)]
    assert place.counted == {"host_oom": 1}


def test_a_crash_loop_pages_through_the_longest_back_off_until_its_pod_is_deleted():
    container = Container(place := Place())
    container.run(GIB - MIB)
    container.kill()
    for _ in range(2):
        container.run(GIB // 3)  # The rest comes between two samples.
        container.kill(None)
        for _ in range(40):
            assert any(f.alert.name == "HeadroomRanOut" for f in place.tick(1, 10).findings)
    assert place.counted == {"host_oom": 3}

    place.facts.append(PodEnded(CHAT.pod_name, place.time))

    assert place.tick().findings == []


def test_one_kill_is_no_loop():
    container = Container(place := Place())
    container.run(GIB - MIB)
    container.kill()

    assert place.tick(30, 10).findings == []


def test_the_daemonset_leaves_a_server_to_its_sidecar():
    container = Container(place := Place(WatchedBySidecar(frozenset({CHAT}))))
    container.run(GIB - MIB)

    container.kill()

    assert (place.pages, place.counted) == ([], {"host_oom": 1})


def test_the_daemonset_pages_for_a_sidecars_own_kill_but_not_for_its_level():
    watched = WatchedBySidecar(frozenset({CHAT._replace(container="model")}), sidecars=frozenset({CHAT}))
    container = Container(place := Place(watched))
    container.run(GIB - MIB)
    assert place.tick(120).findings == []

    container.kill()

    assert {(page.alert.name, page.pool) for page in place.pages} == {("HeadroomRanOut", SERVER)}


@pytest.mark.parametrize("told", [frozenset({"sizeLimit"}), frozenset()])
def test_the_daemonset_pages_for_an_eviction_only_if_the_sidecar_did_not_know_the_limit(told):
    limits = PodLimits(CHAT.pod_name, size_limits={"cache": GIB}, told_to_sidecar=told)
    place, pool = (
        Place(WatchedBySidecar(frozenset({CHAT})), limits),
        PoolId("volume", "ml/chat-0:emptyDir/cache"),
    )
    place.set(pool, GIB, 2 * GIB, eviction="sizeLimit", container=CHAT._replace(container=""))
    place.tick(10)

    place.facts[-1] = PodEnded(CHAT.pod_name, place.time, "evicted", "sizeLimit")
    place.tick()

    assert "was evicted" in place.view.reports[0].summary
    assert any("was evicted" in page.description for page in place.pages) == (not told)
    assert bool(place.pages) == (not told)


def test_a_kill_too_sudden_for_the_sidecar_to_be_sure_of_pages_from_the_daemonset():
    sidecar, daemonset = Place(IN_POD, left_to_daemonset=True), Place(WatchedBySidecar(frozenset({CHAT})))

    for place, own_count in ((sidecar, None), (daemonset, 3)):  # Only a node shows the pod's counter.
        container = Container(place)
        container.run(GIB // 8)
        container.kill(own_count)

    assert sidecar.pages == []
    assert {(page.alert.name, page.pool) for page in daemonset.pages} == {("HeadroomRanOut", SERVER)}


def test_dirty_pages_are_named_after_a_kill():
    container = Container(place := Place())
    container.run(GIB // 2, parts={"dirty": GIB // 2})
    place.pools[SERVER] = replace(place.pools[SERVER], parts={"dirty": 0})
    place.tick()

    container.kill()

    assert "512 MiB of page cache was waiting to be written out." in place.view.reports[0].evidence
