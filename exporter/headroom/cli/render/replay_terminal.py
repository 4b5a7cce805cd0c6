"""A replay in the terminal: usage against its limit, coloured by what was firing."""

from dataclasses import dataclass
from datetime import tzinfo

from rich.console import Console
from rich.text import Text

from headroom.cli.render.replay_layout import ReplayLayout
from headroom.core.text import printable
from headroom.tools.replay.outcome import Outcome

ROWS = 10
MAX_WIDTH = 120
MAX_LISTED = 20

_GUTTER = 10
_STYLES = {None: "cyan", "warning": "yellow", "critical": "red"}


@dataclass(frozen=True, slots=True)
class _Glyphs:
    fills: str  # By eighths.
    limit: str
    band: str
    axes: str  # Upright, its tick, the corner, level, its tick.


_UNICODE = _Glyphs(" ▁▂▃▄▅▆▇█", "╌", "━", "│┤└─┬")
_ASCII = _Glyphs(" ___===##", "-", "=", "|++-+")


def print_outcome(console: Console, title: str, outcome: Outcome, zone: tzinfo | None) -> None:
    """Print one series' chart, the alerts that would have fired, and a summary."""
    console.print(Text(printable(title), "bold"), soft_wrap=True)
    if not outcome.slices:
        console.print("No sample has a capacity.\n")
        return
    layout = ReplayLayout(outcome, zone)
    console.print(Text(layout.extent(), "dim"), end="\n\n", soft_wrap=True)
    width = max(min(console.width, MAX_WIDTH) - _GUTTER - 2, 10)
    glyphs = _ASCII if console.options.ascii_only else _UNICODE
    for line in _plot(outcome, layout, width, glyphs):
        line.rstrip()
        console.print(line, soft_wrap=True)
    console.print()
    if (hidden := len(outcome.firings) - MAX_LISTED) > 0:
        console.print(Text(f"{hidden:,} earlier alerts are not listed; --json has them all.", "dim"))
    for firing in outcome.firings[-MAX_LISTED:]:
        severity = firing.alert.severity
        heading = [(f"{severity:<{_GUTTER}}", f"bold {_STYLES[severity]}"), (firing.alert.name, "bold")]
        console.print(Text.assemble(*heading, f"  {layout.moment(firing.start)}"), soft_wrap=True)
        console.print(Text(" " * _GUTTER + layout.firing(firing)), soft_wrap=True)
    console.print(Text(layout.verdict(), "bold"), end="\n\n", soft_wrap=True)


def _plot(outcome: Outcome, layout: ReplayLayout, width: int, glyphs: _Glyphs) -> list[Text]:
    def columns(start: float, end: float | None) -> range:
        first, last = (min(int(layout.share_across(time) * width), width - 1) for time in (start, end))
        return range(first, last + 1)

    heights: list[float | None] = [None] * width  # In rows, as are the limits.
    limits: list[float | None] = [None] * width
    for stretch in layout.stretches():
        for piece, following in zip(stretch, [*stretch[1:], None], strict=True):
            covered = columns(piece.start, following.start if following else piece.end)
            for column in covered[:-1] if following and len(covered) > 1 else covered:
                heights[column] = max(heights[column] or 0, ROWS * piece.high / layout.top)
                limits[column] = ROWS * piece.limit / layout.top
    bands: dict[str, set[int]] = {"warning": set(), "critical": set()}
    for firing in outcome.firings:
        bands[firing.alert.severity].update(columns(firing.start, firing.end))
    styles = [_STYLES[next((s for s in reversed(bands) if c in bands[s]), None)] for c in range(width)]

    lines = []
    for row in reversed(range(ROWS)):
        label = layout.amount(layout.top * (row + 1) / ROWS) if row + 1 in (ROWS, ROWS // 2) else ""
        line = Text.assemble((f"{label:>{_GUTTER - 1}} {glyphs.axes[bool(label)]}", "dim"))
        for height, limit, style in zip(heights, limits, styles, strict=True):
            eighths = 0 if height is None else max(min(round((height - row) * 8), 8), row == 0)
            at_limit = not eighths and limit is not None and row < limit <= row + 1
            line.append(*((glyphs.limit, "dim") if at_limit else (glyphs.fills[eighths], style)))
        lines.append(line)
    lines += _time_axis(layout, width, glyphs)
    for severity, band in bands.items():
        if band:
            marks = "".join(glyphs.band if column in band else " " for column in range(width))
            lines.append(Text(f"{severity:>{_GUTTER - 1}}  {marks}", _STYLES[severity]))
    return lines


def _time_axis(layout: ReplayLayout, width: int, glyphs: _Glyphs) -> list[Text]:
    rule, labels = [glyphs.axes[3]] * width, ""
    for share, label in layout.ticks(max(width // 11, 1)):
        column = min(int(share * width), width - 1)
        rule[column] = glyphs.axes[4]
        left = min(_GUTTER + 1 + column - len(label) // 2, _GUTTER + 1 + width - len(label))
        if left > len(labels):
            labels = labels.ljust(left) + label
    return [
        Text(f"{layout.amount(0):>{_GUTTER - 1}} {glyphs.axes[2]}{''.join(rule)}", "dim"),
        Text(labels, "dim"),
    ]
