"""Sizes as plain text, for `headroom size` and the end of `headroom run`."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from headroom.analysis.sizing.advice import PoolSize
from headroom.core.pools import HOST_MEMORY
from headroom.core.text import printable
from headroom.core.units import format_size
from headroom.tools.size.patch import Platform, patch_lines

WIDTH = 110


def describe_sizes(sizes: Sequence[PoolSize], platform: Platform) -> str:
    lines = []
    for workload, pools in groupby(sizes, lambda size: size.workload):
        alike = list(pools)
        if workload:
            count = max(size.instances for size in alike)
            lines.append(f"== {printable(workload)}" + (f" ({count} instances)" if count > 1 else ""))
        for size in alike:
            lines.append(printable(f"{size.kind} {size.pool}: {', '.join(_advice(size))}"))
            basis = printable(f"{size.confidence.capitalize()} confidence. {size.basis}")
            lines += textwrap.wrap(basis, WIDTH, initial_indent="    ", subsequent_indent="    ")
        if patch := list(patch_lines(alike, platform)):
            lines += ["", *patch]
        lines.append("")
    return "\n".join(lines[:-1])


def _advice(size: PoolSize) -> Iterator[str]:
    def amount(value: int) -> str:
        return format_size(value) if size.in_bytes else f"{value:,}"

    now = f" (now {amount(size.capacity_bytes)})" if size.capacity_bytes else ""
    if size.limit_bytes is None:
        yield f"its need is unknown{now}"
    elif size.request_bytes is None or (size.kind, size.pool) == HOST_MEMORY[:2]:
        yield f"needs {amount(size.limit_bytes)}{now}"
    else:
        yield f"request {amount(size.request_bytes)}, limit {amount(size.limit_bytes)}{now}"
    if size.max_workers is not None:
        yield f"room now for {size.max_workers} worker{'' if size.max_workers == 1 else 's'}"
    if size.smaller_gpu:
        yield f"so one {size.smaller_gpu} would hold it"
