import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headroom.core.clock import Clock
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.units import GIB, MIB
from headroom.core.workers import Worker
from headroom.sources.amd import gpu as amd_gpu
from headroom.sources.amd import processes
from headroom.sources.amd.fdinfo import parse_fdinfo
from headroom.sources.amd.source import AmdSource
from headroom.sources.base import Reading, Source
from headroom.sources.sampler import Sampler
from rigs.amdgpu import AmdGpu, fdinfo


class TwoWorkers(Source):
    name = "workers"

    def read(self, latest):
        return Reading(workers=[Worker(f"server-{pid}", None, pid, MIB, pids=(pid,)) for pid in (7, 8)])


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a function that takes a snapshot, with sysfs and /proc both in `tmp_path`."""
    monkeypatch.setattr(amd_gpu, "LAYOUT_SECONDS", 0)
    monkeypatch.setattr(processes, "MOVING_SECONDS", 0)
    samplers = []

    def start(only_workers=False):
        sampler = Sampler([TwoWorkers(), AmdSource(tmp_path, tmp_path, only_workers)], Clock())
        samplers.append(sampler)
        return lambda: [sampler.sample(patience=30) for _ in range(2)][-1]

    yield start
    for sampler in samplers:
        sampler.close()


def figures(snapshot):
    assert all(pool.available == pool.capacity - pool.used for pool in snapshot.pools.values())
    return {pool.id.name: (pool.used / GIB, pool.capacity / GIB) for pool in snapshot.pools.values()}


def shares(snapshot, name):
    return snapshot.shares.get(PoolId("gpu", name))


def test_gpus_are_numbered_by_pci_address(tmp_path, start):
    AmdGpu(tmp_path, 0xC6, 24 * GIB).use(vram=3 * GIB, gtt=GIB)
    AmdGpu(tmp_path, 0x05, 192 * GIB, name="AMD Instinct MI300X OAM").use(vram=100 * GIB)

    snapshot = start()()

    assert figures(snapshot) == {"amd0": (100, 192), "amd1": (3, 24)}
    assert [pool.info for pool in snapshot.pools.values()] == [
        {"vendor": "amd", "model": "AMD Instinct MI300X OAM", "pci": "0000:05:00.0"},
        {"vendor": "amd", "model": "AMD 0x74a1", "pci": "0000:c6:00.0"},
    ]


def test_a_descriptor_counts_once_however_it_is_shared(tmp_path, start):
    gpu = AmdGpu(tmp_path, 5, 24 * GIB)
    gpu.use(vram=7 * GIB)
    for pid, descriptor in ((7, 3), (7, 4), (8, 3)):
        gpu.open_in(tmp_path, pid, descriptor, client=1, vram=4 * GIB, gtt=GIB)
    gpu.open_in(tmp_path, 8, 5, client=2, vram=2 * GIB)
    (tmp_path / "7/fd/9").symlink_to("socket:[1]")

    snapshot = start()()

    assert shares(snapshot, "amd0") == {"server-7": 4 * GIB, "server-8": 2 * GIB}
    assert snapshot.shares[HOST_MEMORY]["server-7"] == MIB


APUS = {  # VRAM, GTT and whether it has a northbridge; then the pool with 40 GiB of VRAM or 30 of GTT used.
    "small carve-out": (512 * MIB, 62 * GIB, True, (30, 62)),
    "large carve-out": (96 * GIB, 31 * GIB, True, (40, 96)),
    "MI300A": (0, 64 * GIB, False, (30, 64)),
}


@pytest.mark.parametrize(("vram", "gtt", "northbridge", "expected"), APUS.values(), ids=APUS)
def test_an_apus_pool_is_the_memory_that_rocm_uses(tmp_path, start, vram, gtt, northbridge, expected):
    AmdGpu(tmp_path, 5, vram, gtt, northbridge).use(vram=min(vram, 40 * GIB), gtt=30 * GIB)

    assert figures(start()()) == {"amd0": expected}


def test_an_apu_is_no_pool_while_it_only_drives_a_display(tmp_path, start):
    apu = AmdGpu(tmp_path, 5, 512 * MIB, northbridge=True)
    apu.use(vram=510 * MIB, gtt=200 * MIB)
    sample = start()
    assert figures(sample()) == {}

    apu.use(gtt=20 * GIB)
    apu.open_in(tmp_path, 7, 3, client=1, gtt=19 * GIB)
    snapshot = sample()
    assert shares(snapshot, "amd0") == {"server-7": 19 * GIB}
    assert snapshot.shares[HOST_MEMORY]["server-7"] == 19 * GIB + MIB

    apu.use()
    assert figures(sample()) == {"amd0": (0, 64)}


def test_each_partition_is_a_pool_that_fills_alone(tmp_path, start):
    gpu, other = AmdGpu(tmp_path, 0x85, 192 * GIB), AmdGpu(tmp_path, 0xA6, 192 * GIB, render_minor=136)
    gpu.partition("DPX", 2)
    other.partition("SPX", 1)
    gpu.allocate_through_rocm(7, 90 * GIB, partition=1)
    gpu.allocate_through_rocm(4000, 5 * GIB, partition=1)  # In another container.
    gpu.open_in(tmp_path, 7, 3, client=1, partition=1, vram=90 * GIB)
    sample = start()

    snapshot = sample()
    assert figures(snapshot) == {"amd0/xcp0": (0, 96), "amd0/xcp1": (95, 96), "amd1": (0, 192)}
    assert shares(snapshot, "amd0/xcp1") == {"server-7": 90 * GIB}

    gpu.partition("SPX", 1)
    assert figures(sample()).keys() == {"amd0", "amd1"}


def test_hidden_partitions_are_one_pool_with_a_note(tmp_path, start):
    AmdGpu(tmp_path, 5, 192 * GIB).partition("CPX", 8, visible=False)

    snapshot = start()()

    assert figures(snapshot) == {"amd0": (0, 192)}
    assert "one may fill" in snapshot.sources["amd:0"].notes[0]


def test_a_sidecar_watches_only_the_workers_gpus(tmp_path, start):
    AmdGpu(tmp_path, 5, 24 * GIB), AmdGpu(tmp_path, 6, 48 * GIB, render_minor=129)
    (tmp_path / "7/root/dev/dri").mkdir(parents=True)
    (tmp_path / "7/root/dev/dri/renderD129").touch()

    assert figures(start(only_workers=True)()) == {"amd1": (0, 48)}


def test_a_lost_gpu_is_down_alone_and_keeps_its_name(tmp_path, start):
    first, _ = AmdGpu(tmp_path, 5, 24 * GIB), AmdGpu(tmp_path, 6, 48 * GIB)
    sample = start()
    sample()

    first.remove()
    snapshot = sample()
    assert "disappeared" in snapshot.sources["amd:0"].error
    assert (figures(snapshot), snapshot.unknown_pools) == ({"amd1": (0, 48)}, {PoolId("gpu", "amd0")})

    AmdGpu(tmp_path, 5, 24 * GIB)
    assert figures(sample()) == {"amd0": (0, 24), "amd1": (0, 48)}


@pytest.mark.parametrize("text", ["", "-1", "n/a", 2**64 - 4096])
def test_a_bad_counter_is_down_and_never_zero(tmp_path, start, text):
    AmdGpu(tmp_path, 5, 24 * GIB).use(vram=text)

    snapshot = start()()

    assert not snapshot.pools
    assert "does not hold a byte count" in snapshot.sources["amd:0"].error


def test_without_a_gpu_its_readers_are_never_imported(tmp_path):
    script = f"""
import pathlib, sys
from headroom.sources.amd.vendor import AmdSource
assert not AmdSource(pathlib.Path({str(tmp_path)!r}), None).read(None).children
assert "headroom.sources.amd.gpu" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("stated", "size"), [("0", 0), ("4097", 4097), ("12 KiB", 12288), ("3 MiB", 3 * MIB)]
)
def test_the_standard_key_wins_in_any_unit(stated, size):
    text = f"{fdinfo('0000:05:00.0', 1, vram=GIB)}\ndrm-resident-vram:\t{stated}\n"

    assert parse_fdinfo(text.encode()).resident["vram"] == size


def test_another_drivers_descriptor_is_ignored():
    assert parse_fdinfo(fdinfo("0000:00:02.0", 1).replace("amdgpu", "i915").encode()) is None


@given(st.integers(0, 300), st.integers(0, 20), st.binary(max_size=30))
def test_damaged_fdinfo_never_gives_an_impossible_size(start, length, junk):
    text = fdinfo("0000:05:00.0", 1, vram=GIB).encode()

    client = parse_fdinfo(text[:start] + junk + text[start + length :])

    assert client is None or all(0 <= size < 2**70 for size in client.resident.values())
