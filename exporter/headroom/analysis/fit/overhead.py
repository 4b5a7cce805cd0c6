"""What a server holds beside weights and cache: its CUDA context, workspaces and activations."""

import math

from headroom.analysis.fit.cache import batch_limits
from headroom.analysis.fit.plan import Span, total
from headroom.core.launch import BatchLimits, Plan
from headroom.core.units import GIB, KIB, MIB
from headroom.core.weights import Model, Shape

# Unless a comment says otherwise, these are fitted to the memory profiles that vLLM logs in public reports.
_CUDA_CONTEXT_BYTES = 256 * MIB
_LEAST_NON_TORCH_BYTES = 32 * MIB
_LEAST_ACTIVATION_BYTES = 200 * MIB
_USUAL_NON_TORCH_BYTES = 600 * MIB
_USUAL_NCCL_SHARE = 0.015  # Of the device: large cards have more links, each with its buffers.
_NON_TORCH_SHARE = 0.023  # 1.8 GiB on an 80 GiB card, and twice that with NCCL's buffers.
_MOST_NON_TORCH_BYTES = Span(768 * MIB, int(1.8 * GIB))
# By sequence and token id. Logits in 16 bits and a copy in 32 are certain; older samplers also sort them.
_LEAST_SAMPLER_BYTES, _USUAL_SAMPLER_BYTES, _MOST_SAMPLER_BYTES = 6, 14, 41
_VISION_BYTES_PER_ITEM = int(1.5 * GIB)  # An image or a video of the largest size, passing through the tower.
_VISION_BYTES_PER_TOKEN = 128 * KIB  # Four patches: their pixels, and about ten hidden vectors each.
_LONGEST_UNCHUNKED_TOKENS = 32768  # Older releases pass a context up to this long through a layer at once.
_MOST_UNCHUNKED_BYTES = int(3.25 * GIB)
_MOST_GRAPH_BYTES = 3 * GIB  # As its log warns. In reports, only mixtures of experts come near it.
_TOKEN_INDEX_BYTES = 4
_ADAPTER_ELEMENTS_PER_HIDDEN = 22  # Both sides of a layer's seven matrices, for each unit of rank.
_PREFILL_LOGIT_BYTES = Span(2, 6)  # In 16 bits; then gathered from the shards, and normalised.
_PREFILL_SCORE_BYTES = Span(
    8, 10
)  # torch's plain attention has scores and their softmax in 32 bits, and masks.
_DEQUANTIZING_METHODS = ("gptq", "awq")  # Their plain kernels restore a whole matrix for a large step.
_GGML_ACTIVATION_BYTES = 4
_GGML_MASK_BYTES = 6  # In 32 bits, and a copy in 16.


def _layer_bytes(shape: Shape, plan: Plan, tokens: int) -> Span:
    """The activations of one layer's feed-forward part, in 16 bits."""
    ways = 1 if plan.loader.splits_by_layer else plan.tensor_parallel
    if not shape.has_experts:
        inner = shape.intermediate // ways
        return Span(2 * tokens * (2 * inner + 2 * shape.hidden), 2 * tokens * (3 * inner + 4 * shape.hidden))
    # Each token is copied to its experts, and replicas that share experts see each other's tokens.
    routed = max(1, shape.experts_per_token) * max(shape.hidden, 2 * shape.expert_intermediate // ways)
    return Span(4 * tokens * shape.hidden, 2 * tokens * (routed * plan.expert_replicas + 4 * shape.hidden))


def _logits(shape: Shape, plan: Plan, batch: BatchLimits) -> int:
    return shape.vocabulary * batch.sequences if plan.loader.profiles_sampler and not shape.is_encoder else 0


def _vision_bytes(model: Model, plan: Plan) -> int:
    has_tower = any(group.role == "vision" for group in model.groups)
    return _VISION_BYTES_PER_ITEM if has_tower and plan.media_items != 0 and plan.loader.preallocates else 0


def _prefill_bytes(shape: Shape, plan: Plan, batch: BatchLimits) -> Span:
    """What a warm-up stores for every token of its step, where only some releases do."""
    loader, logits = plan.loader, batch.tokens * shape.vocabulary
    longest = min(plan.prompt_tokens or plan.context or batch.tokens, batch.tokens)
    # The step is cut into prompts, which are padded to the longest.
    scores = math.ceil(batch.tokens / longest) * longest**2 * shape.heads // plan.tensor_parallel
    parts = (
        ("always" if plan.prefill_logits else loader.prefill_logits, _PREFILL_LOGIT_BYTES.times(logits)),
        (loader.prefill_scores, _PREFILL_SCORE_BYTES.times(scores)),
    )
    return Span(
        max((span.low for when, span in parts if when == "always"), default=0),
        max((span.high for when, span in parts if when != "never"), default=0),
    )


def _dequantized_bytes(model: Model, plan: Plan) -> int:
    shape = model.shape
    if not shape or shape.has_experts or model.quantization not in _DEQUANTIZING_METHODS:
        return 0
    return 2 * shape.hidden * 2 * shape.intermediate // plan.tensor_parallel


def _addition_bytes(model: Model, plan: Plan) -> int:
    """An allowance for LoRA adapters, which a server allocates in advance."""
    shape = model.shape
    return 2 * plan.adapter_ranks * shape.layers * shape.hidden * _ADAPTER_ELEMENTS_PER_HIDDEN if shape else 0


def encoder_activations(model: Model, plan: Plan, item_bytes: int) -> Span:
    """One batch passing through one layer. Only inputs of a stated length are certain."""
    shape = model.shape
    if not shape or not shape.is_encoder or not plan.batch_size:
        return Span(0, 0)
    per_element = item_bytes * plan.batch_size * (plan.context or shape.max_context or 0)
    low, high = (per_element * (2 * shape.intermediate + copies * shape.hidden) for copies in (2, 6))
    return Span(low if plan.context else 0, high)


def step_buffers(shape: Shape, plan: Plan, tokens: int, *, on_device: bool) -> int:
    """The most that ggml's buffers for one step take: its widest tensors, and the attention mask.

    It reserves logits for every token of a step. On the host, pages that it never writes take no memory.
    """
    logits = shape.vocabulary + shape.hidden if on_device else 0
    scores = shape.heads * tokens if plan.stores_attention_scores else 0
    widest = max(logits, 3 * shape.intermediate + 4 * shape.hidden, scores)
    return batch_limits(plan, 0)[1].tokens * (_GGML_ACTIVATION_BYTES * widest + _GGML_MASK_BYTES * tokens)


def usual_overhead(model: Model, plan: Plan, capacity: int) -> int:
    """What a current release that profiles itself is likeliest to take off its cache's room."""
    activations = max(_LEAST_ACTIVATION_BYTES, _vision_bytes(model, plan))
    if shape := model.shape:
        batch = batch_limits(plan, capacity)[1]
        each = _MOST_SAMPLER_BYTES if plan.loader.sorts_logits == "always" else _USUAL_SAMPLER_BYTES
        sampler = _logits(shape, plan, batch) * each if plan.pipeline_parallel == 1 else 0
        activations = max(activations, sampler, _layer_bytes(shape, plan, batch.tokens).high)
    nccl = int(capacity * _USUAL_NCCL_SHARE) if plan.tensor_parallel * plan.expert_replicas > 1 else 0
    if plan.loader.reserve_bytes:  # Its activations are outside its share.
        activations = 0
    return _USUAL_NON_TORCH_BYTES + nccl + activations + _addition_bytes(model, plan)


def warm_up_bytes(model: Model, plan: Plan, capacity: int) -> int:
    """The most that some releases take outside their share, once the cache has filled that."""
    shape = model.shape
    if not (shape and shape.has_experts and plan.captures_graphs):
        return 0
    return _MOST_GRAPH_BYTES + _logits(shape, plan, batch_limits(plan, capacity)[1]) * _LEAST_SAMPLER_BYTES


def _request_table(shape: Shape | None, plan: Plan, capacity: int) -> Span:
    """The part of a server's table of requests that does not fit outside its share."""
    if shape is None:
        return Span(0, 0)
    rows = plan.sequences or plan.loader.request_table_rows
    # Graphs and recurrent state may cap the rows, and replicas of attention divide a stated number.
    is_capped = plan.captures_graphs or shape.state_layers
    least_rows = 0 if is_capped else rows // plan.shards if plan.sequences else rows
    low = least_rows * (plan.context or shape.unstretched_context or 0) * _TOKEN_INDEX_BYTES
    high = rows * (plan.context or shape.max_context or 0) * _TOKEN_INDEX_BYTES
    outside = int(capacity * (1 - (plan.fraction or 1)))
    return Span(max(0, low - outside), max(0, high - outside))


def _activations(model: Model, plan: Plan, tokens: int, capacity: int) -> Span:
    low = high = _LEAST_ACTIVATION_BYTES
    may_be_whole = plan.loader.profiles_whole_prompt != "never"
    if shape := model.shape:
        least, usual = batch_limits(plan, capacity)
        if plan.loader.preallocates:  # It runs its largest step before it serves.
            sampler = _logits(shape, plan, least) * _LEAST_SAMPLER_BYTES
            low = max(low, sampler, _layer_bytes(shape, plan, least.tokens).low)
            low = max(low, _prefill_bytes(shape, plan, least).low)
        whole = _layer_bytes(shape, plan, max(tokens, usual.tokens)).high
        if plan.loader.profiles_sampler:
            unchunked = (
                min(tokens, _LONGEST_UNCHUNKED_TOKENS) if may_be_whole and not plan.batch_tokens else 0
            )
            whole = min(_layer_bytes(shape, plan, unchunked).high, _MOST_UNCHUNKED_BYTES)
        layer = max(whole, _layer_bytes(shape, plan, usual.tokens).high) + _dequantized_bytes(model, plan)
        each = _USUAL_SAMPLER_BYTES if plan.loader.sorts_logits == "never" else _MOST_SAMPLER_BYTES
        high = max(low, layer, _logits(shape, plan, usual) * each, _prefill_bytes(shape, plan, usual).high)
    vision = _vision_bytes(model, plan) * (plan.media_items or 1 if may_be_whole else 1)
    if vision and plan.loader.profiles_whole_video != "never":
        vision = max(vision, tokens * _VISION_BYTES_PER_TOKEN)
    return Span(low, high + vision)


def device_overhead(model: Model, plan: Plan, tokens: int, capacity: int) -> Span:
    """What a shard holds on a GPU beside weights and cache: context, workspaces and activations."""
    loader = plan.loader
    if loader.slots:
        buffers = (
            step_buffers(model.shape, plan, tokens, on_device=True)
            if model.shape
            else _LEAST_ACTIVATION_BYTES
        )
        return Span(_CUDA_CONTEXT_BYTES, 2 * _CUDA_CONTEXT_BYTES + buffers)
    most = _MOST_NON_TORCH_BYTES
    non_torch = min(max(int(capacity * _NON_TORCH_SHARE), most.low), most.high)
    if plan.tensor_parallel * plan.expert_replicas > 1 and not loader.splits_by_layer:
        non_torch *= 2
    non_torch += _addition_bytes(model, plan)
    if loader.reserve_bytes:  # A stated share leaves the rest of the device for activations.
        reserve = 0 if plan.fraction else loader.reserve_bytes(capacity)
        return total(
            Span(_CUDA_CONTEXT_BYTES, non_torch + reserve), _request_table(model.shape, plan, capacity)
        )
    activations = _activations(model, plan, tokens, capacity)
    if loader.charges_cuda_context != "never":
        non_torch += 2 * _CUDA_CONTEXT_BYTES
    if loader.fraction_excludes_cuda_context:
        return Span(_LEAST_NON_TORCH_BYTES + activations.low, non_torch + activations.high)
    low = _CUDA_CONTEXT_BYTES + activations.low - _LEAST_ACTIVATION_BYTES
    # The cache of one step is allocated before anything is held back.
    share = loader.held_back if plan.held_back is None else plan.held_back
    held_back = int(capacity * share) if tokens > batch_limits(plan, capacity)[1].tokens else 0
    return Span(low, non_torch + max(activations.high, held_back))
