"""The containers of a file of Kubernetes objects, or of a Compose file."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from headroom.core.errors import InputError
from headroom.tools.check.compose import compose_starts
from headroom.tools.check.documents import dig, read_documents
from headroom.tools.check.kserve import SEVERAL_PODS, kserve_starts
from headroom.tools.check.pods import Cluster, namespace_of, pod_starts
from headroom.tools.check.start import Start

MAX_CONTAINERS = 2000
_SERVICE_KINDS = ("InferenceService", "LLMInferenceService")
_REFERRED_KINDS = ("ConfigMap", "PersistentVolumeClaim", "ServingRuntime", "ClusterServingRuntime")


def _objects(document: object) -> Iterator[Mapping[str, Any]]:
    """A document, or the items of a List."""
    items = document if isinstance(document, list) else dig(document, "items")
    if isinstance(items, list):
        for item in items:
            yield from _objects(item)
    elif isinstance(document, dict):
        yield document


def _pod_spec(workload: Mapping[str, Any]) -> object:
    spec = workload.get("spec")
    if workload.get("kind") == "Pod":
        return spec
    group = dig(spec, "leaderWorkerTemplate")
    template = dig(spec, "template") or dig(spec, "jobTemplate", "spec", "template")
    spec = dig(template or dig(group, "leaderTemplate") or dig(group, "workerTemplate"), "spec")
    return spec if isinstance(dig(spec, "containers"), list) else None


def _starts(file: str) -> Iterator[Start]:
    cluster, workloads = Cluster({}), []
    for each in (each for document in read_documents(file) for each in _objects(document)):
        kind = each.get("kind")
        if kind is None and isinstance(each.get("services"), dict):
            yield from compose_starts(each, Path(file).parent)
        elif kind in _REFERRED_KINDS:
            cluster.objects[str(kind), namespace_of(each), str(dig(each, "metadata", "name"))] = each
        elif kind in _SERVICE_KINDS or _pod_spec(each):
            workloads.append(each)
    for workload in workloads:
        if workload.get("kind") in _SERVICE_KINDS:
            yield from kserve_starts(workload, cluster)
            continue
        is_split = dig(workload, "spec", "leaderWorkerTemplate", "size") not in (None, "1")
        for start in pod_starts(workload, _pod_spec(workload), cluster):
            yield replace(start, problem=SEVERAL_PODS) if is_split else start


def read_manifest(file: str) -> list[Start]:
    """Every container in a file, or in standard input for `-`."""
    try:
        starts = list(islice(_starts(file), MAX_CONTAINERS + 1))
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if len(starts) > MAX_CONTAINERS:
        raise InputError(f"{file}: more than {MAX_CONTAINERS:,} containers")
    if not starts:
        raise InputError(f"{file}: holds no Kubernetes workload and no Compose service")
    return starts
