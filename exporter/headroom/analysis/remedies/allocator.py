"""What the figures in a GPU allocator's error allow as a cure."""

from collections.abc import Iterator

from headroom.core.evidence import Evidence
from headroom.core.units import format_size
from headroom.errorlogs.figures import usable_free


def allocator_remedies(evidence: Evidence) -> Iterator[str]:
    fields = evidence.fields
    if evidence.cause != "gpu_oom" or not (requested := fields.get("requested_bytes")):
        return
    free, cached = fields.get("free_bytes", 0), fields.get("cached_bytes")
    if evidence.fragmentation:
        held = format_size(cached or 0)
        yield f"PyTorch held {held} unused, in pieces too small to serve. {_tuning(evidence)}"
    elif usable_free(fields) >= requested:
        yield (
            f"{format_size(free)} was free, more than the {format_size(requested)} asked for, so the device "
            "was not full. Another process may have held it for a moment, or the driver refused."
            + ("" if cached is None else f" {_tuning(evidence)}")
        )
    elif cached and evidence.fragmentation is None and cached + usable_free(fields) >= requested:
        spare = format_size(cached + usable_free(fields) - requested)
        yield f"Unused and free memory together would have served, with {spare} to spare. {_tuning(evidence)}"
    if "limit_bytes" in fields and usable_free(fields) < requested <= free:
        yield (
            f"The process is capped at {format_size(fields['limit_bytes'])}, though {format_size(free)} was "
            "free: raise its share, as in torch.cuda.set_per_process_memory_fraction."
        )


def _tuning(evidence: Evidence) -> str:
    """The variable differs by platform and release, so the one that the error names comes first."""
    named = (name for _, name in evidence.advice if name.endswith("_ALLOC_CONF"))
    platform = next((name for name in ("HIP", "NPU") if name in evidence.quote), "CUDA")
    return expandable_segments(next(named, f"PYTORCH_{platform}_ALLOC_CONF"))


def expandable_segments(variable: str) -> str:
    return f"Set {variable}=expandable_segments:True (before PyTorch 2.1, max_split_size_mb:128)."
