"""The status as tables for a terminal."""

from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from headroom.analysis.failures.text import report_lines
from headroom.analysis.fit.plan import Demand
from headroom.analysis.requests import RequestsView
from headroom.core.pools import COUNTED_KINDS
from headroom.core.text import printable
from headroom.core.units import format_duration, format_size
from headroom.web.status import AlertStatus, PoolStatus, Status

BAR_CELLS = 14
INODES_SHOWN_BELOW = 0.5  # Share free. Roomier inode pools would double the table and say nothing.
PIPED_WIDTH = 120
_COLOURS = {"critical": "red", "warning": "yellow"}
_EASED = {"room_is_back": "room is back", "stopped": "fill stopped", "slowed": "not soon"}


def print_status(status: Status) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPED_WIDTH
    for number, block in enumerate(_blocks(status, blocks="utf" in console.encoding)):
        if number:
            console.print()
        console.print(block)


def _blocks(status: Status, blocks: bool) -> Iterator[RenderableType]:
    yield _pools(status, blocks)
    if status.workers:
        yield _workers(status)
    if demands := [(load.name, demand) for load in status.fit.loads for demand in load.demands]:
        yield _demands(demands)
    if status.requests.endpoints:
        yield _requests(status.requests)
    alike: dict[tuple[str, ...], list[AlertStatus]] = {}  # A warning and its page may have the same words.
    for alert in status.alerts:
        alike.setdefault((alert.description, *alert.labels.values()), []).append(alert)
    for alert, *others in alike.values():
        yield _alert(alert, others, status.time)
    for failure in status.failures:
        summary, *details = report_lines(failure)
        yield Group(Text(f"FAILURE {summary}", "bold"), *(Padding.indent(Text(line), 2) for line in details))
    lines = [Text(printable(f"{s.source} is down: {s.error}"), "red") for s in status.sources if not s.up]
    lines += [Text(printable(f"{s.source}: {note}"), "dim") for s in status.sources for note in s.notes]
    lines += [Text(printable(f"MUTED {a.alert}: {a.description}"), "dim") for a in status.muted_alerts]
    if status.warming_up:
        lines.append(Text("headroom has just started, so it is too early to tell what is filling.", "dim"))
    if lines:
        yield Text("\n").join(lines)


def _table(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def _figure(title: str) -> Column:
    return Column(title, justify="right", no_wrap=True)


def _pools(status: Status, blocks: bool) -> Table:
    has_reserve = any(pool.reserved for pool in status.pools)
    table = _table(
        Column("KIND", no_wrap=True),
        Column("POOL", overflow="fold"),
        Column("FULL", no_wrap=True),
        _figure("AVAILABLE"),
        _figure("CAPACITY"),
        *([_figure("RESERVED")] if has_reserve else []),
        Column("RUNS OUT", no_wrap=True),
    )
    kinds_shown = set()
    for pool in status.pools:
        severity = _severity(pool, status.alerts)
        share = pool.free_share
        name = printable(pool.pool) + (" (inodes)" if pool.unit == "inodes" else "")
        if pool.unit == "inodes" and not severity and (share is None or share >= INODES_SHOWN_BELOW):
            continue
        is_quiet = not severity and pool.seconds_left is None and (share or 0) >= INODES_SHOWN_BELOW
        if pool.kind in COUNTED_KINDS and pool.kind in kinds_shown and is_quiet:
            continue  # The tightest comes first, and stands for the other workers'.
        kinds_shown.add(pool.kind)
        if share is None:
            table.add_row(pool.kind, name, Text("unknown", "red"), *"?" * (len(table.columns) - 3))
            continue
        # A daemon of an earlier release gives no percentage.
        full = 1 - share if pool.full_percent is None else pool.full_percent / 100
        amounts = [pool.available, pool.capacity, *([pool.reserved or None] if has_reserve else [])]
        table.add_row(
            pool.kind,
            name,
            _bar(full, _COLOURS.get(severity, "green"), blocks),
            *("-" if n is None else format_size(n) if pool.unit == "bytes" else f"{n:,}" for n in amounts),
            Text(_runs_out(pool, status.warming_up), _COLOURS.get(severity, "")),
        )
    return table


def _severity(pool: PoolStatus, alerts: list[AlertStatus]) -> str:
    for alert in alerts:  # Critical ones come first.
        labels = alert.labels
        same_unit = (labels.get("unit") == "inodes") == (pool.unit == "inodes")
        if (labels.get("kind"), labels.get("pool")) == (pool.kind, pool.pool) and same_unit:
            return alert.severity
    return ""


def _bar(share: float, colour: str, blocks: bool) -> Text:
    filled = min(BAR_CELLS, max(0, round(share * BAR_CELLS)))
    full, empty = "█░" if blocks else "#."
    return Text.assemble((full * filled, colour), (empty * (BAR_CELLS - filled), "dim"), f" {share:4.0%}")


def _runs_out(pool: PoolStatus, warming_up: bool) -> str:
    if pool.read_only:
        return "read-only"
    if pool.available == 0:
        return "now"
    if pool.seconds_left is not None:
        return f"in {format_duration(pool.seconds_left)}"
    if pool.next_step is not None:
        return "at the next step"
    return _EASED[pool.eased] if pool.eased else "?" if warming_up else "-"


def _workers(status: Status) -> Table:
    table = _table(
        Column("WORKER", overflow="fold"), _figure("PID"), _figure("RSS"), _figure("PSS"), Column("DEVICES")
    )
    for worker in sorted(status.workers, key=lambda worker: -worker.rss_bytes):
        table.add_row(
            printable(worker.name),
            str(worker.pid),
            format_size(worker.rss_bytes),
            _size(worker.pss_bytes),
            printable(", ".join(f"{pool}: {format_size(size)}" for pool, size in worker.devices.items())),
        )
    return table


def _size(size: int | None) -> str:
    return "?" if size is None else format_size(size)


def _demands(demands: list[tuple[str, Demand]]) -> Table:
    table = _table(
        Column("LOAD"),
        Column("POOL", overflow="fold"),
        _figure("STILL NEEDS"),
        _figure("AT MOST"),
        Column("VERDICT"),
    )
    for name, demand in demands:
        sizes = _size(demand.required_bytes), _size(demand.high_bytes)
        table.add_row(
            printable(name),
            printable(str(demand.pool_id)),
            *sizes,
            printable(demand.verdict).replace("_", " "),
        )
    return table


def _requests(view: RequestsView) -> Table:
    has_safe_sizes = any(each.safe_size for each in view.endpoints)
    table = _table(
        Column("ENDPOINT", overflow="fold"),
        _figure("REQUESTS"),
        _figure("REJECTED"),
        _figure("LARGEST"),
        *([_figure("SAFE SIZE")] if has_safe_sizes else []),
        _figure("LIMIT"),
        Column(""),
    )
    for each in view.endpoints:
        recent = each.traffic
        traffic = (
            (f"{recent.recent_requests:,}", f"{recent.recent_rejections:,}", _size(recent.recent_largest))
            if recent
            else ("?",) * 3
        )
        safe = [_size(each.safe_size.bytes if each.safe_size else None)] if has_safe_sizes else []
        table.add_row(
            printable(each.endpoint), *traffic, *safe, _size(each.enforced_bytes), each.enforced_basis
        )
    return table


def _alert(alert: AlertStatus, alike: list[AlertStatus], now: float) -> Table:
    grid = Table.grid()
    grid.add_row(
        Text.assemble(
            (
                printable(f"{alert.severity.upper()} {alert.alert}"),
                f"bold {_COLOURS.get(alert.severity, '')}",
            ),
            (f"  for {format_duration(max(1, now - alert.start))}", "dim"),
            (printable("".join(f", with {other.alert}" for other in alike)), "dim"),
        )
    )
    for line in (alert.description, *(f"- {remedy}" for remedy in alert.remedies)):
        grid.add_row(Padding.indent(Text(printable(line), overflow="fold"), 2))
    return grid
