"""Reads the sizes in a message, and what they say about fragmentation."""

import re
from collections.abc import Iterator, Mapping, Sequence

from headroom.core.signature import Signature
from headroom.errorlogs.signature import compiled

FIELDS = (
    "requested_bytes",
    "capacity_bytes",
    "free_bytes",
    "limit_bytes",
    "used_bytes",
    "cached_bytes",  # Held by the allocator, and in no use.
    "device",
    "pid",
)
MAX_FIGURE = 2**64 - 1
# An allocator always strands a little. Below this share of the device, that is not called fragmentation.
MIN_FRAGMENTED_SHARE = 0.05

_SIZE = re.compile(r"([\d,.]+(?:e\+?\d+)?)\s?([kmgtpe]?)(i?)", re.IGNORECASE)


def read_figures(signature: Signature, match: re.Match[str], texts: Sequence[str]) -> dict[str, int]:
    """The figures in the match itself, then in the first of `texts` to state each."""
    found = _stated(match, signature.decimal)
    for _, stated in figure_matches(signature, match, texts):
        found = {**_stated(stated, signature.decimal), **found}
    if "reserved_bytes" in found and "used_bytes" in found:
        found.setdefault("cached_bytes", max(0, found["reserved_bytes"] - found["used_bytes"]))
    return {name: found[name] for name in FIELDS if name in found and found[name] <= MAX_FIGURE}


def figure_matches(
    signature: Signature, match: re.Match[str], texts: Sequence[str]
) -> Iterator[tuple[str, re.Match[str]]]:
    """Each of the signature's figure patterns that adds a figure, with its first match in `texts`."""
    known = {name for name, text in match.groupdict().items() if text}
    for figure in signature.figures:
        pattern = compiled(figure)
        if not known.issuperset(pattern.groupindex) and (
            stated := next(filter(None, map(pattern.search, texts)), None)
        ):
            known.update(name for name, text in stated.groupdict().items() if text)
            yield figure, stated


def _stated(match: re.Match[str], decimal: bool) -> dict[str, int]:
    parts = {name: _SIZE.findall(text)[0] for name, text in match.groupdict().items() if text}
    figures, shared = {}, ""
    for name, (number, prefix, binary) in reversed(parts.items()):
        # In "3.2/79.1 GiB" the two share a unit.
        prefix = shared = prefix.lower() or (shared if "." in number else "")
        scale: int = (1000 if decimal and not binary else 1024) ** " kmgtpe".index(prefix or " ")
        digits = number.replace(",", "")
        figures[name] = int(digits) * scale if digits.isdigit() else round(float(digits) * scale)
    return figures


def is_fragmentation(fields: Mapping[str, int]) -> bool | None:
    """Whether the allocator held enough unused memory for the request, but in pieces too small.

    False only where the figures rule that out. None where they are missing, or leave it open.
    """
    requested, cached = fields.get("requested_bytes"), fields.get("cached_bytes")
    capacity = fields.get("limit_bytes") or fields.get("capacity_bytes")
    if requested is None or not capacity:
        return None
    if requested > capacity:
        return False
    if cached is None:
        return None
    if cached + usable_free(fields) < requested:
        return False
    return True if cached >= MIN_FRAGMENTED_SHARE * capacity else None


def usable_free(fields: Mapping[str, int]) -> int:
    """The free memory that the process's own cap, if it has one, would let it take."""
    free = fields.get("free_bytes", 0)
    if "limit_bytes" not in fields:
        return free
    held = fields.get("used_bytes", 0) + fields.get("cached_bytes", 0)
    return max(0, min(free, fields["limit_bytes"] - held))
