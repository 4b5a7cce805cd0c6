"""The chart beside NVIDIA's GPU Operator, as its cdi.rst and release notes describe it."""

import pytest

from rigs.kubernetes import chart, only

pytestmark = pytest.mark.extended

CLIENT, EXPORTER = "nvidia.com/gpu.deploy.client", "nvidia.com/gpu.deploy.dcgm-exporter"
NODES = {
    "no operator": ({}, True),
    "in service": ({CLIENT: "true", EXPORTER: "true"}, True),
    "no DCGM exporter": ({CLIENT: "true", EXPORTER: "false"}, True),
    "a driver upgrade": ({CLIENT: "paused-for-driver-upgrade", EXPORTER: "false"}, False),
    "a MIG change before 26.7": ({EXPORTER: "paused-for-mig-change"}, False),
}


def template(**values):
    return only(chart(**values), "DaemonSet")["spec"]["template"]


def test_the_daemonset_leaves_only_nodes_whose_gpu_clients_are_paused():
    affinity = template()["spec"]["affinity"]["nodeAffinity"]
    [term] = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]

    assert {rule["operator"] for rule in term["matchExpressions"]} == {"NotIn"}
    for name, (labels, runs) in NODES.items():
        assert (
            all(labels.get(rule["key"]) not in rule["values"] for rule in term["matchExpressions"]) == runs
        ), name


def test_the_nri_annotation_names_the_container_and_is_only_added_on_request():
    pod = template(nvidia={"nri": True})
    key = f"nvidia.cdi.k8s.io/container.{pod['spec']['containers'][0]['name']}"

    assert pod["metadata"]["annotations"][key] == "management.nvidia.com/gpu=all"
    assert key not in template()["metadata"]["annotations"]
