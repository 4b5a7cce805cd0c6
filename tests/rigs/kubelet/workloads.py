"""The pods of the scenarios, with the shipped sidecar, and the changes that headroom's remedies ask for."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from headroom import __version__
from rigs.kubelet.disks import OBSERVER_ADDRESS
from rigs.kubernetes import DEPLOY, kustomize, only, pod_of

CLAIM = "models"
RIG_VOLUME = {"name": "rig", "configMap": {"name": "rig"}}
RIG_MOUNT = {"name": "rig", "mountPath": "/rig", "readOnly": True}
FIGURES = {
    "memory": r"memory limit to (\d+[MG]i)",
    "size_limit": r"sizeLimit (?:of \S+ )?to (\d+[MG]i)",
    "ephemeral_storage": r"ephemeral-storage limit\D*? to (\d+[MG]i)",
}


@dataclass(frozen=True)
class Workload:
    name: str
    needs: tuple[tuple[str, int, float], ...]  # As server.py takes them.
    memory: str = "512Mi"
    ephemeral_storage: str | None = None
    size_limit: str | None = None  # Of the emptyDir at /cache.
    has_claim: bool = False  # At /cache, in place of the emptyDir.
    cleans_up: bool = False
    has_sidecar: bool = True


def remedied(workload, remedies):
    """The workload after the first course that lets it keep what it needs, or None if there is none.

    A remedy that begins with "Or" is another course. A limit that is to be raised by no figure is doubled.
    """
    changes = {}
    for remedy in remedies:
        if changes and remedy.startswith("Or "):
            break
        if "Raise the memory limit" in remedy:
            changes["memory"] = f"{2 * int(workload.memory.removesuffix('Mi'))}Mi"
        changes |= {name: found[1] for name, text in FIGURES.items() if (found := re.search(text, remedy))}
        if "move the files to a PersistentVolumeClaim" in remedy:
            changes |= {"has_claim": True, "size_limit": None}
        if "as the server starts" in remedy:
            changes["cleans_up"] = True
    needs = tuple((place, size, 5 * pace) for place, size, pace in workload.needs)  # To save time.
    return replace(workload, name=f"{workload.name}-remedied", needs=needs, **changes) if changes else None


def rig_files():
    """The ConfigMap of the server and the recorder. The server's name is one that headroom knows."""
    here = Path(__file__).parent
    data = {
        "uvicorn": (here / "server.py").read_text(),
        "sitecustomize.py": (here / "recorder.py").read_text(),
    }
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "rig"}, "data": data}


def observed(daemon):
    """The variables that have a daemon send its alerts and its snapshots to the observer."""
    return _variables(
        HEADROOM_WEBHOOK=f"http://{OBSERVER_ADDRESS}/{daemon}",
        HEADROOM_ALERTMANAGER=f"http://{OBSERVER_ADDRESS}/{daemon}",
        PYTHONPATH=RIG_MOUNT["mountPath"],
        OBSERVER=OBSERVER_ADDRESS,
        RECORDING=daemon,
    )


def pod(workload, daemonset_address):
    """Built as the manual says: the shipped component, and a patch with what it cannot find out."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(DEPLOY / "kubernetes/components", folder / "components")
        kustomization = {
            "resources": ["server.yaml"],
            "components": ["components/sidecar", "components/ephemeral-storage"],
            "patches": [{"patch": yaml.dump(_sidecar_settings(workload))}] if workload.has_sidecar else [],
            "images": [{"name": "localhost/headroom", "newTag": __version__}],
        }
        (folder / "kustomization.yaml").write_text(yaml.dump(kustomization))
        (folder / "server.yaml").write_text(yaml.dump(_server(workload)))
        built = pod_of(only(kustomize(folder), "Deployment"))
    built["metadata"]["name"] = workload.name
    # The node has no DNS or kube-proxy, so this stands for the chart's Service.
    built["spec"]["hostAliases"] = [{"ip": daemonset_address, "hostnames": ["headroom-node.headroom.svc"]}]
    return built


def _server(workload):
    limits = _given(**{"memory": workload.memory, "ephemeral-storage": workload.ephemeral_storage})
    cache = {"emptyDir": _given(sizeLimit=workload.size_limit)}
    server = {
        "name": "server",
        "image": "localhost/headroom",  # For its Python.
        "command": ["python3", "/rig/uvicorn", "app:app"],
        "env": _variables(
            NEEDS=json.dumps(workload.needs),
            CLEANS_UP="yes" if workload.cleans_up else None,
            HAS_SIDECAR="yes" if workload.has_sidecar else None,
        ),
        "readinessProbe": {"tcpSocket": {"port": 8000}, "timeoutSeconds": 10},
        "resources": {"limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [
            RIG_MOUNT,
            {"name": "cache", "mountPath": "/cache"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
    user = {"runAsUser": 1000, "runAsGroup": 1000, "runAsNonRoot": True}
    spec = {
        "automountServiceAccountToken": False,
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [server],
        "volumes": [
            RIG_VOLUME,
            {"name": "cache"}
            | ({"persistentVolumeClaim": {"claimName": CLAIM}} if workload.has_claim else cache),
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
    return _deployment(spec, labels={"headroom": "sidecar"} if workload.has_sidecar else {})


def _sidecar_settings(workload):
    limits = _variables(
        HEADROOM_POD_SIZE_LIMITS=workload.size_limit and f"{{cache: {workload.size_limit}}}",
    )
    sidecar = {"name": "headroom", "env": [*limits, *observed(workload.name)], "volumeMounts": [RIG_MOUNT]}
    return _deployment({"initContainers": [sidecar]}, labels={})


def _deployment(spec, labels):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "server", "labels": labels},
        "spec": {"template": {"metadata": {"labels": {"app": "server"}}, "spec": spec}},
    }


def _given(**values):
    return {name: value for name, value in values.items() if value}


def _variables(**values):
    return [{"name": name, "value": value} for name, value in _given(**values).items()]
