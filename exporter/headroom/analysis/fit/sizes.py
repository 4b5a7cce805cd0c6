"""The sizes of the things that a loaded model consists of."""

from dataclasses import dataclass

from headroom.analysis.fit.plan import Span
from headroom.core.launch import Plan
from headroom.core.units import GIB, MIB
from headroom.core.weights import FLOAT_BYTES, Group, Model, Shape

# Bytes per weight. nf4 adds a scale per 64 weights: of 32 bits, or about 8 if those are quantized too.
_QUANTIZED_BYTES = {"int8": (1.0, 1.004), "fp8": (1.0, 1.004), "nf4": (0.516, 0.5625)}

# From vLLM's own memory profiles in public reports. It leaves the CUDA context out of its budget.
_CUDA_CONTEXT = 256 * MIB
_LEAST_NON_TORCH = 32 * MIB
_LEAST_ACTIVATIONS = 200 * MIB
_NON_TORCH_SHARE = 0.023  # 1.8 GiB on an 80 GiB card, and twice that with NCCL's buffers.
_MOST_NON_TORCH = Span(768 * MIB, int(1.8 * GIB))
_SAMPLER_BYTES_PER_TOKEN_ID = 256 * 41  # 256 sequences at once: 1.26 GiB for Llama 3's vocabulary.

PREFILL_TOKENS = 4096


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


def _split(group: Group, shape: Shape | None, plan: Plan) -> int:
    """Among how many devices a tensor is divided."""
    if plan.loader.splits_by_layer:
        return plan.shards
    if group.role == "replicated" and group.storage != "packed":
        return plan.pipeline_parallel
    if group.role == "key_value" and shape:
        return min(plan.tensor_parallel, shape.kv_heads) * plan.pipeline_parallel
    return plan.shards


def splits_evenly(model: Model, plan: Plan) -> bool:
    """Tensor parallelism gives each device whole attention heads."""
    shape, ways = model.shape, plan.tensor_parallel
    if shape is None or plan.loader.splits_by_layer:
        return True
    return shape.heads % ways == 0 and (shape.kv_heads % ways == 0 or ways % shape.kv_heads == 0)


def weights(model: Model, plan: Plan, *, on_device: bool) -> Weights:
    """One shard's weights, as the server will hold them."""
    quantize = None if model.quantization else plan.quantize
    low = expected = high = 0.0
    converted = float32 = False
    bits: set[int] = set()
    # ggml looks tokens up on the host, so a device gets the embedding only if that is also the head.
    host_embeds = on_device and plan.loader.prefers == "gguf" and Group("head", "packed") in model.groups
    for group, size in model.groups.items():
        if host_embeds and group.role == "embedding":
            continue
        ratios = [(1.0, 1.0, 1.0)]
        if group.storage != "packed":
            ratios = []
            for stored in [FLOAT_BYTES[group.storage]] if group.storage in FLOAT_BYTES else [4, 2]:
                loaded: tuple[float, float, float] = _float_bytes(stored, model, plan, on_device)
                if size > model.stored_bytes / 10:
                    bits.update(int(8 * width) for width in loaded)
                if quantize and group.role in ("linear", "key_value"):
                    least, most = _QUANTIZED_BYTES[quantize]
                    loaded = least, least, most
                ratios.append((loaded[0] / stored, loaded[1] / stored, loaded[2] / stored))
                if size > model.stored_bytes / 10:
                    converted |= loaded[1] != stored or plan.dtype not in (None, group.storage)
                    float32 |= loaded[1] == 4
        share = size / _split(group, model.shape, plan)
        low += share * min(ratio[0] for ratio in ratios)
        expected += share * max(ratio[1] for ratio in ratios)
        high += share * max(ratio[2] for ratio in ratios)
    form = quantize or plan.dtype or f"{' to '.join(map(str, sorted(bits)))} bits"
    description = f"in {model.quantization or form}" if bits or model.quantization else "as stored"
    if plan.shards > 1:
        description += f", split {plan.shards} ways"
    return Weights(round(expected), Span(round(low), round(high)), description, converted, float32)


def device_share(model: Model, plan: Plan) -> float:
    """The part of the layers that is on devices."""
    if plan.device_layers is None or not model.shape:
        return 1.0 if plan.device_layers != 0 else 0.0
    return min(1.0, plan.device_layers / model.shape.layers)


def context_tokens(model: Model, plan: Plan) -> Span | None:
    """How many tokens the KV cache must hold for the server to start. None if that is unknown."""
    longest = model.shape.max_context if model.shape else None
    if plan.context:
        return Span(plan.context, plan.context)
    if plan.loader.context == "model":
        return Span(longest, longest) if longest else None
    if plan.loader.context == "prefill":  # These shorten the context to fit, down to very little.
        return Span(0, min(PREFILL_TOKENS, longest or PREFILL_TOKENS))
    return Span(0, 0)


def kv_cache(shape: Shape, plan: Plan, tokens: Span) -> Span:
    """One shard's cache. Only some releases of each server keep just the window of a sliding layer."""
    if plan.loader.splits_by_layer:
        heads = shape.kv_heads / plan.shards
    else:
        heads = max(1, shape.kv_heads // plan.tensor_parallel) / plan.pipeline_parallel
    per_layer = heads * shape.kv_width * (plan.kv_item_bytes or (4 if plan.dtype == "float32" else 2))
    full_layers = max(0, shape.cached_layers - shape.sliding_layers)
    least = full_layers * tokens.low + shape.sliding_layers * min(tokens.low, shape.window)
    return Span(int(per_layer * least), int(per_layer * shape.cached_layers * tokens.high))


def device_overhead(model: Model, plan: Plan, tokens: int, capacity: int) -> Span:
    """What a shard holds on a GPU beside weights and cache: context, workspaces and activations."""
    non_torch = min(max(int(capacity * _NON_TORCH_SHARE), _MOST_NON_TORCH.low), _MOST_NON_TORCH.high)
    if plan.tensor_parallel > 1 and not plan.loader.splits_by_layer:
        non_torch *= 2
    activations = _LEAST_ACTIVATIONS
    if shape := model.shape:
        # Without chunked prefill a whole context passes through a layer at once. ggml takes 512 tokens.
        batch = 512 if plan.loader.prefers == "gguf" else max(tokens, 2048)
        widest = 3 * shape.intermediate // plan.tensor_parallel + 4 * shape.hidden
        sampler = shape.vocabulary * _SAMPLER_BYTES_PER_TOKEN_ID if plan.loader.preallocates else 0
        activations = max(activations, 2 * batch * widest, sampler)
    if plan.loader.fraction_excludes_cuda_context:
        return Span(_LEAST_NON_TORCH + _LEAST_ACTIVATIONS, non_torch + activations)
    return Span(_CUDA_CONTEXT, non_torch + activations)
