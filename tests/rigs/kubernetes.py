"""Kustomize, Helm, and a real kube-apiserver on loopback. There is no kubelet, so no pod runs."""

import contextlib
import json
import secrets
import subprocess
from pathlib import Path

import yaml

from rigs.kubernetes_tools import tool
from rigs.waiting import free_port, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm/headroom"


def _run(*argv, stdin=None):
    return subprocess.run([tool(argv[0]), *argv[1:]], input=stdin, capture_output=True, text=True)


def _objects(done):
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader)))


def kustomize(folder):
    return _objects(_run("kubectl", "kustomize", folder))


def example(name):
    return kustomize(DEPLOY / "kubernetes/examples" / name)


def try_chart(folder=CHART, /, **values):
    values = {"image": {"repository": "localhost/headroom"}} | values
    return _run("helm", "template", "headroom", folder, "-n", "watch", "-f", "-", stdin=json.dumps(values))


def chart(folder=CHART, /, **values):
    return _objects(try_chart(folder, **values))


def only(objects, kind):
    [found] = [item for item in objects if item["kind"] == kind]
    return found


def pod_of(workload):
    """The pod that the workload's controller would create."""
    template = workload["spec"]["template"]
    metadata = template["metadata"] | {"name": f"{workload['metadata']['name']}-0"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _operator_resource(kind):
    """The Prometheus operator's kind, without its schema."""
    plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [version],
        },
    }


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        with self._stack as stack:
            self._start()
            self.create(None, *map(_operator_resource, ("PodMonitor", "PrometheusRule")))
            self.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubectl(self, *args, stdin=None):
        own = (f"--kubeconfig={self.folder}/kubeconfig", f"--cache-dir={self.folder}/cache")
        return _run("kubectl", *own, *args, stdin=stdin)

    def helm(self, *args):
        return _run("helm", f"--kubeconfig={self.folder}/kubeconfig", *args)

    def try_create(self, namespace, *objects):
        where = ["--namespace", namespace] if namespace else []
        return self.kubectl("create", *where, "--validate=strict", "-f", "-", stdin=yaml.dump_all(objects))

    def create(self, namespace, *objects):
        """Fails on a warning too, which is how Pod Security objects to a workload."""
        done = self.try_create(namespace, *objects)
        assert (done.returncode, done.stderr) == (0, "")

    def namespace(self, level):
        name = f"{level}-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        self.create(
            None,
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"name": "default", "namespace": name},
            },
        )
        return name

    def _spawn(self, name, *args):
        with (self.folder / f"{name}.log").open("wb") as log:
            process = self._stack.enter_context(
                subprocess.Popen([tool(name), *args], cwd=self.folder, stdout=log, stderr=log)
            )
        self._stack.callback(process.kill)

    def _start(self):
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port, token = free_port(), secrets.token_hex()
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", self.folder / "key"], check=True, capture_output=True)
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certs/apiserver.crt"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        self._spawn(
            "etcd",
            *("--unsafe-no-fsync", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
        )
        self._spawn(
            "kube-apiserver",
            *(f"--etcd-servers={store}", "--cert-dir=certs", "--token-auth-file=tokens.csv"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"),
            *("--endpoint-reconciler-type=none", "--authorization-mode=RBAC", "--allow-privileged"),
            *("--service-account-key-file=key", "--service-account-signing-key-file=key"),
            *("--service-account-issuer=test", "--service-cluster-ip-range=10.0.0.0/24"),
        )
        log = self.folder / "kube-apiserver.log"
        wait_for(lambda: "Serving securely" in log.read_text(), "the API server", 180, explain=log.read_text)
        wait_for(lambda: self.kubectl("get", "--raw=/readyz").stdout == "ok", "readiness", 180)
