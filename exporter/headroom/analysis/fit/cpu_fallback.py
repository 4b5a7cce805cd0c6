"""A server that cannot use the GPU, or all of it, may carry on with the CPU, many times slower."""

from dataclasses import replace

from headroom.alerts.catalogue.fit import RUNNING_ON_CPU
from headroom.analysis.fit import sizes
from headroom.analysis.fit.demands import device_need
from headroom.analysis.fit.outstanding import LoadProgress
from headroom.core.facts.models import MODELS_SOURCE, Room
from headroom.core.findings import Finding
from headroom.core.launch import Plan
from headroom.core.text import printable
from headroom.core.units import GIB, format_size
from headroom.core.weights import Model

_LEAST_SHARE_OF_WEIGHTS = 0.05  # Less than this is within the error of the estimate.
_MOST_INTEGRATED_GPU_BYTES = 2 * GIB  # What firmware sets aside for a processor's own graphics.


def _gpus(progress: LoadProgress) -> list[Room]:
    devices = progress.machine.devices
    return [
        room for room in devices if room.pool.kind == "gpu" and room.capacity > _MOST_INTEGRATED_GPU_BYTES
    ]


def _wants_all_on_gpus(progress: LoadProgress, model: Model) -> bool:
    plan = progress.plan
    if plan.offloads_on_purpose or plan.host_expert_layers or plan.has_unread_settings:
        return False
    # A node's GPUs are not for a pod that was given none.
    is_pod_without_gpu = progress.load.visible_gpus is None and any(w.container for w in progress.members)
    return sizes.device_share(model, plan) == 1 and not is_pod_without_gpu


def _as_one_shard(plan: Plan) -> Plan:
    return replace(plan, tensor_parallel=1, spills=False)


def weights_on_cpu(progress: LoadProgress) -> int | None:
    """The least of a loaded model's weights that is not on the GPUs. None unless all were meant to be."""
    model, plan = progress.load.model, progress.plan
    if not (plan.loader.slots and model and not model.unknown and progress.holders and _gpus(progress)):
        return None
    if not _wants_all_on_gpus(progress, model):
        return None
    weights = sizes.weights(model, _as_one_shard(plan), on_device=True).span.low
    missing = weights - sum(map(progress.held, progress.machine.devices))
    # A server that has unloaded its model, or is yet to load it, holds it nowhere.
    is_on_host = sum(worker.rss for worker in progress.holders) >= missing / 2
    return missing if is_on_host and missing > weights * _LEAST_SHARE_OF_WEIGHTS else 0


def _remedies(progress: LoadProgress, model: Model) -> list[str]:
    gpus, plan = _gpus(progress), progress.plan
    held, free = sum(map(progress.held, gpus)), sum(room.available for room in gpus)
    need = device_need(model, _as_one_shard(plan), sum(room.capacity for room in gpus))
    if need.span.high <= held + free:
        return [
            f"The GPU has room now, {format_size(free)}, so restart the server. If it stays on the CPU, "
            "its log says why: a build without GPU support, a failed driver, or a container with no GPU."
        ]
    remedies = [
        f"Use a smaller quantization, or make room: with its cache it takes {need.span} of GPU memory."
    ]
    if need.weights < held + free and plan.loader.context_remedy:
        remedies.insert(
            0, f"The weights alone fit, so shorten the context: {plan.loader.context_remedy.format('N')}."
        )
    return remedies


def finding(progress: LoadProgress, on_cpu: int) -> Finding:
    load, gpus = progress.load, _gpus(progress)
    assert load.model
    description = (
        f"{load.name} runs at least {format_size(on_cpu)} of the weights of {load.path} on the CPU. "
        f"It holds at most {format_size(sum(map(progress.held, gpus)))} of GPU memory, and "
        f"{format_size(sum(room.available for room in gpus))} is free."
    )
    remedies = tuple(_remedies(progress, load.model))
    labels = (("worker", load.name),)
    return Finding(RUNNING_ON_CPU, printable(description), remedies, source=MODELS_SOURCE, labels=labels)
