import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from headroom.core.units import GIB, MIB
from rigs import nvidia_reader
from rigs.nvml import (
    DRIVER_NOT_LOADED,
    NO_PERMISSION,
    NOT_SUPPORTED,
    UNKNOWN,
    VERSION_MISMATCH,
    Gpu,
    Nvml,
    write_grace_hopper,
)


@pytest.fixture
def start(tmp_path):
    """Gives a function that reads every NVIDIA source at a stated time."""

    def start(env, wrapper=()):
        command = [*wrapper, sys.executable, nvidia_reader.__file__, tmp_path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen(command, env={**os.environ, **env}, **pipes))

        def read(time=0):
            print(time, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        return read

    with ExitStack() as stack:
        yield start


def plug_in_card(sys_root):
    device = sys_root / "bus/pci/devices/0000:00:1e.0"
    device.mkdir(parents=True)
    (device / "vendor").write_text("0x10de\n")
    (device / "class").write_text("0x030200\n")


def figures(view):
    return {name: (pool["capacity"], pool["used"], pool["available"]) for name, pool in view["pools"].items()}


@pytest.mark.extended
def test_reports_memory_with_the_reserve_apart(tmp_path, start):
    nvml = Nvml(tmp_path, Gpu(15 * GIB, 4 * GIB, 400 * MIB, processes={7: 3 * GIB}), Gpu(80 * GIB))

    views = start(nvml.env)()

    assert figures(views["nvidia:0"]) == {"0": (15 * GIB, 4 * GIB, 11 * GIB - 400 * MIB)}
    assert views["nvidia:0"]["pools"]["0"]["parts"] == {"reserved": 400 * MIB}
    assert views["nvidia:0"]["pools"]["0"]["info"] == {"model": "Tesla T4", "uuid": nvml.uuid(0)}
    assert views["nvidia:0"]["holdings"] == [["0", 7, 3 * GIB]]
    assert figures(views["nvidia:1"]) == {"1": (80 * GIB, 0, 80 * GIB)}


@pytest.mark.extended
def test_processes_are_listed_once_a_second_while_memory_moves_and_seldom_otherwise(tmp_path, start):
    nvml = Nvml(tmp_path, Gpu(processes={7: GIB}))
    read = start(nvml.env)
    read(0)

    def calls_at(time):
        before = len(nvml.calls())
        read(time)
        return len(nvml.calls()) - before

    nvml.update(0, used=GIB)
    assert [calls_at(time) for time in (0.25, 1, 2, 6)] == [2, 5, 2, 5]


@pytest.mark.extended
def test_an_old_driver_in_a_container_gives_memory_but_no_shares(tmp_path, start):
    nvml = Nvml(tmp_path, Gpu(16 * GIB, 4 * GIB, GIB, processes={1: GIB}), driver="470.57.02")

    view = start(nvml.env, ["unshare", "--map-root-user", "--pid", "--fork"])()["nvidia:0"]

    assert figures(view) == {"0": (16 * GIB, 5 * GIB, 11 * GIB)}
    assert view["holdings"] == []
    assert "host's PIDs" in view["notes"]


NOTED = {
    "size withheld": (Gpu(processes={7: None}), ["0"], "gives no size"),
    "process list denied": (Gpu(process_error=NO_PERMISSION), ["0"], "Insufficient Permissions"),
    "integrated": (Gpu(memory_error=NOT_SUPPORTED), [], "integrated"),
    "another container's": (Gpu(fault="denied"), [], "/dev/nvidia*"),
    "MIG without instances": (Gpu(mig=[]), [], "no instance"),
}


@pytest.mark.extended
@pytest.mark.parametrize(("gpu", "pools", "note"), NOTED.values(), ids=NOTED)
def test_what_is_not_offered_is_a_note_and_never_zero(tmp_path, start, gpu, pools, note):
    view = start(Nvml(tmp_path, gpu).env)()["nvidia:0"]

    assert (view["error"], list(view["pools"]), view["holdings"]) == (None, pools, [])
    assert note in view["notes"]


@pytest.mark.extended
@pytest.mark.parametrize("error", [NOT_SUPPORTED, NO_PERMISSION])
def test_a_gpu_that_stops_giving_its_memory_is_down(tmp_path, start, error):
    nvml = Nvml(tmp_path, Gpu())
    read = start(nvml.env)
    read(0)

    nvml.update(0, memory_error=error)

    assert all(read(time)["nvidia:0"]["error"] for time in (1, 30))


@pytest.mark.extended
def test_each_mig_instance_is_one_pool_and_the_parent_is_none(tmp_path, start):
    shared = [Gpu(20 * GIB, 3 * GIB, instance=2, processes={pid: GIB}) for pid in (7, 8)]
    small = Gpu(5 * GIB, GIB, instance=9)
    nvml = Nvml(tmp_path, Gpu(40 * GIB, memory_error=NO_PERMISSION, mig=[*shared, small]))
    read = start(nvml.env)

    view = read(0)["nvidia:0"]
    assert figures(view) == {"0/mig2": (20 * GIB, 3 * GIB, 17 * GIB), "0/mig9": (5 * GIB, GIB, 4 * GIB)}
    assert view["holdings"] == [["0/mig2", 7, GIB], ["0/mig2", 8, GIB]]

    nvml.update(0, mig=[small])
    assert figures(read(1)["nvidia:0"]) == {"0/mig9": (5 * GIB, GIB, 4 * GIB)}

    nvml.update(0, mig=[small, *shared])
    assert set(read(20)["nvidia:0"]["pools"]) == {"0/mig2", "0/mig9"}


@pytest.mark.extended
@pytest.mark.parametrize("fault", ["lost", "removed"])
def test_a_lost_gpu_is_down_alone_and_no_other_takes_its_name(tmp_path, start, fault):
    nvml = Nvml(tmp_path, Gpu(used=GIB), Gpu(used=2 * GIB))
    read = start(nvml.env)
    read(0)

    nvml.update(0, fault=fault)
    for time in range(1, 300):
        views = read(time)
        assert "GPU is lost" in views["nvidia:0"]["error"]
        assert views["nvidia:1"]["pools"]["1"]["used"] == 2 * GIB
    assert 3 < nvml.calls().count("nvmlInitWithFlags") < 15

    nvml.update(0, fault=None)
    views = read(360)
    assert [views[f"nvidia:{n}"]["pools"][str(n)]["used"] for n in (0, 1)] == [GIB, 2 * GIB]


@pytest.mark.extended
def test_a_broken_driver_is_down_until_mended(tmp_path, start):
    nvml = Nvml(tmp_path, Gpu(), init_error=VERSION_MISMATCH)
    read = start(nvml.env)
    assert "reload it or reboot" in read(0)["nvidia"]["error"]

    nvml.fail_init(0)
    assert list(read(10)["nvidia:0"]["pools"]) == ["0"]


@pytest.mark.extended
def test_a_library_without_a_card_is_no_error_and_is_seldom_retried(tmp_path, start):
    nvml = Nvml(tmp_path, init_error=DRIVER_NOT_LOADED)
    read = start(nvml.env)
    assert [read(time)["nvidia"]["error"] for time in range(50)] == [None] * 50
    assert nvml.calls().count("nvmlInitWithFlags") == 1

    plug_in_card(tmp_path)
    assert "modprobe" in read(61)["nvidia"]["error"]


def test_without_the_library_pynvml_is_never_imported(tmp_path, start):
    (tmp_path / "libnvidia-ml.so.1").touch()  # Unloadable, and hides a real one.
    read = start({"LD_LIBRARY_PATH": str(tmp_path), "NVIDIA_VISIBLE_DEVICES": "void"})
    assert read(0) == {"nvidia": {"error": None, "pools": {}, "holdings": [], "notes": "", "pynvml": False}}

    plug_in_card(tmp_path)
    assert "set NVIDIA_VISIBLE_DEVICES" in read(61)["nvidia"]["notes"]


def test_a_container_that_asked_for_nvml_and_has_none_is_told_to_start_again(tmp_path, start):
    (tmp_path / "libnvidia-ml.so.1").touch()
    plug_in_card(tmp_path)

    views = start({"LD_LIBRARY_PATH": str(tmp_path), "NVIDIA_VISIBLE_DEVICES": "all"})()

    assert "recreate a container or pod that started before NVIDIA's toolkit" in views["nvidia"]["notes"]


@pytest.mark.extended
def test_gpus_taken_from_a_running_container_are_down_with_the_fix(tmp_path, start):
    nvml = Nvml(tmp_path, Gpu())
    read = start(nvml.env)
    read(0)

    nvml.update(0, memory_error=UNKNOWN)
    nvml.fail_init(UNKNOWN)

    for error in (read(1)["nvidia:0"]["error"], read(10)["nvidia"]["error"]):
        assert "daemon-reload" in error
        assert "recreate the container" in error


@pytest.mark.extended
@pytest.mark.parametrize(
    ("driver", "is_known"),
    [
        ("535.113.01", False),
        ("550.163.01", False),
        ("560.35.03", False),
        ("565.57.01", True),
        ("570.86", True),
    ],
)
def test_a_share_in_a_container_is_right_or_unknown(tmp_path, start, driver, is_known):
    nvml = Nvml(tmp_path, Gpu(used=GIB, processes={1: GIB}), driver=driver)

    view = start(nvml.env, ["unshare", "--map-root-user", "--pid", "--fork"])()["nvidia:0"]

    assert view["holdings"] == [["0", 1, GIB]] * is_known
    assert ("upgrade to 565.57.01" in view["notes"]) != is_known


@pytest.mark.extended
def test_mps_clients_hold_their_own_memory_once(tmp_path, start):
    gpu = Gpu(used=6 * GIB, processes={5: 30 * MIB, 8: 3 * GIB}, mps_clients={7: 2 * GIB, 8: 3 * GIB})

    holdings = start(Nvml(tmp_path, gpu).env)()["nvidia:0"]["holdings"]

    assert sorted(holdings) == [["0", 5, 30 * MIB], ["0", 7, 2 * GIB], ["0", 8, 3 * GIB]]


@pytest.mark.extended
def test_an_integrated_gpus_processes_hold_host_memory(tmp_path, start):
    gb10 = Gpu(name="NVIDIA GB10", memory_error=NOT_SUPPORTED, processes={7: 100 * GIB})

    view = start(Nvml(tmp_path, gb10).env)()["nvidia:0"]

    assert (view["pools"], view["holdings"]) == ({}, [["memory", 7, 100 * GIB]])


@pytest.mark.extended
@pytest.mark.parametrize("nvml_counts", [95 * GIB, 20 * GIB], ids=["cache as used", "cache as free"])
def test_page_cache_in_a_gpus_numa_node_is_room(tmp_path, start, nvml_counts):
    write_grace_hopper(tmp_path, total=96 * GIB, free=GIB, page_cache=75 * GIB)

    view = start(Nvml(tmp_path, Gpu(96 * GIB, nvml_counts, numa_node=1)).env)()["nvidia:0"]

    assert figures(view) == {"0": (96 * GIB, 20 * GIB, 76 * GIB)}
    assert view["pools"]["0"]["parts"]["page_cache"] == 75 * GIB


@pytest.mark.extended
def test_the_cpus_node_is_never_taken_for_a_gpus(tmp_path, start):
    write_grace_hopper(tmp_path, total=96 * GIB, free=96 * GIB)

    view = start(Nvml(tmp_path, Gpu(96 * GIB, 95 * GIB, numa_node=0)).env)()["nvidia:0"]

    assert figures(view) == {"0": (96 * GIB, 95 * GIB, GIB)}


@pytest.mark.extended
def test_an_xid_is_noted_for_ten_minutes_and_outlasts_a_restart_of_nvml(tmp_path, start):
    nvml = Nvml(tmp_path, Gpu(), Gpu())
    read = start(nvml.env)
    read(0)

    nvml.raise_xid(1, 79)
    nvml.update(1, fault="lost")
    for time in (1, 2, 30):
        assert read(time)["nvidia:faults"]["notes"] == "GPU 1 reported Xid 79 (fallen off the bus)"

    nvml.raise_xid(0, 999)
    assert "GPU 0 reported Xid 999" in read(31)["nvidia:faults"]["notes"]
    assert read(700)["nvidia:faults"]["notes"] == ""
    assert nvml.calls().count("nvmlEventSetCreate") == nvml.calls().count("nvmlEventSetFree") + 1 > 1
