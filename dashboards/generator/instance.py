"""Instance: every pool, worker and endpoint of one machine or pod."""

from grafana_foundation_sdk.builders import common, dashboard, heatmap, stat, table, timeseries
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from generator import board, panels, tables
from headroom.alerts.panels import KV_CACHE, POOLS_IN_TROUBLE, REQUEST_LIMITS, TORCH_ALLOCATOR

NO_REQUESTS = "No request sizes reported: see --access-log"
NO_REPORTS = "No worker reports it: see the middleware"

metric = board.Scope('instance="$instance"')


def build() -> dashboard.Dashboard:
    instance = (
        board.frame(board.INSTANCE, "Instance", "Every pool, worker and endpoint of one machine or pod.")
        .refresh("30s")
        .link(dashboard.DashboardLink("Fleet").icon("dashboard").url(board.address(board.FLEET)))
        .with_variable(board.variable("instance", board.instances()))
        .with_variable(_pools("memory", 'kind!="volume"'))
        .with_variable(_pools("volume", 'kind="volume"'))
        .with_variable(_look_ahead())
        .annotation(_failure_marks())
    )
    summaries = tables.firing(metric, "pod").height(7), _pools_in_trouble(), _time_left()
    for summary in (*_numbers(), *summaries, tables.failures(metric, "pod").height(5)):
        instance.with_panel(summary)
    rows: dict[str, list[timeseries.Panel | heatmap.Panel | table.Panel]] = {
        "Memory": [_pool("memory", 'kind!="volume"')],
        "Volumes": [_pool("volume", 'kind="volume"')],
        "Inodes, descriptors and tasks": [*_counts()],
        "Sizing": [tables.what_to_set(metric, "pod").height(7)],
        "Workers": [*_workers(), *_inside_workers()],
        "Requests": [_request_limits(), _rejections(), _request_sizes(), _request_rate()],
    }
    for title, members in rows.items():
        instance.with_row(dashboard.Row(title))
        for panel in members:
            instance.with_panel(panel)
    return instance


def _pools(name: str, kinds: str) -> dashboard.QueryVariable:
    """Memory and volumes are apart, since a cgroup and a volume may both be called `/`."""
    seen = f"last_over_time({metric('capacity_bytes', kinds)}[$__range])"
    titled = f'count by (pool, title) (label_join({seen}, "title", " ", "kind", "pool"))'
    return board.any_of(name, f"query_result({titled})").regex(
        r'/pool="(?<value>.*)",\s*title="(?<text>.*)"/'
    )


def _look_ahead() -> dashboard.CustomVariable:
    seconds = {"1m": 60, "10m": 600, "1h": 3600, "1d": 86400, "7d": 604800}
    return (
        dashboard.CustomVariable("ahead")
        .label("Project ahead")
        .values(", ".join(f"{text} : {value}" for text, value in seconds.items()))
        .current(model.VariableOption(selected=True, text="10m", value="600"))
    )


def _failure_marks() -> dashboard.AnnotationQuery:
    return (
        dashboard.AnnotationQuery()
        .name("Failures")
        .datasource(board.SOURCE)
        .icon_color("red")
        .expr(metric.failure_times("1m"))
        .step("60s")
        .use_value_for_time(True)
        .title_format("{{cause}}")
        .text_format("{{kind}} {{pool}}")
        .tag_keys("cause")
    )


def _numbers() -> list[stat.Panel]:
    numbers = [
        *panels.alert_counts(metric),
        panels.count(
            "Sources down", "Their pools are missing below.", metric, f"{metric('source_up')} == 0", "purple"
        ),
        panels.number(
            "Readiness",
            "What /readyz answers: it fails while the server keeps running out of memory.",
            f"min({metric('server_ready')})",
            "none",
            {None: "text", 0: "red", 1: "green"},
            {0: "failing", 1: "passing"},
        ),
        panels.number(
            "Age of the data",
            "Time since headroom took the last sample that Prometheus has.",
            f"time() - max(last_over_time({metric('last_sample_timestamp_seconds')}[$__range]))",
            "s",
            {None: "text", 120: "purple"},
        ),
    ]
    return [panels.soonest(metric), *(number.span(3) for number in numbers), _machine().span(5)]


def _machine() -> stat.Panel:
    seen = tables.with_machine(f"last_over_time({metric('build_info')}[$__range])")
    expr = f"topk(1, max by (machine) ({seen}))"
    return (
        panels.number(
            "Node or host", "From the target's `node` or `host` label.", expr, "none", panels.NEUTRAL
        )
        .targets([panels.query(expr).instant().legend_format("{{machine}}")])
        .text_mode(style.BigValueTextMode.NAME)
    )


def _share_used(unit: str) -> str:
    used = metric(f"used_{unit}")
    return f"{used} / ({used} + {metric(f'available_{unit}')})"


def _pools_in_trouble() -> timeseries.Panel:
    inodes = tables.relabel(_share_used("inodes"), "unit", "inodes", "", "")
    shares = " or ".join((*map(_share_used, ("bytes", "descriptors", "tasks")), inodes))
    signs = ("alert_firing", "time_to_exhaustion_seconds", "last_failure_timestamp_seconds")
    troubled = " or ".join(f"last_over_time({metric(name)}[$__range] @ end())" for name in signs)
    return panels.graph(
        POOLS_IN_TROUBLE.title,
        "Each pool that had an alert, a forecast or a failure. At 100% it runs out, or the kubelet evicts.",
        "percentunit",
        {"{{kind}} {{pool}} {{unit}}": f"({shares}) and on (kind, pool, unit) ({troubled})"},
        "None reported",
    ).max(1)


def _pool(variable: str, kinds: str) -> timeseries.Panel:
    def of(name: str) -> str:
        return metric(name, kinds, f'pool=~"${variable}"')

    used, available, capacity = of("used_bytes"), of("available_bytes"), of("capacity_bytes")
    share_taken = f"clamp_max($ahead / {of('time_to_exhaustion_seconds')}, 1)"
    evicts = metric("pool_info", kinds, board.EVICTS)
    is_pod_limit = metric("pool_info", kinds, 'eviction=~"sizeLimit|ephemeral-storage"')
    evicted_at = (
        f"({capacity} and on (pool) {is_pod_limit}) or ({used} + {available} and on (kind, pool) {evicts})"
    )
    lines = {
        "used": (used, panels.line("blue", fill=20)),
        "peak": (
            f"max_over_time({of('peak_used_bytes')}[$__rate_interval])",
            panels.line("super-light-blue"),
        ),
        "projected": (f"{used} + {available} * {share_taken}", panels.line("orange", dashed=True)),
        "with demand": (f"{used} + ({of('demand_bytes')} > 0)", panels.line("purple", dashed=True)),
        "capacity": (capacity, panels.line("red")),
        "usable": (
            f"{used} + {available} < 0.99 * {capacity} unless on (kind, pool) {evicts}",
            panels.line("red", dashed=True),
        ),
        "evicted at": (evicted_at, panels.line("yellow", dashed=True)),
    }
    panel = panels.graph(
        f"${{{variable}:text}}",
        "Projected: usage after the time chosen in Project ahead, while exhaustion is foreseen. "
        "With demand: usage once the model has taken the least that it still needs. "
        "Usable: the real limit, where a reserve or a tighter parent puts it below the capacity. "
        "Evicted at: where the kubelet acts.",
        "bytes",
        {legend: expr for legend, (expr, _) in lines.items()},
        "No reading",
    )
    for legend, (_, look) in lines.items():
        panel.override_by_name(legend, look)
    return panel.repeat(variable).max_per_row(3).span(24)


def _time_left() -> timeseries.Panel:
    return (
        panels.graph(
            "Time to exhaustion",
            "A line falling to the bottom is a pool running out. None is drawn while none is foreseen.",
            "s",
            {"{{kind}} {{pool}} {{unit}}": f"clamp_min({metric.time_left()}, 1)"},
            "No forecast reported",
        )
        .min(1)
        .scale_distribution(common.ScaleDistributionConfig().type(style.ScaleDistribution.LOG).log(10))
    )


def _counts() -> list[timeseries.Panel]:
    at_the_limit = {
        "inodes": "A volume with no inodes left refuses new files, whatever space it has.",
        "descriptors": "With no file descriptors left, a server accepts no connection and opens no file.",
        "tasks": "With no tasks left, no thread or process can be started.",
    }
    return [
        panels.graph(
            f"{unit.capitalize()} used",
            description,
            "percentunit",
            {"{{pool}}": _share_used(unit)},
            "None counted",
        )
        .max(1)
        .span(8)
        for unit, description in at_the_limit.items()
    ]


def _inside_workers() -> list[timeseries.Panel]:
    def lines(prefix: str, whose: str, names: dict[str, str]) -> dict[str, str]:
        return {f"{whose} {legend}": metric(f"{prefix}_{name}_bytes") for legend, name in names.items()}

    heap = panels.graph(
        "Inside each worker",
        "The peak includes what came and went between samples. Freed heap is what glibc has not given back.",
        "bytes",
        lines(
            "worker",
            "{{worker}}",
            {"peak": "recent_peak_resident", "heap": "heap_used", "freed heap": "heap_free"},
        ),
        NO_REPORTS,
    )
    parts = {
        "tensors": "allocated",
        "peak": "recent_peak_allocated",
        "reserved": "reserved",
        "fragmented": "inactive_split",
    }
    allocator = panels.graph(
        TORCH_ALLOCATOR.title,
        "Reserved memory above the tensors is cache. The fragmented part of it cannot be given back.",
        "bytes",
        lines("torch", "{{worker}} {{device}}", parts),
        NO_REPORTS,
    )
    retries = panels.graph(
        "GPU allocations retried",
        "In the last 5 minutes. PyTorch retries after emptying its cache, which often comes before an OOM.",
        "short",
        {"{{worker}} {{device}}": metric("torch_recent_allocation_retries")},
        NO_REPORTS,
    )
    return [heap.span(9), allocator.span(9), retries.decimals(0).span(6)]


def _workers() -> list[timeseries.Panel]:
    resident = panels.graph(
        "Host memory by worker",
        "RSS, which counts shared pages in full, so that the stack can exceed what is used.",
        "bytes",
        {"{{worker}}": metric("worker_memory_bytes", 'kind="host"')},
        "No worker found",
    )
    on_devices = panels.graph(
        "Device memory by worker",
        "What each worker holds of each GPU or Neuron device.",
        "bytes",
        {"{{worker}} on {{kind}} {{pool}}": metric("worker_memory_bytes", 'kind=~"gpu|neuron"')},
        "No worker on a GPU or Neuron device",
    )
    cache = panels.graph(
        KV_CACHE.title,
        "On a GPU that its server fills on purpose, this is what runs out.",
        "percentunit",
        {"used": metric("kv_cache_used_ratio")},
        "No KV cache reported",
    )
    return [panels.stacked(resident).span(9), panels.stacked(on_devices).span(9), cache.max(1).span(6)]


def _request_limits() -> timeseries.Panel:
    configured = metric("request_limit_bytes", 'basis="configured"')
    limits = panels.graph(
        REQUEST_LIMITS.title,
        "An enforced limit far below the configured one means that something else refuses first. "
        "Safe size: the largest request that memory allows.",
        "bytes",
        {
            "largest {{endpoint}}": metric("request_recent_largest_bytes"),
            "enforced limit {{endpoint}}": metric("request_enforced_limit_bytes"),
            "configured limit": f"min({configured})",
            "safe size {{endpoint}}": metric("request_safe_size_bytes"),
        },
        NO_REQUESTS,
    )
    limits.override_by_query("B", panels.line("red")).override_by_query("C", panels.line("red", dashed=True))
    limits.override_by_query("A", panels.properties({"custom.lineWidth": 4}))  # The limit may lie on it.
    limits.override_by_query("D", panels.line("orange", dashed=True))
    limits.min(1).scale_distribution(
        common.ScaleDistributionConfig().type(style.ScaleDistribution.LOG).log(2)
    )
    return limits.span(16)


def _rejections() -> timeseries.Panel:
    return (
        panels.graph(
            "Requests answered 413",
            "Rejected as too large.",
            "reqps",
            {"{{endpoint}}": f"rate({metric('request_rejections_total')}[$__rate_interval])"},
            NO_REQUESTS,
        )
        .axis_soft_max(0.1)
        .span(8)
    )


def _request_rate() -> timeseries.Panel:
    rate = f"rate({metric('request_size_bytes_count')}[$__rate_interval])"
    return panels.graph(
        "Requests", "Those of known size.", "reqps", {"{{endpoint}}": rate}, NO_REQUESTS
    ).span(8)


def _request_sizes() -> heatmap.Panel:
    sizes = f"sum by (le) (rate({metric('request_size_bytes_bucket')}[$__rate_interval]))"
    return (
        heatmap.Panel()
        .title("Request sizes")
        .description("Requests a second by size, over every endpoint. The limit is in the panel above.")
        .datasource(board.SOURCE)
        .with_target(panels.query(sizes).range().format(PromQueryFormat.HEATMAP).legend_format("{{le}}"))
        .calculate(False)
        .y_axis(heatmap.YAxisConfig().unit("bytes"))
        .cell_values(heatmap.CellValues().unit("reqps"))
        .unit("reqps")
        .no_value(NO_REQUESTS)
        .max_data_points(120)
        .span(16)
        .height(8)
    )
