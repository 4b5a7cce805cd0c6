"""From peaks to the request and the limit, for the daemon's pools and for recordings."""

import json
import random

import pytest
import yaml

from headroom.analysis.assessment import Analysis
from headroom.analysis.sizing.advice import Observed, WorkerLoad, size_pool
from headroom.analysis.sizing.peaks import Peaks
from headroom.cli import main
from headroom.config.schema import Config
from headroom.config.thresholds import Thresholds
from headroom.core.facts.memory import OomKills
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import DAY, GIB, HOUR, MIB, parse_size
from headroom.core.workers import Worker
from headroom.tools.size.fleet import parse_selector
from headroom.tools.size.gpus import with_smaller_gpu
from headroom.tools.size.patch import patch_lines

SERVER = PoolId("cgroup", "server")


def sized(gibs, seconds=DAY, kind="cgroup", use="memory", **more):
    peaks = Peaks(tuple(int(gib * GIB) for gib in gibs), seconds)
    return size_pool(Observed(kind, "server", use, peaks, **more))


@pytest.mark.parametrize(
    ("seconds", "margin", "confidence"),
    [(60, 1.25, "low"), (2 * HOUR, 1.15, "low"), (DAY, 1.12, "medium"), (8 * DAY, 1.12, "high")],
)
def test_a_longer_look_needs_less_margin(seconds, margin, confidence):
    size = sized([4] * 12, seconds)
    assert (size.request_bytes, size.confidence) == (4 * GIB, confidence)
    assert margin <= size.limit_bytes / (4 * GIB) < margin + 0.02


def test_peaks_that_vary_get_more():
    size = sized([3, 3, 4, 3, 3, 3, 3, 3, 3, 3, 3, 3])
    assert size.limit_bytes == 6 * GIB
    assert "a typical one is 25 % lower" in size.basis


def test_a_leak_is_named_but_a_load_is_not():
    leak, load = sized([4 + hour / 10 for hour in range(12)], 12 * HOUR), sized([1] * 8 + [4] * 4)
    assert "still growing, by 102 MiB an hour" in leak.basis
    assert leak.confidence == "low"
    assert "growing" not in load.basis


@pytest.mark.parametrize("how", [{"capacity": 4 * GIB}, {"capacity": 8 * GIB, "was_killed": True}])
def test_a_pool_that_ran_out_is_raised(how):
    size = sized([4] * 12, 8 * DAY, workers=WorkerLoad(2, GIB, GIB), **how)
    assert (size.request_bytes, size.limit_bytes) == (how["capacity"], 1.25 * how["capacity"])
    assert (size.confidence, size.max_workers) == ("low", None)


def test_a_disk_gets_a_month_of_its_growth():
    size = sized([10 + day for day in range(12)], 12 * DAY, "volume", "disk")
    assert size.request_bytes is None
    assert size.limit_bytes == pytest.approx((21 + 30) * 1.25 * GIB, rel=0.02)


@pytest.mark.parametrize(("capacity", "workers"), [(8, 7), (4.5, 4), (4.2, 3)])
def test_workers_that_fit(capacity, workers):
    assert (
        sized([4] * 12, capacity=int(capacity * GIB), workers=WorkerLoad(4, GIB, GIB)).max_workers == workers
    )


@pytest.mark.parametrize(("peak", "card"), [(10, "T4"), (30, "A100-40GB"), (65, None)])
def test_a_smaller_gpu(peak, card):
    size = sized([peak] * 12, kind="gpu", use="device", capacity=81559 * MIB)
    assert with_smaller_gpu(size).smaller_gpu == card


@pytest.mark.parametrize("seed", range(50))
def test_the_advice_holds_the_peak_in_any_order_and_draws_no_warning(seed):
    rng = random.Random(seed)
    top, span = 2 ** rng.uniform(21, 40), 10 ** rng.uniform(0, 6)
    samples = [
        (rng.uniform(0, span), int(top * rng.uniform(rng.random(), 1))) for _ in range(rng.randint(1, 200))
    ]
    peaks = Peaks.of(samples, 0, span)
    assert peaks == Peaks.of(sorted(samples), 0, span)
    size = size_pool(Observed("cgroup", "server", "memory", peaks))
    assert max(used for _, used in samples) == size.peak_bytes <= size.request_bytes <= size.limit_bytes
    assert 1 - size.peak_bytes / size.limit_bytes > Thresholds().peak_ratio
    assert size.limit_bytes < 1.53 * size.peak_bytes + MIB


def test_each_platform_reads_the_same_sizes():
    sizes = [sized([4] * 12), sized([1] * 12, kind="volume", use="shared_memory")]
    pod, service = (yaml.safe_load("\n".join(patch_lines(sizes, name))) for name in ("kubernetes", "compose"))
    assert parse_size(pod["resources"]["limits"]["memory"]) == sizes[0].limit_bytes == 4592 * MIB
    assert (pod["resources"]["requests"], pod["emptyDir"]["sizeLimit"]) == ({"memory": "4Gi"}, "1280Mi")
    assert service == {"mem_reservation": "4g", "mem_limit": "4592m", "shm_size": "1280m"}
    assert list(patch_lines(sizes, "systemd"))[1:] == ["[Service]", "MemoryLow=4G", "MemoryMax=4592M"]


def watch(usage, server="torchserve", kills=lambda second: 0, parts=None, pool=SERVER):
    """The daemon's sizes for two workers that share `usage`, a figure a second, under 16 GiB."""
    analysis = Analysis(Config())
    own = Pool(PoolId("cgroup", "headroom"), GIB, MIB, GIB - MIB)
    for second, used in enumerate(usage):
        workers = tuple(Worker(f"worker-{n}", server, n, used // 2, cgroup=SERVER) for n in (1, 2))
        snapshot = Snapshot(
            float(second),
            {pool: Pool(pool, 16 * GIB, used, 16 * GIB - used, parts=parts or {}), own.id: own},
            workers=workers,
            shares={pool: {worker.name: worker.rss for worker in workers}},
            facts=(OomKills(SERVER, kills(second)),),
        )
        analysis.assess(snapshot)
    [size] = analysis.size_now(snapshot)
    return size


def test_the_daemon_keeps_a_peak_of_one_second():
    size = watch(4 * GIB if second == 77 else 2 * GIB for second in range(2000))
    assert (size.pool, size.peak_bytes, size.limit_bytes) == ("server", 4 * GIB, 6 * GIB)
    assert size.max_workers == 5
    assert size.observed_seconds == pytest.approx(2000, rel=0.1)


def test_mapped_weights_need_room():
    assert watch([GIB] * 10, parts={"mapped_files": 5 * GIB}).request_bytes == 6 * GIB


def sizes_after(snapshots):
    analysis = Analysis(Config())
    for snapshot in snapshots:
        analysis.assess(snapshot)
    return {size.pool: size for size in analysis.size_now(snapshot)}


@pytest.mark.parametrize(("minutes", "request_gib"), [(2, 1), (12, 11)])
def test_weights_count_only_if_they_stay_mapped(minutes, request_gib):
    def snapshot(minute):
        parts = {"mapped_files": 10 * GIB * (minute < minutes)}
        pool = Pool(SERVER, 16 * GIB, GIB, 15 * GIB, parts=parts)
        return Snapshot(60.0 * minute, {SERVER: pool}, workers=(Worker("w", None, 1, GIB, cgroup=SERVER),))

    assert sizes_after(map(snapshot, range(30)))["server"].request_bytes == request_gib * GIB


def test_mapped_files_that_gave_way_to_the_peak_are_not_added_to_it():
    assert sized([6] * 12, capacity=8 * GIB, mapped_bytes=7 * GIB).request_bytes == 8 * GIB


@pytest.mark.parametrize(("shares_are_known", "exits"), [(True, True), (False, False)])
def test_a_share_of_a_device_is_no_need_though_its_holder_is_gone_or_hidden(shares_are_known, exits):
    busy, idle = PoolId("gpu", "0"), PoolId("gpu", "1")

    def snapshot(second):
        used = 0 if exits and second > 20 else 72 * GIB
        return Snapshot(
            float(second),
            {busy: Pool(busy, 80 * GIB, used, 80 * GIB - used), idle: Pool(idle, 80 * GIB, 0, 80 * GIB)},
            workers=(Worker("vllm-0", "vllm", 1, GIB),) if used else (),
            shares={busy: {"vllm-0": used}} if used and shares_are_known else {},
        )

    sizes = sizes_after(map(snapshot, range(30)))
    assert sizes["0"].limit_bytes is None
    assert sizes["1"].limit_bytes is not None


def test_only_a_kill_that_the_daemon_saw_raises_the_limit():
    assert watch([GIB] * 10, kills=lambda second: 3).limit_bytes < 2 * GIB
    assert watch([GIB] * 10, kills=lambda second: int(second > 5)).limit_bytes == 20 * GIB


def test_a_server_that_takes_its_share_gets_no_figure():
    size = with_smaller_gpu(watch([8 * GIB] * 10, "vllm", pool=PoolId("gpu", "0")))
    assert (size.limit_bytes, size.smaller_gpu, size.max_workers) == (None, None, None)
    assert "headroom check" in size.basis


def size_csv(tmp_path, capsys, header, row, *flags):
    path = tmp_path / "usage.csv"
    path.write_text("\n".join([header, *(f"{60 * minute},{row(minute)}" for minute in range(1441))]))
    assert main(["size", str(path), *flags]) == 0
    return capsys.readouterr().out


def test_the_manual_shows_real_output(tmp_path, capsys, pytestconfig):
    text = size_csv(
        tmp_path, capsys, "time,used,capacity", lambda m: f"{5128 - m % 9}MiB,16GiB", "--kind", "cgroup"
    )
    assert text in (pytestconfig.rootpath / "docs/guides/size-a-server.md").read_text()


def test_a_recording_needs_no_capacity(tmp_path, capsys):
    [size] = json.loads(size_csv(tmp_path, capsys, "time,rss", lambda _: "4GiB", "--json"))["pools"]
    assert (size["peak_bytes"], size["limit_bytes"], size["capacity_bytes"]) == (4 * GIB, 4592 * MIB, None)


def test_a_recording_in_per_cent_is_sized_in_per_cent(tmp_path, capsys):
    text = size_csv(tmp_path, capsys, "time,used,capacity", lambda _: "50,100")
    assert "request 50, limit 56 (now 100)" in text
    assert "resources:" not in text


def test_running_out_under_an_earlier_limit_is_no_reason_to_raise_this_one(tmp_path, capsys):
    def row(minute):
        return "4GiB,4GiB" if minute < 100 else "4GiB,16GiB"

    [size] = json.loads(size_csv(tmp_path, capsys, "time,used,capacity", row, "--json"))["pools"]
    assert size["limit_bytes"] == 4592 * MIB


@pytest.mark.parametrize("text", ["prod", 'a="b"}) or up{', 'a="b",,c="d"', "", 'a="' + "b" * 5000 + '"'])
def test_a_selector_is_only_matchers(text):
    with pytest.raises(ValueError, match="label matchers"):
        parse_selector(text)


@pytest.mark.parametrize(("host_gib", "is_raised"), [(0, False), (40, True)])
def test_a_kill_for_the_hosts_shortage_does_not_raise_the_limit(host_gib, is_raised):
    def snapshot(second):
        left = (host_gib if second == 5 else 40) * GIB
        pools = {
            SERVER: Pool(SERVER, 16 * GIB, GIB, 15 * GIB),
            HOST_MEMORY: Pool(HOST_MEMORY, 64 * GIB, 64 * GIB - left, left),
        }
        workers, kills = (Worker("w", None, 1, GIB, cgroup=SERVER),), OomKills(SERVER, int(second > 5))
        return Snapshot(float(second), pools, workers=workers, facts=(kills,))

    assert (sizes_after(map(snapshot, range(10)))["server"].limit_bytes > 16 * GIB) == is_raised
