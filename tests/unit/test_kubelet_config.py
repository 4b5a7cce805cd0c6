"""The cases follow cmd/kubelet/app/server.go and pkg/kubelet/eviction/helpers.go."""

import json
import os

import pytest

from headroom.config.node import Node
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.sources.kubernetes.thresholds import KubeletSource

HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
EKS = {"evictionHard": {"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"}}
FILE, DROP_INS = ["--config", "/etc/k.yaml"], ["--config-dir=/etc/k.d"]
SIGNALS = ("memory.available", "nodefs.available", "imagefs.available")
DEFAULTS = (100 * MIB, 10 * GIB, 15 * GIB)
CASES = {  # Flags and files; then the threshold of each of SIGNALS, for a capacity of 100 GiB.
    "no file": ([], {}, DEFAULTS),
    "a file that sets none": (FILE, {"k.yaml": HEAD}, DEFAULTS),
    "one drops the other defaults": (
        FILE,
        {"k.yaml": HEAD + "evictionHard:\n  memory.available: 750Mi\n"},
        (750 * MIB, 0, 0),
    ),
    "unless they are merged": (
        FILE,
        {"k.yaml": HEAD + "mergeDefaultEvictionSettings: true\nevictionHard: {memory.available: 750Mi}\n"},
        (750 * MIB, 10 * GIB, 15 * GIB),
    ),
    "JSON with tabs": (FILE, {"k.yaml": json.dumps(EKS, indent="\t")}, (100 * MIB, 10 * GIB, 0)),
    "a BOM and CRLF": (
        FILE,
        {"k.yaml": "\ufeff" + (HEAD + 'evictionHard:\n  nodefs.available: "5%"\n').replace("\n", "\r\n")},
        (0, 5 * GIB, 0),
    ),
    "0% and 100% are off": (
        FILE,
        {"k.yaml": HEAD + "evictionHard: {nodefs.available: 0%, imagefs.available: 100%}"},
        (0, 0, 0),
    ),
    "a soft one comes first": (
        FILE,
        {"k.yaml": HEAD + "evictionSoft: {nodefs.available: 20Gi, imagefs.available: 1%}"},
        (100 * MIB, 20 * GIB, 15 * GIB),
    ),
    "drop-ins are patches, in order": (
        FILE + DROP_INS,
        {
            "k.yaml": HEAD,
            "k.d/20.conf": HEAD + "evictionHard: {nodefs.available: 7%}",
            "k.d/10.conf": HEAD + "evictionHard: {nodefs.available: 6%, imagefs.available: null}",
            "k.d/30/a.conf": HEAD + "evictionHard: {memory.available: 1Gi}",
            "k.d/40.yaml": HEAD + "evictionHard: {memory.available: 2Gi}",
        },
        (GIB, 7 * GIB, 0),
    ),
    "a flag replaces them all": (
        [*FILE, "--eviction-hard=memory.available<5%,nodefs.available<1Gi"],
        {"k.yaml": json.dumps(EKS)},
        (5 * GIB, GIB, 0),
    ),
    "an empty flag turns them off": (["--eviction-hard="], {}, (0, 0, 0)),
    "a relative path": (["--config=k.yaml"], {"k.yaml": json.dumps(EKS)}, (100 * MIB, 10 * GIB, 0)),
}
FAULTS = {
    "missing": ({}, "cannot be read"),
    "not YAML": ({"k.yaml": "a: [secret"}, "not understood"),
    "a bad threshold": ({"k.yaml": "evictionHard: {nodefs.available: secret}"}, "not understood"),
    "too large": ({"k.yaml": "#" * (MIB + 1)}, "not understood"),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(flags, files, cgroup="/system.slice/kubelet.service"):
        process = tmp_path / "7"
        for name, text in files.items():
            (process / "root/etc" / name).parent.mkdir(parents=True, exist_ok=True)
            (process / "root/etc" / name).write_bytes(text.encode())
        process.mkdir(exist_ok=True)
        (process / "cwd").symlink_to("root/etc")
        (process / "comm").write_text("kubelet\n")
        (process / "cgroup").write_text(f"0::{cgroup}\n")
        (process / "cmdline").write_text("\0".join(["/usr/bin/kubelet", *flags, ""]))
        monkeypatch.setattr("headroom.sources.kubernetes.kubelet_config.KUBELET_USER", os.getuid())
        reading = KubeletSource(tmp_path, Node(), "12%").read(Snapshot(0))
        return tuple(reading.facts[0].of(signal, 100 * GIB) for signal in SIGNALS), reading.notes

    return read


@pytest.mark.parametrize(("flags", "files", "expected"), CASES.values(), ids=CASES)
def test_reads_the_thresholds_as_the_kubelet_does(read, flags, files, expected):
    assert read(flags, files) == (expected, [])


@pytest.mark.parametrize(("files", "words"), FAULTS.values(), ids=FAULTS)
def test_what_cannot_be_read_is_assumed_and_said(read, files, words):
    thresholds, [note] = read(FILE, files)

    assert thresholds == (100 * MIB, 12 * GIB, 12 * GIB)
    assert words in note
    assert "secret" not in note


def test_a_kubelet_that_runs_in_a_pod_is_not_the_nodes(read):
    thresholds, [note] = read(["--eviction-hard="], {}, f"/../../kubepods-pod1.slice/crio-{'ab' * 32}.scope")

    assert thresholds == (100 * MIB, 12 * GIB, 12 * GIB)
    assert "no process is named kubelet" in note
