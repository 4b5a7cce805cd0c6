"""A replay as a picture, one panel for each series. It follows the viewer's light or dark theme."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from html import escape

from headroom.cli.render.replay_layout import ReplayLayout
from headroom.core.text import printable
from headroom.tools.replay.outcome import SLICES, Outcome, Slice

MAX_LISTED = 6

_LEFT, _TOP, _PLOT_WIDTH, _PLOT_HEIGHT, _RIGHT, _LINE = 84, 68, SLICES, 220, 36, 20
_WIDTH = _LEFT + _PLOT_WIDTH + _RIGHT
_BOTTOM = _TOP + _PLOT_HEIGHT
_STYLE = """
text { font: 12px system-ui, "Segoe UI", Helvetica, Arial, sans-serif; fill: #59636e }
.paper { fill: #fff } .title { font-size: 15px } .title, .strong { font-weight: 600; fill: #1f2328 }
.grid { stroke: #8c959f; stroke-opacity: .25 } .area { fill: #dbe9fe; fill-opacity: .8 }
.used { fill: #2f81f7; fill-opacity: .6; stroke: #2f81f7; stroke-width: 1.4; stroke-linejoin: round }
.limit { fill: none; stroke: #6e7781; stroke-width: 1.4; stroke-dasharray: 6 4 }
.warning { fill: #d4a017 } .critical { fill: #e5484d } .shade { fill-opacity: .15 }
@media (prefers-color-scheme: dark) {
  .paper { fill: #0d1117 } text { fill: #9198a1 } .title, .strong { fill: #f0f6fc }
  .area { fill: #13274a }
}
"""


def render_svg(panels: Sequence[tuple[str, Outcome]], zone: tzinfo | None) -> str:
    """An SVG document with a chart for each (title, outcome) that has samples."""
    body, height = [], 0
    for title, outcome in panels:
        if outcome.slices:
            body += [f'<g transform="translate(0 {height})">', *_panel(title, outcome, zone), "</g>"]
            height += _BOTTOM + 72 + _LINE * min(len(outcome.firings), MAX_LISTED)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
            f'viewBox="0 0 {_WIDTH} {height}" role="img">',
            f"<title>Usage, and the alerts that headroom would have raised</title><style>{_STYLE}</style>",
            '<rect class="paper" width="100%" height="100%"/>',
            *body,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(printable(text))}</text>'


def _panel(title: str, outcome: Outcome, zone: tzinfo | None) -> Iterator[str]:
    layout = ReplayLayout(outcome, zone)

    def across(time: float | None) -> float:
        return _LEFT + _PLOT_WIDTH * layout.share_across(time)

    def points(pieces: Sequence[Slice], level: str) -> str:
        return " ".join(
            f"{across(piece.start):.1f},{_BOTTOM - _PLOT_HEIGHT * getattr(piece, level) / layout.top:.1f}"
            for piece in pieces
        )

    yield _text(_LEFT, 28, title if len(title) <= 95 else f"{title[:94]}…", 'class="title"')
    yield _text(_LEFT, 46, f"{layout.extent()}. The dashed line is the limit.")
    for quarter in range(5):
        y = _BOTTOM - _PLOT_HEIGHT * quarter / 4
        yield f'<path class="grid" d="M{_LEFT} {y}h{_PLOT_WIDTH}"/>'
        yield _text(_LEFT - 10, y + 4, layout.amount(layout.top * quarter / 4), 'text-anchor="end"')
    for share, label in layout.ticks(10):
        yield f'<path class="grid" d="M{_LEFT + _PLOT_WIDTH * share:.1f} {_TOP}V{_BOTTOM + 5}"/>'
        yield _text(_LEFT + _PLOT_WIDTH * share, _BOTTOM + 20, label, 'text-anchor="middle"')
    bands = {(f.alert.severity, round(across(f.start)), round(across(f.end))) for f in outcome.firings}
    for severity, left, right in sorted(bands, reverse=True):  # Critical last, and so on top.
        span = f'x="{left}" width="{max(right - left, 2)}"'
        yield f'<rect class="{severity} shade" {span} y="{_TOP}" height="{_PLOT_HEIGHT}"/>'
        yield f'<rect class="{severity}" {span} y="{_TOP - 7}" height="4"/>'
    for stretch in layout.stretches():
        highs = points(stretch, "high")
        floor = f"{across(stretch[-1].start):.1f},{_BOTTOM} {across(stretch[0].start):.1f},{_BOTTOM}"
        yield f'<polygon class="area" points="{highs} {floor}"/>'
        yield f'<polygon class="used" points="{highs} {points(stretch[::-1], "low")}"/>'
        yield f'<polyline class="limit" points="{points(stretch, "limit")}"/>'
    yield _text(_LEFT, _BOTTOM + 48, layout.verdict(), 'class="strong"')
    for row, firing in enumerate(outcome.firings[-MAX_LISTED:], 1):
        y = _BOTTOM + 48 + row * _LINE
        yield f'<circle class="{firing.alert.severity}" cx="{_LEFT + 4}" cy="{y - 4}" r="4"/>'
        yield _text(
            _LEFT + 16, y, f"{firing.alert.name}, {layout.moment(firing.start)}. {layout.firing(firing)}"
        )
