"""The real daemon beside nvidia-smi, while a real process takes the first GPU's memory until it is refused.

Each fill is recorded once, so that one disagreement does not hide the others. The GPU must be idle, and not
in MIG mode.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field

import psutil
import pytest

from headroom.core.units import GIB, MIB
from rigs import gpu_filler
from rigs.daemon import ISOLATED, RunningDaemon, headroom

pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA GPU"),
    pytest.mark.skipif("MAY_FILL_THE_GPU" not in os.environ, reason="only scripts/test-hardware fills a GPU"),
]

ROUNDING = 2 * MIB  # nvidia-smi prints whole MiB.
FILL_STEPS, STEP_SECONDS = 100, 0.2
SIZES = {"capacity": "total", "used": "used", "available": "free", "reserved": "reserved"}


def nvidia_smi(*args):
    output = subprocess.check_output(["nvidia-smi", *args, "--format=csv,noheader,nounits"], text=True)
    return [line.split(", ") for line in output.splitlines()]


def stated_sizes():
    query = "--query-gpu=index," + ",".join(f"memory.{name}" for name in SIZES.values())
    return {
        (index, name): int(mib) * MIB
        for index, *row in nvidia_smi(query)
        for name, mib in zip(SIZES, row, strict=True)
    }


def exported_sizes(daemon):
    return {
        (sample.labels["pool"], name): sample.value
        for name in SIZES
        for sample in (
            daemon.samples("headroom_part_bytes", kind="gpu", part=name)
            if name == "reserved"
            else daemon.samples(f"headroom_{name}_bytes", kind="gpu")
        )
    }


@dataclass
class Comparison:
    """What both say at a moment when nothing moves. A share is the filling process's, or None."""

    stated: dict
    exported: dict
    stated_share: int | None
    exported_share: float | None


@dataclass
class Fill:
    daemon: RunningDaemon
    process: subprocess.Popen
    allocator: str
    comparisons: dict = field(default_factory=dict)
    fired_before_the_fill: list = field(default_factory=list)
    pages: list = field(default_factory=list)  # The first seen, while allocations still succeeded.
    seconds_of_warning: float | None = None
    step: int = 0

    def take(self, size):
        print(size, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline().strip()
        assert answer, self.error_log.read_text()
        return answer == "taken"

    @property
    def error_log(self):
        return self.daemon.config_file.parent.with_name("errors.log")

    def compare(self, moment):
        """Wait until the daemon has listed processes again, which it does each second after a change."""
        until = self.daemon.status()["time"] + 2.5
        self.daemon.wait_for(lambda: self.daemon.status()["time"] > until, "more samples")
        listed = nvidia_smi("--id=0", "--query-compute-apps=pid,used_memory")
        own = [int(mib) * MIB for pid, mib in listed if pid == str(self.process.pid) and mib.isdigit()]
        found = self.comparisons[moment] = Comparison(
            stated_sizes(),
            exported_sizes(self.daemon),
            sum(own) or None,
            self.daemon.metric("headroom_worker_memory_bytes", kind="gpu", pool="0"),
        )
        print(f"\n{moment}: process {self.process.pid}; nvidia-smi lists {listed}\n  {found}")

    def run_out(self):
        # Whole 2 MiB pages, and half a step left over, so that the last allocation is not the first to page.
        self.step = int(stated_sizes()["0", "available"] / (FILL_STEPS + 0.5)) // (2 * MIB) * 2 * MIB
        paged_at = None
        for _ in range(2 * FILL_STEPS):
            pages = self.pages or self.daemon.alerts("critical", kind="gpu", pool="0")
            if not self.take(self.step):
                break
            if pages and not self.pages:
                self.pages, paged_at = pages, time.monotonic()
            time.sleep(STEP_SECONDS)
        else:
            pytest.fail("twice the GPU's free memory was granted")
        self.seconds_of_warning = paged_at and time.monotonic() - paged_at


@pytest.fixture(scope="module", params=["driver", "pytorch"])
def fill(request, tmp_path_factory):
    if request.param == "pytorch" and not importlib.util.find_spec("torch"):
        pytest.skip("no PyTorch")
    sizes = stated_sizes()
    assert sizes["0", "used"] < sizes["0", "capacity"] / 20, "GPU 0 is in use, so it will not be filled"
    [[uuid]] = nvidia_smi("--id=0", "--query-gpu=uuid")
    folder = tmp_path_factory.mktemp(request.param)
    with (
        (folder / "errors.log").open("w") as errors,
        subprocess.Popen(
            [sys.executable, gpu_filler.__file__, request.param],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        arguments = ("--pid", process.pid, "--error-log", errors.name, "--interval", "0.25")
        daemon = RunningDaemon(folder / "daemon", *arguments)
        try:
            fill = Fill(daemon.wait_until_listening(), process, request.param)
            daemon.wait_for(lambda: exported_sizes(daemon), "a GPU", timeout=30)
            for moment, size in (("started", 20 * MIB), ("after 1 GiB", GIB)):
                assert fill.take(size)
                fill.compare(moment)
            fill.fired_before_the_fill = daemon.alerts(kind="gpu")
            fill.run_out()
            fill.compare("full")
            process.stdin.close()
            process.wait(30)
            fill.compare("ended")
            yield fill
        finally:
            process.kill()
            daemon.stop()
            print(f"\nThe process's errors:\n{(folder / 'errors.log').read_text()}\nThe daemon's log:")
            print(daemon.log)


def test_every_size_agrees(fill):
    for moment, found in fill.comparisons.items():
        assert found.exported == pytest.approx(found.stated, abs=ROUNDING), moment


def test_each_gpu_has_its_model_and_uuid(fill):
    labels = [sample.labels for sample in fill.daemon.samples("headroom_pool_info", kind="gpu")]
    exported = [[gpu["pool"], gpu["model"], gpu["uuid"]] for gpu in labels]
    assert sorted(exported) == sorted(nvidia_smi("--query-gpu=index,name,uuid"))


def test_a_known_allocation_is_seen_at_its_size(fill):
    before, after = (fill.comparisons[moment].exported["0", "used"] for moment in ("started", "after 1 GiB"))
    assert after - before == pytest.approx(GIB, abs=8 * MIB)


def test_the_peak_outlasts_the_process(fill):
    peak = fill.daemon.metric("headroom_peak_used_bytes", kind="gpu", pool="0")
    assert peak == pytest.approx(fill.comparisons["full"].stated["0", "used"], abs=8 * MIB)
    assert fill.comparisons["ended"].exported["0", "used"] < peak / 10


def test_the_share_agrees_or_is_unknown_to_both(fill):
    """A sandbox such as gVisor keeps the driver from knowing the process's ID."""
    for moment, found in fill.comparisons.items():
        expected = found.stated_share and pytest.approx(found.stated_share, abs=ROUNDING)
        assert found.exported_share == expected, moment
    if fill.comparisons["full"].stated_share is None:
        pytest.skip("nvidia-smi does not list the process here, and headroom rightly gives it no share")


def test_it_pages_before_the_failure_and_not_before_the_fill(fill):
    assert fill.fired_before_the_fill == []
    assert [page["alert"] for page in fill.pages] == ["HeadroomRunningOut"]
    print(f"\nPaged {fill.seconds_of_warning:.1f} s before the failure: {fill.pages}")


def test_the_failure_is_reported_once(fill):
    [failure] = [failure for failure in fill.daemon.status()["failures"] if failure["cause"] == "gpu_oom"]
    assert (failure["certainty"], failure["usage"]["pool"]) == ("certain", "0")
    assert failure["usage"]["limit"] == fill.comparisons["full"].exported["0", "capacity"]
    assert fill.daemon.metric("headroom_failures_total", cause="gpu_oom") == 1
    assert fill.daemon.alerts("critical", "HeadroomRanOut", kind="gpu", pool="0")


def test_no_gpu_source_is_down(fill):
    up = {sample.labels["source"]: sample.value for sample in fill.daemon.samples("headroom_source_up")}
    assert {value for source, value in up.items() if source.startswith("nvidia")} == {1}
    print(f"\nSources: {fill.daemon.status()['sources']}")
    memory = psutil.Process(fill.daemon.process.pid).memory_info()
    print(
        f"The daemon's RSS with this NVML: {memory.rss / MIB:.1f} MiB, {memory.shared / MIB:.1f} of it files"
    )


def test_doctor_sees_the_gpu():
    output = headroom("doctor", "--only", "nvidia", env=ISOLATED).stdout
    print(f"\n{output}")
    assert "GPU 0" in output
