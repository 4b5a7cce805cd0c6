"""What a server keeps between tokens: the KV cache, and the state of recurrent layers."""

from collections import Counter
from functools import lru_cache

from headroom.analysis.fit.plan import Span
from headroom.core.launch import BatchLimits, Plan
from headroom.core.releases import Likelihood
from headroom.core.weights import LayerCache, Model, Shape

PREFILL_TOKENS = 4096
# A compressor keeps a key and a score of each token in 32 bits, twice over where its groups overlap.
_COMPRESSOR_BYTES_PER_DIM = 2 * 4
_OVERLAPPING_RATIO = 4
_COMPRESSOR_MOST_RATIO = 1.7  # With the indexer's state, the window of keys and the pages' padding.
_STATE_WITHOUT_CONVOLUTION_RATIO = 0.95  # The convolution's part stays in 16 bits.


def batch_limits(plan: Plan, capacity: int) -> tuple[BatchLimits, BatchLimits]:
    """The tokens and sequences of one step on a device of this capacity: the least, and the usual."""
    tiers = [limits for least_bytes, limits in plan.loader.batch_by_capacity if capacity >= least_bytes]
    usual = tiers[-1] if tiers else plan.loader.least_batch

    def stated(default: BatchLimits) -> BatchLimits:
        return BatchLimits(plan.batch_tokens or default.tokens, plan.sequences or default.sequences)

    return stated(plan.loader.least_batch), stated(usual)


def context_tokens(model: Model, plan: Plan, device_bytes: int = 0) -> Span | None:
    """How many tokens the KV cache must hold for the server to start. None if that is unknown.

    `device_bytes` is the capacity of all the devices that it runs on: zero on the host.
    """
    shape, loader = model.shape, plan.loader
    longest = shape.max_context if shape else None
    short = min(PREFILL_TOKENS, longest or PREFILL_TOKENS)
    if loader.context == "tiered":
        tiers = [tokens for least_bytes, tokens in loader.context_by_capacity if device_bytes >= least_bytes]
        asked = Span(plan.context, plan.context) if plan.context else Span(short, max(tiers, default=short))
        low, high = (min(tokens, longest or tokens) for tokens in asked)
        sequences = plan.sequences or 1
        return Span(low * (1 if shape and shape.state_layers else sequences), high * sequences)
    if loader.context == "pool":
        return Span(0, plan.context or short)
    warm_up = plan.batch_tokens if loader.context == "prefill" else None  # Its cache holds a whole step.
    if stated := max(plan.context or 0, warm_up or 0):
        return Span(stated, stated)
    if loader.context == "shrinks" and not plan.whole_context:
        if device_bytes:
            return Span(short, short)
        if plan.device_layers or not longest:  # It may have a device that cannot be seen from here.
            return Span(short if longest else 0, longest or short)
    if loader.context in ("model", "shrinks"):
        return Span(shape.unstretched_context or longest, longest) if shape and longest else None
    if loader.context == "prefill":  # These shorten the context to fit, down to very little.
        return Span(0, short)
    return Span(0, 0)


@lru_cache(maxsize=16)
def _layers(shape: Shape) -> Counter[LayerCache]:
    if shape.layer_caches:
        return Counter(cache for cache in shape.layer_caches if cache.heads)
    layers = Counter({LayerCache(shape.kv_heads, shape.kv_width): shape.cached_layers - shape.sliding_layers})
    layers[LayerCache(shape.kv_heads, shape.kv_width, window=shape.window)] += shape.sliding_layers
    return +layers


def _elements(shape: Shape, plan: Plan, tokens: int, batch: BatchLimits, whole_windows: bool) -> float:
    """One shard's part of the keys and values of this many tokens."""
    loader, elements = plan.loader, 0.0
    for cache, count in _layers(shape).items():
        kept = tokens
        if cache.window and not whole_windows:
            kept = min(tokens, cache.window * (batch.sequences if loader.slots else 1) + batch.tokens)
        if loader.splits_by_layer:
            heads = cache.heads / plan.shards
        else:
            heads = max(1, cache.heads // plan.tensor_parallel) / plan.pipeline_parallel
        elements += count * heads * (cache.key_dim + cache.value_dim) * kept / cache.tokens_per_entry
    return elements


def _keeps_whole_windows(shape: Shape, plan: Plan) -> Likelihood:
    if plan.whole_windows:
        return "always"
    if shape.windows_are_chunks and plan.loader.keeps_whole_windows != "always":
        if plan.whole_chunks is None:
            return plan.loader.keeps_whole_chunks
        return "always" if plan.whole_chunks else plan.loader.keeps_whole_windows
    return plan.loader.keeps_whole_windows if shape.sliding_layers < shape.cached_layers else "never"


def _compressor_bytes(shape: Shape, plan: Plan, tokens: int, step_tokens: int) -> float:
    """What a pool keeps of the tokens of a step until compressed attention has merged them."""
    dims = sum(
        count
        * cache.key_dim
        * (2 if cache.tokens_per_entry == _OVERLAPPING_RATIO else 1)
        * min(tokens, step_tokens + cache.tokens_per_entry)
        for cache, count in _layers(shape).items()
        if cache.tokens_per_entry > 1
    )
    return dims * _COMPRESSOR_BYTES_PER_DIM / plan.pipeline_parallel


def kv_cache(shape: Shape, plan: Plan, tokens: Span, capacity: int = 0) -> Span:
    """One shard's keys and values, layer by layer. Of a cache that is not understood, none is certain."""
    least, usual = batch_limits(plan, capacity)
    most_bytes = plan.kv_item_bytes or (4 if plan.dtype == "float32" else 2)
    compressed = any(cache.tokens_per_entry > 1 for cache in _layers(shape))
    may_halve = not plan.kv_item_bytes and (shape.asks_8_bit_cache or compressed)
    # A server that neither pools its cache nor divides it into slots has a whole one for each sequence.
    copies = 1 if plan.loader.preallocates or plan.loader.slots else plan.sequences or plan.batch_size or 1
    usual = usual._replace(tokens=usual.tokens * plan.loader.most_steps_in_flight)
    whole = _keeps_whole_windows(shape, plan)
    low = _elements(shape, plan, tokens.low, least, whole == "always") * (1 if may_halve else most_bytes)
    high = _elements(shape, plan, tokens.high, usual, whole != "never") * most_bytes
    if plan.may_ignore_cache_type:
        high *= max(1, 2 / most_bytes)
    if plan.loader.pools_compressor_state == "always":
        low += _compressor_bytes(shape, plan, tokens.low, least.tokens)
    if plan.loader.pools_compressor_state != "never":
        high += _compressor_bytes(shape, plan, tokens.high, usual.tokens) * _COMPRESSOR_MOST_RATIO
    return Span(int(low * copies) if shape.cache_understood else 0, int(high * copies))


def _state_item_bytes(shape: Shape, plan: Plan) -> Span:
    if plan.state_item_bytes:
        return Span(plan.state_item_bytes, 4)
    return Span(4 if shape.state_is_float32 else 2, 4)


def recurrent_state(shape: Shape, plan: Plan, capacity: int) -> Span:
    """One shard's part of the state of Mamba and linear-attention layers. A pool needs one sequence's."""
    least, usual = batch_limits(plan, capacity)
    each = shape.state_elements // plan.shards * shape.state_layers
    if plan.loader.preallocates:
        return Span(2 * each, 4 * each)
    return Span(each * least.sequences * (4 if plan.loader.slots else 2), each * usual.sequences * 4)


def state_blocks(shape: Shape, plan: Plan, capacity: int) -> Span:
    """The pool that has a block for each sequence, if the server asks for that to capture its CUDA graphs.

    A block has a page for each layer of one group, and the groups are as large as the rarer kind of layer.
    """
    loader = plan.loader
    if loader.needs_state_blocks == "never" or not shape.state_layers:
        return Span(0, 0)
    least, usual = batch_limits(plan, capacity)
    is_like_small_card = any(low <= capacity <= high for low, high in loader.least_batch_capacities)
    default = min(least.sequences if is_like_small_card else usual.sequences, usual.tokens)
    sequences = plan.sequences or default
    block = shape.state_elements // plan.shards * min(shape.state_layers, shape.cached_layers or shape.layers)
    item = _state_item_bytes(shape, plan)
    is_certain = loader.needs_state_blocks == "always" and plan.captures_graphs and plan.graphs_are_default
    low = int(block * item.low * _STATE_WITHOUT_CONVOLUTION_RATIO) * sequences if is_certain else 0
    return Span(low if shape.cache_understood else 0, block * item.high * usual.sequences)
