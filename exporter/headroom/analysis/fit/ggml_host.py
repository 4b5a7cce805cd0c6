"""What a server on ggml holds in the host's memory, beside its weights and its KV cache.

The low ends are taken by the first request. The high ends need long prompts in every slot.
"""

from dataclasses import replace

from headroom.analysis.fit.cache import batch_limits, kv_cache, recurrent_state
from headroom.analysis.fit.overhead import step_buffers
from headroom.analysis.fit.plan import Span
from headroom.core.launch import Plan
from headroom.core.units import MIB
from headroom.core.weights import Model, Shape

# These two are measured, by benchmarks/fit_cpu_servers.py.
_CODE_BYTES = Span(24 * MIB, 64 * MIB)  # With threads, and a BLAS library once a long prompt has used it.
_TOKENIZER_BYTES_PER_TOKEN = Span(128, 400)
_SAMPLER_BYTES_PER_TOKEN = 16  # For each slot: the logit, and a candidate with its id and probability.
_FLOAT32_BYTES = 4
_REGROWN_WORKSPACE_RATIO = 3  # Measured, for a workspace that is allocated anew at each step of a prompt.
_LEAST_TOKENS_BETWEEN_CHECKPOINTS = 64


def runtime(shape: Shape, plan: Plan, tokens: int) -> Span:
    """The program, its tokenizer and samplers, and the buffers of one step."""
    tokenizer = _TOKENIZER_BYTES_PER_TOKEN.times(shape.vocabulary)
    samplers = batch_limits(plan, 0)[1].sequences * shape.vocabulary * _SAMPLER_BYTES_PER_TOKEN
    # A build with BLAS converts each matrix to floats before it multiplies a prompt by it.
    matrix = shape.hidden * max(shape.intermediate, shape.hidden) * _FLOAT32_BYTES
    attended = _longest_attention(plan, tokens)
    if plan.stores_attention_scores:  # A layer's keys are then such a matrix too.
        matrix += _REGROWN_WORKSPACE_RATIO * shape.kv_heads * shape.kv_width // 2 * attended * _FLOAT32_BYTES
    step = step_buffers(shape, plan, attended, on_device=False)
    return Span(_CODE_BYTES.low + tokenizer.low, _CODE_BYTES.high + tokenizer.high + samplers + matrix + step)


def _longest_attention(plan: Plan, tokens: int) -> int:
    """The most cells of the cache that one token attends to."""
    return tokens // (plan.sequences or 1) if plan.divides_context else tokens


def copied_embedding_bytes(model: Model, plan: Plan) -> int:
    """A second copy of a tied embedding, if this server loads one as the model's head."""
    if not model.shape or model.shape.family not in plan.untied_families:
        return 0
    by_role = {group.role: size for group, size in model.groups.items()}
    return 0 if "head" in by_role else by_role.get("embedding", 0)


def _one_slots_state(shape: Shape, plan: Plan, tokens: int) -> int:
    alone = replace(plan, sequences=1)
    return kv_cache(shape, alone, Span(tokens, tokens)).high + recurrent_state(shape, alone, 0).high


def earlier_prompts_bytes(shape: Shape | None, plan: Plan, tokens: int) -> int:
    """The most that saved prompts take. One is saved before any is evicted, and one always stays."""
    if not plan.prompt_cache_bytes or shape is None:
        return plan.prompt_cache_bytes
    longest = min(_longest_attention(plan, tokens), shape.max_context or tokens)
    state = _one_slots_state(shape, plan, longest)
    return max(plan.prompt_cache_bytes, state) + state


def checkpoints_bytes(shape: Shape | None, plan: Plan, tokens: int) -> int:
    """The most that copies of sliding windows and recurrent state take, since those cannot be rolled back."""
    if shape is None or not plan.checkpoints_per_slot:
        return 0
    windows = () if plan.whole_windows else [cache for cache in shape.layer_caches if cache.window]
    elements = sum(c.heads * (c.key_dim + c.value_dim) * min(c.window, tokens) for c in windows)
    each = elements * (plan.kv_item_bytes or 2) + recurrent_state(shape, replace(plan, sequences=1), 0).high
    count = plan.checkpoints_per_slot * batch_limits(plan, 0)[1].sequences
    return int(each * min(count, tokens // _LEAST_TOKENS_BETWEEN_CHECKPOINTS))
