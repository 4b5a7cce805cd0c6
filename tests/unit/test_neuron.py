import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.clock import Clock
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.metrics.neuron import families
from headroom.sources.base import SourceError
from headroom.sources.neuron import monitor as neuron_monitor
from headroom.sources.neuron import source as neuron
from headroom.sources.neuron.report import parse_report
from headroom.sources.neuron.source import NeuronSource
from headroom.sources.sampler import Sampler
from rigs.neuron import NeuronMonitor, NeuronSysfs, report
from rigs.waiting import wait_for

START = Snapshot(0)


def figures(reading):
    assert all(pool.available == pool.capacity - pool.used for pool in reading.pools)
    return {pool.id.name: (pool.used / GIB, pool.capacity / GIB) for pool in reading.pools}


def exported(reading):
    samples = (sample for family in families(Snapshot(0, facts=reading.facts)) for sample in family.samples)
    return {(s.name.removeprefix("headroom_neuron_"), *s.labels.values()): s.value for s in samples}


def parse(document):
    return parse_report(json.dumps(document).encode())


# With 1 GiB on core 0 and 2 GiB on core 1, each pool's used and total GiB.
POOLS = {
    "inf1": {"0": (3, 8)},
    "inf2": {"0/hbm0": (1, 16), "0/hbm1": (2, 16)},
    "trn1": {"0/hbm0": (1, 16), "0/hbm1": (2, 16)},
    "trn2": {"0/hbm0": (3, 24), "0/hbm1": (0, 24), "0/hbm2": (0, 24), "0/hbm3": (0, 24)},
    "trn3": {"0/hbm0": (3, 36), "0/hbm1": (0, 36), "0/hbm2": (0, 36), "0/hbm3": (0, 36)},
}


@pytest.mark.parametrize(("family", "expected"), POOLS.items())
def test_sysfs_and_the_monitor_agree_on_the_pool_that_runs_out(tmp_path, family, expected):
    usage = {0: {"constants": GIB}, 1: {"constants": GIB, "tensors": GIB}}
    sysfs = NeuronSysfs(tmp_path, family)
    for core, categories in usage.items():
        sysfs.use(0, core, **categories)

    assert figures(NeuronSource(tmp_path).read(START)) == expected
    assert figures(parse(report(family, {7: usage}))) == expected


def test_sysfs_gives_each_core_category_and_the_host(tmp_path):
    sysfs = NeuronSysfs(tmp_path, "inf2", devices=2)
    sysfs.use(1, 1, constants=3 * GIB, dma_rings=MIB)
    for device in (0, 1):
        sysfs.use_host(device, dma_buffers=MIB)

    reading = NeuronSource(tmp_path).read(START)

    assert reading.pools[3].parts["constants"] == 3 * GIB
    assert exported(reading)["core_used_bytes", "1", "1", "1/hbm1"] == 3 * GIB + MIB
    assert exported(reading)["core_part_bytes", "1", "1", "1/hbm1", "dma_rings"] == MIB
    assert exported(reading)["host_bytes", "dma_buffers"] == 2 * MIB


def test_a_sample_opens_one_file_a_core_and_only_to_read(tmp_path, monkeypatch):
    sysfs = NeuronSysfs(tmp_path, "trn2")
    source = NeuronSource(tmp_path)
    source.read(START)
    sysfs.use(0, 7, tensors=GIB)
    modes, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda path, mode: modes.append(mode) or real_open(path, mode))

    assert source.read(Snapshot(1)).pools[3].used == GIB
    assert modes == [os.O_RDONLY] * 8
    assert source.read(Snapshot(5)).pools[3].parts["tensors"] == GIB


@pytest.mark.parametrize("states_capacity", [False, True])
def test_a_trainium3_with_40_gib_in_use_is_28_percent_full(tmp_path, states_capacity):
    sysfs = NeuronSysfs(tmp_path, "trn3", states_capacity=states_capacity)
    for core in range(8):
        sysfs.use(0, core, constants=5 * GIB)

    reading = NeuronSource(tmp_path).read(START)

    assert list(figures(reading).values()) == [(10, 36)] * 4
    assert not reading.notes


@pytest.mark.parametrize("states_capacity", [False, True])
def test_one_banks_size_is_not_taken_for_an_unknown_devices(tmp_path, states_capacity):
    NeuronSysfs(tmp_path, "trn9", states_capacity=states_capacity).use(0, 0, tensors=GIB)

    reading = NeuronSource(tmp_path).read(START)

    assert figures(reading) == {}
    assert "Trainium9" in reading.notes[0]
    assert exported(reading)["core_used_bytes", "0", "0", ""] == GIB


def test_the_monitor_states_an_unknown_devices_whole_size():
    reading = parse(report("trn9", {7: {0: {"tensors": GIB}}}))

    assert figures(reading) == {"0": (1, 200)}
    assert "one may fill" in reading.notes[0]


@pytest.mark.parametrize("text", ["", "-1", "n/a", str(2**64 - 4096)])
def test_a_bad_counter_is_down_until_mended(tmp_path, text):
    sysfs = NeuronSysfs(tmp_path, "inf1")
    source = NeuronSource(tmp_path)
    (sysfs.memory(0, 2) / "device_mem/total").write_text(text)
    with pytest.raises(SourceError, match="neuron_core2"):
        source.read(START)

    sysfs.use(0, 2, tensors=GIB)
    assert figures(source.read(Snapshot(1))) == {"0": (1, 8)}


def test_an_unloaded_driver_is_down_not_absent(tmp_path):
    sysfs = NeuronSysfs(tmp_path, "inf1")
    source = NeuronSource(tmp_path)
    source.read(START)
    shutil.rmtree(sysfs.device(0))
    for now, reason in ((1, "cannot read"), (2, "disappeared"), (100, "disappeared")):
        with pytest.raises(SourceError, match=reason):
            source.read(Snapshot(now))

    NeuronSysfs(tmp_path, "inf1")
    assert figures(source.read(Snapshot(101))) == {"0": (0, 8)}


def test_a_lost_device_is_down_and_its_pools_are_unknown(tmp_path):
    sysfs = NeuronSysfs(tmp_path, "inf2", devices=2)
    sampler = Sampler([NeuronSource(tmp_path)], Clock())
    sampler.sample(patience=30)
    shutil.rmtree(sysfs.device(1))
    sampler.sample(patience=30)

    snapshot = sampler.sample(patience=30)

    assert [name for name in snapshot.sources if snapshot.is_down(name)] == ["neuron:1"]
    assert {pool.name for pool in snapshot.unknown_pools} == {"1/hbm0", "1/hbm1"}
    assert {pool.name for pool in snapshot.pools} == {"0/hbm0", "0/hbm1"}
    sampler.close()


def test_the_monitor_runs_only_for_hardware_without_counters(tmp_path, monkeypatch):
    monitor = NeuronMonitor(tmp_path, report("inf1", {}))
    monkeypatch.setattr(neuron, "TOOLS_DIRECTORY", str(monitor.path.parent))
    monkeypatch.setenv("PATH", str(tmp_path))
    NeuronSysfs(tmp_path / "new", "inf1")
    NeuronSysfs(tmp_path / "old", "inf1", counters=False)

    assert figures(NeuronSource(tmp_path / "none").read(START)) == {}
    assert figures(NeuronSource(tmp_path / "new", str(monitor.path)).read(START)) == {"0": (0, 8)}
    assert monitor.pids() == []

    source = NeuronSource(tmp_path / "old")
    wait_for(lambda: outcome(source) == {"0": (0, 8)})
    source.close()
    wait_for(lambda: not monitor.is_running())

    monitor.path.unlink()
    assert "install aws-neuronx-tools" in outcome(NeuronSource(tmp_path / "old"))


def test_logical_cores_map_to_banks_and_processes():
    processes = {7: {5: {"tensors": GIB}}, 8: {5: {"constants": 2 * GIB}, 6: {"constants": GIB}}}

    reading = parse(report("trn2", processes, devices=2, logical=2))

    assert figures(reading)["1/hbm1"] == (3, 24)
    assert [(held.pool.name, held.pid, held.size) for held in reading.holdings] == [
        ("1/hbm1", 7, GIB),
        ("1/hbm1", 8, 2 * GIB),
        ("1/hbm2", 8, GIB),
    ]


def test_reproduces_the_totals_in_the_aws_guide():
    core = {"constants": 193_986_816, "model_code": 176_285_056, "tensors": 20_971_520}
    document = report("trn2", {7: dict.fromkeys(range(32), core)}, devices=16, logical=2, host=6_997_643_264)

    reading = parse(document)

    assert sum(pool.capacity for pool in reading.pools) == 16 * 103_079_215_104
    assert sum(pool.used for pool in reading.pools) == 12_519_788_544
    assert exported(reading)["host_bytes", "application_memory"] == 6_997_643_264


def used_bytes(document):
    return document["neuron_runtime_data"][0]["report"]["memory_used"]["neuron_runtime_used_bytes"]


def test_memory_outside_the_known_categories_still_counts():
    document = report("inf2", {7: {1: {"tensors": GIB, "novel": GIB}}})
    used_bytes(document)["neuron_device"] += GIB

    pool = parse(document).pools[1]

    assert (pool.used, pool.parts["uncategorized"]) == (3 * GIB, 2 * GIB)


def test_an_old_idle_monitor_is_read_by_instance_type():
    hardware = {"neuron_device_count": 1, "neuroncore_per_device_count": 2}
    instance = {"instance_type": "trn1n.32xlarge"}

    reading = parse(
        {"neuron_runtime_data": None, "neuron_hardware_info": hardware, "instance_info": instance}
    )

    assert figures(reading) == {"0/hbm0": (0, 16), "0/hbm1": (0, 16)}


DAMAGE = {
    "denied": lambda document: document["neuron_runtime_data"][0].update(error="denied"),
    "no memory": lambda document: document["neuron_runtime_data"][0].update(report={}),
    "no figure for each": lambda document: used_bytes(document).pop("usage_breakdown"),
    "no driver": lambda document: document.update(neuron_hardware_info={"error": "no driver"}),
    "but counts 1": lambda document: document["neuron_hardware_info"].update(neuroncore_per_device_count=1),
    "cannot be read": lambda document: used_bytes(document).update(host="many"),
}


@pytest.mark.parametrize(("reason", "damage"), DAMAGE.items(), ids=DAMAGE)
def test_an_incomplete_report_is_never_free_memory(reason, damage):
    document = report("inf2", {7: {1: {"tensors": GIB}}})
    damage(document)

    with pytest.raises(SourceError, match=reason):
        parse(document)


@given(st.integers(0, 900), st.integers(0, 20), st.binary(max_size=8) | st.sampled_from([b"null", b"9"]))
def test_a_corrupt_report_is_refused_in_one_line_or_stays_consistent(start, length, junk):
    line = json.dumps(report("inf2", {7: {1: {"tensors": GIB}}})).encode()
    try:
        pools, message = parse_report(line[:start] + junk + line[start + length :]).pools, ""
    except SourceError as error:
        pools, message = [], str(error)

    assert message.isprintable()
    assert all(0 <= pool.available <= pool.capacity for pool in pools)


def outcome(source):
    try:
        return figures(source.read(START))
    except SourceError as error:
        return str(error)


FAULTS = {
    "crash": "exited with status 1: panic: runtime error",
    "hang": "has stopped reporting",
    "flood": "a line of over 8.00 MiB",
}


@pytest.mark.parametrize(("behaviour", "reason"), FAULTS.items(), ids=FAULTS)
def test_a_faulty_monitor_is_down_and_is_replaced(tmp_path, monkeypatch, behaviour, reason):
    for name, seconds in (("STALE", 0.5), ("RESTART_SILENT", 3), ("FIRST_RETRY", 0.05)):
        monkeypatch.setattr(neuron_monitor, f"{name}_SECONDS", seconds)
    monitor = NeuronMonitor(tmp_path, report("inf1", {7: {0: {"tensors": GIB}}}))
    source = NeuronSource(tmp_path, str(monitor.path))
    try:
        wait_for(lambda: outcome(source) == {"0": (1, 8)})
        monitor.behave(behaviour)
        wait_for(lambda: reason in outcome(source))
        wait_for(lambda: len(monitor.pids()) > 1)

        monitor.say(report("inf1", {}))
        monitor.behave("report")
        wait_for(lambda: outcome(source) == {"0": (0, 8)})
    finally:
        source.close()


def test_a_missing_monitor_is_named(tmp_path):
    source = NeuronSource(tmp_path, str(tmp_path / "typo"))
    wait_for(lambda: outcome(source) == f"cannot run {tmp_path}/typo: No such file or directory")
    source.close()


def test_a_silent_monitor_dies_with_a_killed_daemon(tmp_path):
    monitor = NeuronMonitor(tmp_path, report("inf1", {}))
    monitor.behave("hang")
    script = f"from headroom.sources.neuron_monitor import Monitor; Monitor({str(monitor.path)!r}); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as daemon:
        wait_for(lambda: monitor.pids() and monitor.is_running())
        daemon.kill()

    wait_for(lambda: not monitor.is_running())
