"""Incident 1: five shards are copied onto a root disk that cannot hold them, while /tmp has room.

A gigabyte of the report is four mebibytes here. The disks are real tmpfs mounts.
"""

import time

import pytest

from headroom.core.units import MIB
from rigs import model_files as rig
from rigs.paced_writes import write_paced

pytestmark = pytest.mark.extended

GB = 4 * MIB
SHARDS = {
    f"pytorch_model-0000{n}-of-00005.bin": {f"block.{n}.weight": ("F32", (9 * GB // 4096, 1024))}
    for n in range(1, 6)
}
STORE = ".sagemaker/mms/models"
CHUNKS, SECONDS_PER_SHARD = 20, 6


def write_model(folder):
    rig.write_index(folder / "pytorch_model.bin.index.json", SHARDS)
    for name, tensors in SHARDS.items():
        (folder / name).write_bytes(rig.torch_zip(tensors))


def copy_model(source, target):
    """As the archiver does, at the report's pace. Returns when ENOSPC came, or None."""
    target.mkdir(parents=True)
    for path in sorted(source.iterdir()):
        data = path.read_bytes()
        step = max(4096, len(data) // CHUNKS + 1)
        chunks = (data[start : start + step] for start in range(0, len(data), step))
        if full_at := write_paced(target / path.name, chunks, SECONDS_PER_SHARD / CHUNKS):
            return full_at
    return None


@pytest.fixture
def endpoint(serve, namespace, tmp_path):
    def start(available, configured):
        root = namespace.tmpfs(tmp_path / "root", 26 * GB + available)
        (namespace.path(root) / "image").write_bytes(bytes(26 * GB))
        hosts = tmp_path / "hosts"
        hosts.touch()
        namespace.bind(root / "image", hosts)
        roomy = namespace.tmpfs(tmp_path / "nvme", 521 * GB)
        (tmp_path / "model").mkdir()
        flags = ("--model", tmp_path / "model", "--copy-to", root / STORE) if configured else ()
        daemon = serve(
            *("--volume", root, "--volume", hosts, "--volume", roomy, *flags),
            namespace=namespace,
            config={"disable": ["host", "cgroup"]},
        )
        return daemon, root, namespace.path(root / STORE / "model")

    return start


def test_it_pages_before_the_first_shard_is_copied(endpoint, tmp_path):
    daemon, root, _ = endpoint(26 * GB, configured=True)

    rig.write_index(tmp_path / "model/pytorch_model.bin.index.json", SHARDS)
    known_at = time.time()

    [alert] = daemon.wait_for(lambda: daemon.alerts("critical", "HeadroomModelWillNotFit"))
    assert alert["start"] - known_at < 2
    assert alert["labels"] == {"kind": "volume", "pool": str(root)}
    assert "needs at least 180 MiB" in alert["description"]
    assert "104 MiB available: 76.0 MiB short" in alert["description"]
    assert alert["remedies"][0].startswith(f"{tmp_path}/nvme has room")
    assert daemon.metric("headroom_demand_bytes", pool=root) == pytest.approx(45 * GB, rel=0.001)
    pools = {sample.labels["pool"] for sample in daemon.samples("headroom_capacity_bytes", kind="volume")}
    assert pools == {str(root), f"{tmp_path}/nvme"}  # The bind mount is the root disk again.


def test_a_copy_that_only_just_fits_stays_silent(endpoint, tmp_path):
    write_model(staged := tmp_path / "staged")
    daemon, root, target = endpoint(48 * GB, configured=True)
    staged.replace(tmp_path / "model")
    daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", pool=root), "the demand")

    assert copy_model(tmp_path / "model", target) is None

    daemon.wait_for(lambda: daemon.metric("headroom_demand_bytes", pool=root) == 0, "the demand to be met")
    time.sleep(4)
    assert daemon.ever_fired() == []


def test_with_no_model_configured_it_pages_from_the_fill_rate_and_names_the_directory(endpoint, tmp_path):
    write_model(tmp_path / "staged")
    daemon, root, target = endpoint(26 * GB, configured=False)

    full_at = copy_model(tmp_path / "staged", target)

    [alert] = daemon.alerts("critical", "HeadroomRunningOut")
    assert alert["start"] < full_at
    assert f"{root}/{STORE}" in alert["description"] + " ".join(alert["remedies"])


def test_with_no_model_configured_a_copy_onto_a_large_disk_stays_silent(endpoint, tmp_path):
    write_model(tmp_path / "staged")
    daemon, _, target = endpoint(200 * GB, configured=False)

    assert copy_model(tmp_path / "staged", target) is None

    assert daemon.ever_fired() == []
