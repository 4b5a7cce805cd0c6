"""The locks, the version and the checks that come before a build."""

import hashlib
import json
import re
import shutil
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import headroom
from release import LOCKS, ROOT, ReleaseError, archives, debian, image, version
from release.__main__ import parse, run


def locked(name):
    text = re.sub(r" *#.*", "", (LOCKS / name).read_text()).replace("\\\n", "")
    entries = [line.partition("--hash=sha256:") for line in text.splitlines() if line]
    assert all(hashes for _, _, hashes in entries)
    return [Requirement(requirement) for requirement, _, _ in entries]


def test_the_lock_meets_the_dependencies():
    pins = locked("requirements.txt")
    for wanted in map(Requirement, requires("headroom-exporter")):
        if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
            versions = [str(pin.specifier)[2:] for pin in pins if pin.name == canonicalize_name(wanted.name)]
            assert versions, f"{wanted} is not locked: run scripts/release lock"
            assert all(map(wanted.specifier.contains, versions)), f"{wanted}: run scripts/release lock"


def test_every_package_of_the_image_is_locked():
    files = json.loads((LOCKS / "debian.json").read_text())["sha256"]
    for architecture in image.MACHINES:
        assert {re.search(r"([^/_]+)_", path)[1] for path in files[architecture]} == set(image.PACKAGES)


def test_no_lock_names_a_host():
    assert not [path.name for path in LOCKS.iterdir() if re.search("://|--index|--find", path.read_text())]


def test_the_version_is_set_everywhere_and_a_stray_one_is_named(tmp_path):
    assert version.read() == headroom.__version__
    for path in (path for pattern in version.PLACES for path in ROOT.glob(pattern)):
        (tmp_path / path.relative_to(ROOT)).parent.mkdir(parents=True)
        shutil.copy(path, tmp_path / path.relative_to(ROOT))

    version.write("10.20.30", tmp_path)
    assert version.read(tmp_path) == "10.20.30"

    chart = tmp_path / "deploy/helm/headroom/Chart.yaml"
    chart.write_text(chart.read_text().replace("appVersion: 10.20.30", "appVersion: 10.20.3"))
    with pytest.raises(ReleaseError, match=r"Chart\.yaml is not at 10\.20\.30"):
        version.read(tmp_path)


@pytest.mark.parametrize("number", ["v1.2.0", "1.2", "1.2.0rc1", "01.2.0", ""])
def test_a_version_that_pip_and_helm_could_spell_differently_is_refused(tmp_path, number):
    with pytest.raises(ReleaseError, match="three numbers"):
        version.write(number, tmp_path)


def test_a_tag_of_another_version_builds_nothing(tmp_path):
    with pytest.raises(ReleaseError, match=r"the tag is v99\.0\.0"):
        run(parse(["--tag=v99.0.0", f"--output={tmp_path}/dist"]))
    assert not (tmp_path / "dist").exists()


def test_a_package_that_the_mirror_dropped_comes_from_the_snapshot_if_its_hash_is_right(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(debian, "MIRROR", f"file://{tmp_path}/mirror")
    monkeypatch.setattr(debian, "SNAPSHOTS", f"file://{tmp_path}/snapshots")
    files = {"debian/pool/a_1.deb": hashlib.sha256(b"right").hexdigest()}
    (tmp_path / "lock").write_text(json.dumps({"snapshot": "T", "sha256": {"amd64": files}}))
    kept = tmp_path / "snapshots/debian/T/pool/a_1.deb"
    kept.parent.mkdir(parents=True)

    def fetch():
        return debian.fetch(tmp_path / "lock", "amd64", tmp_path / "cache")

    with pytest.raises(ReleaseError, match="scripts/release lock"):
        fetch()
    kept.write_bytes(b"wrong")
    with pytest.raises(ReleaseError, match="locked hash"):
        fetch()
    kept.write_bytes(b"right")
    (tmp_path / "cache/a_1.deb").write_bytes(b"cut sh")
    assert [path.read_bytes() for path in fetch()] == [b"right"]


def test_an_archive_does_not_depend_on_order_or_time(tmp_path):
    (tmp_path / "a").write_bytes(b"1")
    first = archives.compress(archives.tar({"a": tmp_path / "a", "b": b"2"}))
    (tmp_path / "a").unlink()
    (tmp_path / "a").write_bytes(b"1")

    assert archives.compress(archives.tar({"b": b"2", "a": tmp_path / "a"})) == first
