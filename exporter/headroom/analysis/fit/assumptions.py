"""What an estimate took for granted, in words."""

from collections.abc import Iterator

from headroom.analysis.fit.cache import batch_limits, context_tokens
from headroom.core.launch import Plan
from headroom.core.units import format_size
from headroom.core.weights import Model


def _of_server(plan: Plan, capacity: int) -> Iterator[str]:
    loader = plan.loader
    if loader.of_releases:
        hint = "; --server-release narrows that" if loader.releases.is_wide else ""
        yield f"The server is {loader.releases}{hint}."
    if plan.has_unread_settings:
        yield "A setting that is not understood may lower the need, so the start is not refused."
    if loader.preallocates and capacity and not plan.fraction:
        yield f"The server may use up to {loader.fraction:.0%} of each GPU, since no share is stated."
    if loader.prompt_cache_remedy and plan.prompt_cache_bytes:
        yield f"Its cache of earlier prompts grows to {format_size(plan.prompt_cache_bytes)} of RAM."
    if plan.adapter_ranks:
        yield f"Room for LoRA adapters on every matrix, whose ranks add up to {plan.adapter_ranks:,}."


def assumptions(model: Model, plan: Plan, capacity: int) -> Iterator[str]:
    """`capacity` is that of one device, or zero on the host."""
    plan = plan.for_model(model)
    shape, loader = model.shape, plan.loader
    yield from _of_server(plan, capacity)
    if shape is None:
        return
    if shape.is_encoder:
        if not plan.batch_size:
            yield "One short input at a time; a batch takes more."
        elif not plan.context and shape.max_context:
            yield f"Inputs of up to {shape.max_context:,} tokens, the model's longest."
        return
    tokens = context_tokens(model, plan, capacity * plan.shards)
    if not plan.context and tokens and shape.cached_layers:
        lengths = " to ".join(f"{count:,}" for count in dict.fromkeys(tokens))
        yield f"A context of {lengths} tokens." if tokens.high else "No KV cache, since no context is given."
    if not shape.cache_understood:
        yield "The model's attention is not understood: its cache is from nothing to that of full attention."
    if capacity and loader.profiles_sampler and not (plan.sequences and plan.batch_tokens):
        usual = batch_limits(plan, capacity)[1]
        yield f"Up to {usual.sequences:,} sequences and {usual.tokens:,} tokens in a step."
