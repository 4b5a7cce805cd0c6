"""KServe's services, as the pods that its controller makes of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from headroom.servers.flags import flag_value
from headroom.tools.check.documents import dig
from headroom.tools.check.pods import Cluster, namespace_of, pod_starts
from headroom.tools.check.start import Start

SEVERAL_PODS = "it spans several pods, and check judges one"
_RUNTIME_KINDS = ("ServingRuntime", "ClusterServingRuntime")
_HUGGING_FACE_IMAGE = "kserve/huggingfaceserver"
_LLM_SERVICE_IMAGE = "ghcr.io/llm-d/llm-d"


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _overlaid(base: object, top: object) -> Any:
    """Mappings are merged and lists are joined, so that the service's own flags and variables come last."""
    if isinstance(base, dict) and isinstance(top, dict):
        merged = {key: _overlaid(base.get(key), value) for key, value in top.items() if key != "command"}
        return base | top | merged
    if isinstance(base, list) and isinstance(top, list):
        return base + top
    return base if top is None else top


def _runtime(service: Mapping[str, Any], model: object, cluster: Cluster) -> object:
    """The spec of the runtime that a model names or, failing that, of one that takes its format."""
    if name := dig(model, "runtime"):
        found = (cluster.find(kind, namespace_of(service), name) for kind in _RUNTIME_KINDS)
        return dig(next(filter(None, found), None), "spec")
    specs = [each.get("spec") for (kind, _, _), each in cluster.objects.items() if kind in _RUNTIME_KINDS]
    wanted = dig(model, "modelFormat", "name")
    for spec in specs:
        if any(dig(each, "name") == wanted for each in _listed(dig(spec, "supportedModelFormats"))):
            return spec
    return None


def _predictor_pod(service: Mapping[str, Any], cluster: Cluster) -> object:
    predictor = dig(service, "spec", "predictor")
    if not isinstance(model := dig(predictor, "model"), dict):
        return predictor
    runtime = _runtime(service, model, cluster)
    base = next(iter(_listed(dig(runtime, "containers"))), None)
    return _overlaid(runtime, predictor) | {"containers": [_overlaid(base, model) | {"name": None}]}


def _default_image(service: Mapping[str, Any]) -> str:
    """That of the runtime which KServe installs, for a service whose runtime is not in the file."""
    if service["kind"] == "LLMInferenceService":
        return _LLM_SERVICE_IMAGE
    model = dig(service, "spec", "predictor", "model")
    chosen = dig(model, "runtime") or dig(model, "modelFormat", "name")
    return _HUGGING_FACE_IMAGE if chosen in ("huggingface", "kserve-huggingfaceserver") else ""


def kserve_starts(service: Mapping[str, Any], cluster: Cluster) -> Iterator[Start]:
    """The model's container, of an InferenceService or an LLMInferenceService."""
    spec = service.get("spec")
    if service["kind"] == "LLMInferenceService":
        pod, uri = dig(spec, "template") or {"containers": [{}]}, dig(spec, "model", "uri")
    else:
        pod, uri = _predictor_pod(service, cluster), dig(spec, "predictor", "model", "storageUri")
    if (start := next(pod_starts(service, pod, cluster), None)) is None:
        return
    uri = uri or start.environment.get("STORAGE_URI") or flag_value(start.args, "--model_id")
    is_split = dig(spec, "predictor", "workerSpec") or dig(spec, "worker")
    yield replace(
        start,
        image=start.image or _default_image(service),
        model=uri if isinstance(uri, str) else None,
        serves_model=True,
        unresolved=start.unresolved + ("spec.parallelism",) * bool(dig(spec, "parallelism")),
        problem=SEVERAL_PODS if is_split else None,
    )
