"""The Kustomize examples and the Helm chart, given to a real kube-apiserver."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from headroom import __version__
from headroom.config.load import load_config
from headroom.core.units import GIB
from rigs.daemon import HEADROOM, ISOLATED, http_get
from rigs.kubernetes import CHART, DEPLOY, Cluster, chart, example, kustomize, only, pod_of, try_chart
from rigs.model_files import decoder_config, write_decoder
from rigs.waiting import free_port, wait_for

pytestmark = [pytest.mark.extended, pytest.mark.xdist_group("kube-apiserver")]

LEVELS = {"vllm": "restricted", "tgi": "baseline", "torchserve-neuron": "baseline"}
OPTIONAL = ("podMonitor", "prometheusRule", "dashboards")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def container(objects, name):
    spec = only(objects, "Deployment")["spec"]["template"]["spec"]
    return next(c for c in spec["initContainers"] + spec["containers"] if c["name"] == name)


@pytest.mark.parametrize(("name", "level"), LEVELS.items())
def test_example_and_its_pod_are_accepted_at_the_stated_level(cluster, name, level):
    objects = example(name)

    cluster.create(cluster.namespace(level), *objects, pod_of(only(objects, "Deployment")))

    assert list(container(objects, "headroom")["resources"]["limits"]) == ["memory"]  # It takes no device.


def test_a_root_server_is_refused_as_restricted(cluster):
    done = cluster.try_create(cluster.namespace("restricted"), pod_of(only(example("tgi"), "Deployment")))

    assert 'violates PodSecurity "restricted' in done.stderr


def test_components_change_only_labelled_workloads(cluster, tmp_path):
    def workload(kind, name, labels):
        pod = {"containers": [{"name": "server", "image": "server"}]}
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        return {
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
        }

    other = workload("Deployment", "other", {"app": "other"})
    (tmp_path / "all.yaml").write_text(
        yaml.dump_all([workload("StatefulSet", "a", {"headroom": "sidecar"}), other])
    )
    names = ("sidecar", "root-server", "fit-check", "pod-monitor")
    components = [os.path.relpath(DEPLOY / "kubernetes/components" / name, tmp_path) for name in names]
    (tmp_path / "kustomization.yaml").write_text(
        yaml.dump({"resources": ["all.yaml"], "components": components})
    )

    objects = kustomize(tmp_path)

    cluster.create(cluster.namespace("baseline"), *objects)
    assert only(objects, "Deployment") == other
    pod, monitor = pod_of(only(objects, "StatefulSet")), only(objects, "PodMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    added = {item["name"]: item for item in pod["spec"]["initContainers"]}
    assert set(added) == {"fit-check", "headroom"}
    assert monitor["podMetricsEndpoints"][0]["port"] == added["headroom"]["ports"][0]["name"]


def test_the_probe_is_answered_whatever_args_a_user_gives_the_sidecar(tmp_path):
    patch = [{"name": "headroom", "args": ["serve", "--interval=2s"]}]
    workload = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "vllm"}}
    overlay = {
        "resources": [os.path.relpath(DEPLOY / "kubernetes/examples/vllm", tmp_path)],
        "patches": [
            {"patch": yaml.dump(workload | {"spec": {"template": {"spec": {"initContainers": patch}}}})}
        ],
    }
    (tmp_path / "kustomization.yaml").write_text(yaml.dump(overlay))
    sidecar = container(kustomize(tmp_path), "headroom")
    shipped, port = str(sidecar["readinessProbe"]["httpGet"]["port"]), str(free_port())
    _, *words = (word.replace(shipped, port) for word in sidecar["command"] + sidecar["args"])
    log = tmp_path / "log"

    with (
        log.open("w") as output,
        subprocess.Popen(
            [*HEADROOM, *words, "--listen=127.0.0.1:0"], env=os.environ | ISOLATED, stderr=output
        ) as process,
    ):
        try:
            wait_for(lambda: "listening on" in log.read_text(), "the daemon", explain=log.read_text)
            assert http_get(f"http://127.0.0.1:{port}/readyz")[0] == 200
        finally:
            process.terminate()
    assert "bad settings" not in log.read_text()


@pytest.mark.parametrize("name", LEVELS)
def test_every_variable_of_a_sidecar_is_a_setting(name):
    variables = container(example(name), "headroom")["env"]
    ours = {v["name"]: v.get("value", "1") for v in variables if v["name"].startswith("HEADROOM_")}

    for variable, value in ours.items():
        assert load_config(environment={variable: value}) != load_config(environment={}), variable


FIT_CASES = {  # The GPU, the server's limit and the model; then the status, and words of the output.
    "fits": (80 * GIB, 12 * GIB, "model", 0, "model fits"),
    "too large": (8 * GIB, 12 * GIB, "model", 1, "model does not fit"),
    "too little RAM": (80 * GIB, GIB // 8, "model", 1, "host memory: does not fit"),
    "no model": (8 * GIB, 12 * GIB, "missing", 0, "not checked"),
    "no limit given": (8 * GIB, "", "model", 0, "SERVER_MEMORY: is not set"),
}


def run_fit_check(programs, model, *flags, limit):
    check = container(example("vllm"), "fit-check")
    return subprocess.run(
        [*check["command"], model, *check["args"][1:], *flags],
        env={"PATH": f"{programs}:{os.defpath}", "SERVER_MEMORY": str(limit)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.mark.parametrize(("gpu", "limit", "model", "status", "words"), FIT_CASES.values(), ids=FIT_CASES)
def test_the_fit_check_stops_a_pod_only_if_the_model_does_not_fit(tmp_path, gpu, limit, model, status, words):
    write_decoder(tmp_path / "model", decoder_config())

    done = run_fit_check(Path(sys.executable).parent, tmp_path / model, f"--gpu-memory={gpu}", limit=limit)

    assert done.returncode == status, done.stdout
    assert words in done.stdout


def test_a_fit_check_that_crashes_lets_the_pod_start(tmp_path):
    (tmp_path / "headroom").write_text(f"#!{sys.executable}\nraise RuntimeError\n")  # Python exits with 1.
    (tmp_path / "headroom").chmod(0o755)

    done = run_fit_check(tmp_path, "model", limit=GIB)

    assert done.returncode == 0
    assert "RuntimeError" in done.stdout


def test_the_copy_of_a_servers_output_is_bounded_and_changes_nothing(tmp_path):
    server = tmp_path / "vllm"
    server.write_text('#!/bin/sh\nhead -c 20000000 /dev/zero; echo "$@" >&2; exit 7\n')
    server.chmod(0o755)
    command = [
        word.replace("/var/log/server", str(tmp_path))
        for word in container(example("vllm"), "server")["command"]
    ]

    done = subprocess.run([*command, "a b"], env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True)

    assert (done.returncode, done.stdout) == (7, bytes(20_000_000) + b"serve a b\n")
    wait_for(lambda: (tmp_path / "server.log").read_bytes().endswith(b"serve a b\n"), "the last line")
    assert (tmp_path / "server.log").stat().st_size <= 8_000_000


def test_helm_installs_everything_and_the_pod_needs_the_privileged_level(cluster):
    namespace = cluster.namespace("privileged")
    settings = ["image.repository=localhost/headroom", *(f"{part}.enabled=true" for part in OPTIONAL)]

    done = cluster.helm("install", "headroom", CHART, "-n", namespace, "--set", ",".join(settings))

    # The chart links to the generated rules and dashboards, and Helm mentions each link that it follows.
    warnings = [line for line in done.stderr.splitlines() if "symbolic link" not in line]
    assert (done.returncode, warnings) == (0, [])
    kinds = "daemonset,prometheusrule,podmonitor,configmap"
    stored = json.loads(cluster.kubectl("get", kinds, "-n", namespace, "-o", "json").stdout)["items"]
    assert only(stored, "PrometheusRule")["spec"] == yaml.safe_load(
        (DEPLOY.parent / "alerts/rules.yaml").read_text()
    )
    [boards] = [item["data"] for item in stored if "grafana_dashboard" in item["metadata"]["labels"]]
    assert {name: json.loads(text) for name, text in boards.items()} == {
        path.name: json.loads(path.read_text()) for path in DEPLOY.parent.glob("dashboards/json/*.json")
    }
    pod = pod_of(only(stored, "DaemonSet"))
    assert only(stored, "PodMonitor")["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
    cluster.create(namespace, pod)
    assert "hostPID=true" in cluster.try_create(cluster.namespace("baseline"), pod).stderr


def test_a_second_release_shares_the_service_that_sidecars_ask(cluster):
    namespace = cluster.namespace("privileged")

    def helm(verb, release):
        done = cluster.helm(
            verb, release, CHART, "-n", namespace, "--set", "image.repository=localhost/headroom"
        )
        assert done.returncode == 0, done.stderr

    helm("install", "first")
    helm("install", "second")
    helm("upgrade", "first")

    stored = json.loads(cluster.kubectl("get", "service,daemonset", "-n", namespace, "-o", "json").stdout)[
        "items"
    ]
    selector = only(stored, "Service")["spec"]["selector"]
    pods = [pod_of(item) for item in stored if item["kind"] == "DaemonSet"]
    assert [selector.items() <= pod["metadata"]["labels"].items() for pod in pods] == [True, True]


@pytest.mark.parametrize("api", [False, True])
def test_the_chart_renders_with_the_first_releases_values(tmp_path, api):
    """`helm upgrade --reuse-values` takes those in place of the chart's own defaults."""
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    for added in ("api", "sidecars", "reserve", "evictionHard"):
        del values[added]
    shutil.copytree(CHART, tmp_path / "chart")
    (tmp_path / "chart/values.yaml").write_text(yaml.dump(values))

    objects = chart(tmp_path / "chart", **({"api": {"enabled": True}} if api else {}))

    pod = pod_of(only(objects, "DaemonSet"))["spec"]
    assert pod["automountServiceAccountToken"] is api
    if api:
        assert {"name": "HEADROOM_NODE_API_EVENTS", "value": "true"} in pod["containers"][0]["env"]
        assert ["events"] in [rule["resources"] for rule in only(objects, "ClusterRole")["rules"]]


def test_the_charts_other_values_are_accepted(cluster, tmp_path):
    objects = chart(
        inspectServers=False,
        nvidia={"enabled": False},
        webConfig={"secretName": "web", "tls": True},
        podMonitor={"enabled": True, "endpoint": {"tlsConfig": {"serverName": "headroom"}}},
        config={"volumes": {"budgets": [{"path": "/cache", "size": 20_000_000_000}]}},
        imagePullSecrets=[{"name": "registry"}],
        podLabels={"team": "ml"},
        env=[{"name": "HEADROOM_SLACK", "value": "@/slack/url"}],
        volumes=[{"name": "slack", "secret": {"secretName": "slack"}}],
        volumeMounts=[{"name": "slack", "mountPath": "/slack"}],
    )
    for item in objects:
        del item["metadata"]["namespace"]

    cluster.create(cluster.namespace("privileged"), *objects, pod_of(only(objects, "DaemonSet")))

    (tmp_path / "headroom.yaml").write_text(only(objects, "ConfigMap")["data"]["headroom.yaml"])
    assert load_config(tmp_path / "headroom.yaml").volumes.budgets[0].size == 20_000_000_000


BAD_VALUES = {
    "no image": ({"image": {}}, "set image.repository"),
    "a misspelt key": ({"podMonitor": {"enable": True}}, "enable"),
    "a port that the probes would miss": ({"config": {"listen": ":1"}}, "listen"),
    "TLS without a certificate": ({"webConfig": {"tls": True}}, "needs webConfig.secretName"),
}


@pytest.mark.parametrize(("values", "message"), BAD_VALUES.values(), ids=BAD_VALUES)
def test_bad_values_are_refused(values, message):
    done = try_chart(**values)

    assert done.returncode == 1
    assert message in done.stderr


def test_the_manifests_name_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    for name in LEVELS:
        objects = example(name)
        for added in ("headroom", "fit-check"):
            assert container(objects, added)["image"].endswith(f":{__version__}")
