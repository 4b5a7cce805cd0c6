"""The size of a model's weights, as one shard of a server holds them."""

import math
from dataclasses import dataclass, replace

from headroom.analysis.fit.plan import Span
from headroom.core.launch import Draft, Plan
from headroom.core.weights import FLOAT_BYTES, Group, Model

# Bytes per weight. nf4 adds a scale per 64 weights: of 32 bits, or about 8 if those are quantized too.
_QUANTIZED_BYTES = {"int8": (1.0, 1.004), "fp8": (1.0, 1.004), "nf4": (0.516, 0.5625)}

_QUANTIZED_ROLES = ("linear", "key_value", "expert")
_MXFP4_HIDDEN_MULTIPLE, _MXFP4_INNER_MULTIPLE = 256, 128


@dataclass(frozen=True, slots=True)
class Weights:
    """The size in bytes of one shard's weights, once loaded."""

    expected: int
    span: Span
    description: str
    converted: bool  # Loading makes a new tensor from each stored one.
    float32: bool


def _float_bytes(stored: int, model: Model, plan: Plan, on_device: bool) -> tuple[int, int, int]:
    """Bytes per element once loaded: the least, the expected and the most."""
    if plan.dtype:
        return (FLOAT_BYTES[plan.dtype],) * 3
    loader = plan.loader
    if (on_device and loader.halves_float32) or plan.quantize:
        return 2, 2, 2
    if loader.halves_float32:  # On a CPU, these same servers default to 32 bits.
        return 4, 4, 4
    usual = FLOAT_BYTES.get(model.dtype or "", stored)
    if loader.dtype_in_code or plan.dtype_hidden:  # transformers defaulted to float32 until version 5.
        return 2 if on_device else min(stored, usual), usual, 4
    return min(stored, usual), usual, max(stored, usual)


def _bytes_of(model: Model, role: str) -> int:
    return sum(size for group, size in model.groups.items() if group.role == role)


def _split(group: Group, model: Model, plan: Plan) -> float:
    """Among how many devices a tensor is divided, going by the fullest of them."""
    shape = model.shape
    if plan.loader.splits_by_layer:
        return plan.shards
    if group.role in ("embedding", "head") and plan.pipeline_parallel > 1:
        # The first stage has the whole embedding, and the last the whole head.
        larger = max("embedding", "head", key=lambda role: _bytes_of(model, role))
        return plan.tensor_parallel if group.role == larger else math.inf
    if group.role == "replicated" and group.storage != "packed":
        return plan.pipeline_parallel
    if group.role == "key_value" and shape:
        return min(plan.tensor_parallel, shape.kv_heads) * plan.pipeline_parallel
    may_be_experts = group.role == "linear" and (not shape or shape.has_experts)
    if group.role == "expert" or (may_be_experts and not _bytes_of(model, "expert")):
        return plan.shards * (plan.expert_replicas if not shape or shape.has_experts else 1)
    return plan.shards


def _padding(group: Group, model: Model, plan: Plan) -> float:
    """By how much a server's kernels may enlarge a tensor."""
    shape = model.shape
    if not (plan.loader.pads_mxfp4 and model.quantization == "mxfp4" and group.role == "expert" and shape):
        return 1.0
    inner = max(1, shape.expert_intermediate // plan.tensor_parallel)
    sides = (shape.hidden, _MXFP4_HIDDEN_MULTIPLE), (inner, _MXFP4_INNER_MULTIPLE)
    return math.prod(math.ceil(side / multiple) * multiple / side for side, multiple in sides)


def _device_part(group: Group, model: Model, plan: Plan) -> float:
    """The part of a tensor that a server puts on its devices."""
    if group.role == "expert" and plan.host_expert_layers:
        return max(0, 1 - plan.host_expert_layers / (model.shape.layers if model.shape else 1))
    # ggml looks tokens up on the host, so a device gets the embedding only if that is also the head.
    looked_up = group.role == "lookup" or (group.role == "embedding" and _bytes_of(model, "head"))
    return 0 if looked_up and plan.loader.prefers == "gguf" else 1


def splits_evenly(model: Model, plan: Plan) -> bool:
    """Tensor parallelism gives each device whole attention heads."""
    shape, ways = model.shape, plan.tensor_parallel
    if shape is None or plan.loader.splits_by_layer:
        return True
    return shape.heads % ways == 0 and (shape.kv_heads % ways == 0 or ways % shape.kv_heads == 0)


def weights(model: Model, plan: Plan, *, on_device: bool) -> Weights:
    """One shard's weights, as the server will hold them."""
    quantize = None if model.quantization else plan.quantize
    low, expected, high = 0.0, 0.0, 0.0
    if plan.loads_draft_layers:  # Some of them are copies that the server drops.
        expected = high = model.draft_bytes / plan.shards
    if plan.draft:  # Only the last stage of a pipeline has it, which may not be the fullest.
        low = plan.draft.least_bytes / plan.tensor_parallel if plan.pipeline_parallel == 1 else 0
        expected = high = plan.draft.most_bytes / plan.tensor_parallel
    converted = float32 = False
    bits: set[int] = set()
    for group, size in model.groups.items():
        if group.role == "vision" and plan.media_items == 0:
            continue
        ratios = [(1.0, 1.0, 1.0)]
        if group.storage != "packed":
            ratios = []
            for stored in [FLOAT_BYTES[group.storage]] if group.storage in FLOAT_BYTES else [4, 2]:
                loaded: tuple[float, float, float] = _float_bytes(stored, model, plan, on_device)
                if size > model.stored_bytes / 10:
                    bits.update(int(8 * width) for width in loaded)
                if quantize and group.role in _QUANTIZED_ROLES:
                    least, most = _QUANTIZED_BYTES[quantize]
                    loaded = least, least, most
                ratios.append((loaded[0] / stored, loaded[1] / stored, loaded[2] / stored))
                if size > model.stored_bytes / 10:
                    converted |= loaded[1] != stored or plan.dtype not in (None, group.storage)
                    float32 |= loaded[1] == 4
        share = size / _split(group, model, plan) * (_device_part(group, model, plan) if on_device else 1)
        padded = share * _padding(group, model, plan)
        low += share * min(ratio[0] for ratio in ratios)
        expected += padded * max(ratio[1] for ratio in ratios)
        high += padded * max(ratio[2] for ratio in ratios)
    form = quantize or plan.dtype or f"{' to '.join(map(str, sorted(bits)))} bits"
    description = f"in {model.quantization or form}" if bits or model.quantization else "as stored"
    if plan.draft:
        description += ", with the draft model"
    if plan.shards > 1:
        description += f", split {plan.shards} ways"
    return Weights(round(expected), Span(round(low), round(high)), description, converted, float32)


def as_draft(model: Model, plan: Plan) -> Draft:
    """A second model, as a server with this plan loads it to speculate with."""
    alone = Plan(server=plan.server, dtype=plan.dtype)
    own = {group: size for group, size in model.groups.items() if group.role not in ("embedding", "head")}
    least = weights(replace(model, groups=own), alone, on_device=True).span.low
    return Draft(least, weights(model, alone, on_device=True).span.high + model.draft_bytes, model.shape)


def device_share(model: Model, plan: Plan) -> float:
    """The part of the layers that is on devices."""
    if plan.device_layers is None or not model.shape:
        return 1.0 if plan.device_layers != 0 else 0.0
    return min(1.0, plan.device_layers / model.shape.layers)
