"""Fleet: what runs out first, and where to look next.

Open panels read only series that a healthy instance lacks, or has one of. Those that read every pool
or endpoint are in a collapsed row, which Grafana does not query until it is opened.
"""

from grafana_foundation_sdk.builders import dashboard, stat, table

from generator import board, panels, tables
from generator.board import EVICTS
from generator.tables import WHERE, Figure
from headroom.alerts.panels import NOT_REPORTING

STALE_SECONDS = 360  # Past the longest sampling interval and a scrape.

metric = board.Scope('instance=~"$instance"')


def build() -> dashboard.Dashboard:
    fleet = (
        board.frame(board.FLEET, "Fleet", "What runs out first and when, across every instance.")
        .refresh("1m")
        .with_variable(board.any_of("instance", board.instances()))
    )
    for number in _numbers():
        fleet.with_panel(number)
    for listing in _listings():
        fleet.with_panel(listing)
    history = panels.graph(
        "Alerts over time",
        "How many alerts were firing.",
        "short",
        {"{{severity}}": f"count by (severity) ({metric('alert_firing')})"},
        "None reported",
    )
    history.override_by_name("critical", panels.line("red", fill=35))
    history.override_by_name("warning", panels.line("orange", fill=35))
    fleet.with_panel(panels.stacked(history).max_data_points(240).decimals(0).span(8).height(6))
    levels = dashboard.Row("Levels (reads every pool and endpoint)")
    for listing in _levels():
        levels.with_panel(listing)
    return fleet.with_row(levels)


def _silent() -> str:
    """Failed scrapes in any job that has or had a headroom, and daemons that answer but no longer sample."""
    info, sampled = metric("build_info"), metric("last_sample_timestamp_seconds")
    down = f"up{{{metric.matchers}}} == 0 and on (job) ({info} or {info} offset 1h)"
    return f"({down}) or (time() - {sampled} > {STALE_SECONDS})"


def _numbers() -> list[stat.Panel]:
    failed = f"count by (instance) ({metric.failure_times('$__range')})"
    return [
        panels.soonest(metric),
        *panels.alert_counts(metric),
        panels.count("With failures", "Instances that had one within the time range.", metric, failed, "red"),
        panels.count("Not reporting", "Nothing is known of these instances.", metric, _silent(), "purple"),
        panels.number(
            "Reporting", "Instances scraped.", f"count({metric('build_info')})", "short", panels.NEUTRAL
        ),
    ]


def _time_left() -> str:
    """With `eviction`, where that is what the time runs to."""
    left, pool = f"bottomk(50, {metric.time_left()})", "instance, kind, pool"
    evicting = f"topk by ({pool}) (1, {metric('pool_info', EVICTS)})"
    marked = f"{left} * on ({pool}) group_left (eviction) {evicting} or ignoring (eviction) {left}"
    return tables.relabel(marked, "eviction", "eviction", "eviction", ".+")


def _listings() -> list[table.Panel]:
    return [
        tables.listing(
            "What runs out first",
            "The 50 pools with the least time left. A pool that is full but level has no forecast.",
            [(Figure("runs out in", "s", panels.TIME_LEFT), _time_left())],
            ("eviction", "what", *WHERE),
            "No forecast reported",
        ),
        tables.firing(metric, *WHERE).height(8),
        tables.failures(metric, *WHERE),
        tables.listing(
            NOT_REPORTING.title,
            "Up to 100 instances whose scrape fails, or whose last sample is over six minutes old.",
            [(None, f"topk(100, {_silent()})")],
            ("machine", "pod", "job"),
            "None found",
        ).span(16),
    ]


def _levels() -> list[table.Panel]:
    def room(unit: str) -> str:
        return f"{metric(f'available_{unit}')} / ({metric(f'capacity_{unit}')} > 0)"

    rooms = f"({room('bytes')} unless {metric('read_only')} == 1) or {room('descriptors')} or {room('tasks')}"
    shortfall = f"{metric('demand_bytes')} - {metric('demand_available_bytes')} > 0"
    largest = metric("request_recent_largest_bytes")
    shares = [
        tables.relabel(f"topk(50, {largest} / {metric(f'request_{name}_bytes')})", "of", title, "", "")
        for title, name in (("its limit", "enforced_limit"), ("safe size", "safe_size"))
    ]
    nearness: panels.Steps = {None: "text", 0.8: "orange", 1: "red"}
    return [
        tables.listing(
            "Least room",
            "The 50 fullest pools. Full can be healthy: vLLM, TGI and JAX take most of a GPU on purpose.",
            [(Figure("available", "percentunit"), f"bottomk(50, {rooms})")],
            ("what", *WHERE),
            "No pool reported",
        ).height(8),
        tables.what_to_set(metric, *WHERE).height(8),
        tables.listing(
            "Models that will not fit",
            "Up to 50 pools of which a model still needs more than it may take.",
            [(Figure("short by", "bytes", {None: "red"}, largest_first=True), f"topk(50, {shortfall})")],
            ("what", *WHERE),
            "None reported",
        ),
        tables.listing(
            "Requests nearest their limit",
            "The largest recent request over the enforced limit, and over what memory allows. 50 of each.",
            [(Figure("largest", "percentunit", nearness, largest_first=True), " or ".join(shares))],
            ("of", "what", *WHERE),
            "No request sizes reported",
        ),
    ]
