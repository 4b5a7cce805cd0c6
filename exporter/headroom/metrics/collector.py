"""The report as Prometheus metrics. What is unknown is left out."""

from collections.abc import Iterator

from headroom import __version__
from headroom.analysis.report import Report
from headroom.core.facts.memory import ContainerMemory, OomKills, Pressure
from headroom.core.pods import PodContainer, container_labels
from headroom.core.pools import COUNTED_KINDS
from headroom.core.snapshot import Snapshot
from headroom.metrics import (
    delivery,
    failures,
    fit,
    forecasts,
    growth,
    logs,
    neuron,
    requests,
    sizes,
    worker_memory,
)
from headroom.metrics.families import Family, counter, gauge, pool_labels


def families(report: Report) -> Iterator[Family]:
    snapshot, assessment = report.snapshot, report.assessment
    yield from _pools(snapshot)
    yield from forecasts.families(assessment.outlooks, assessment.will_fit)
    yield from growth.families(assessment.growth)
    yield from neuron.families(snapshot)
    yield from fit.families(assessment.fit)
    yield from sizes.families(assessment.sizes)
    yield from failures.families(report)
    yield from logs.families(snapshot)
    yield from _kernel_counters(snapshot)
    yield from _workers(snapshot)
    yield from worker_memory.families(snapshot)
    yield from requests.families(assessment.requests)
    yield from _alerts(report)
    yield from delivery.families(report.deliveries)
    yield from _own_health(report)


def _pools(snapshot: Snapshot) -> Iterator[Family]:
    for unit in ("bytes", "inodes", *COUNTED_KINDS):
        pools = [(pool_labels(p.id), p) for p in snapshot.pools.values() if p.id.unit == unit]
        for quantity, description in (
            ("capacity", "in the pool in all."),
            ("used", "in use; for memory, only what cannot be reclaimed."),
            ("available", "that can still be taken, after reserves and any tighter parent."),
        ):
            samples = [(labels, getattr(pool, quantity)) for labels, pool in pools]
            yield gauge(f"{quantity}_{unit}", f"{unit.capitalize()} {description}", samples)
    yield gauge(
        "pool_unknown",
        "1 for each pool whose source is down. Its alerts cannot resolve meanwhile.",
        ((pool_labels(pool) | pool.unit_label, 1) for pool in snapshot.unknown_pools),
    )
    sized = [pool for pool in snapshot.pools.values() if pool.id.unit == "bytes"]
    yield gauge(
        "read_only",
        "1 if nobody can write to the volume, so that it cannot fill.",
        ((pool_labels(pool.id), pool.read_only) for pool in sized if pool.id.kind == "volume"),
    )
    yield gauge(
        "part_bytes",
        "Bytes of one category within the pool. The parts need not add up to what is used.",
        ((pool_labels(pool.id, part=part), size) for pool in sized for part, size in pool.parts.items()),
    )
    # A path into another container holds a PID.
    described = [(pool.id, {k: v for k, v in pool.info.items() if k != "path"}) for pool in sized]
    yield gauge(
        "pool_info",
        "What the pool is, such as a GPU's model or a volume's filesystem type.",
        ((info | pool_labels(pool), 1) for pool, info in described if info),
    )


def _kernel_counters(snapshot: Snapshot) -> Iterator[Family]:
    yield counter(
        "oom_kills",
        "Processes that the kernel has killed for memory under the pool.",
        ((pool_labels(kills.pool), kills.count) for kills in snapshot.facts_of(OomKills)),
    )
    pressures = snapshot.facts_of(Pressure)
    yield counter(
        "memory_waiting_seconds",
        "Time for which at least one task under the pool waited for memory (PSI some).",
        ((pool_labels(pressure.pool), pressure.some_seconds) for pressure in pressures),
    )
    yield counter(
        "memory_stalled_seconds",
        "Time for which every running task under the pool waited for memory (PSI full).",
        ((pool_labels(pressure.pool), pressure.full_seconds) for pressure in pressures),
    )


def _worker_labels(name: str, container: PodContainer | None) -> dict[str, str]:
    return {"worker": name, **container_labels(container)}


def _workers(snapshot: Snapshot) -> Iterator[Family]:
    containers = {worker.name: worker.container for worker in snapshot.workers}
    yield gauge(
        "worker_memory_bytes",
        "Memory that a worker holds of the pool. For the host it is RSS, which counts shared pages in full, "
        "plus what it holds through an integrated GPU.",
        (
            (pool_labels(pool) | _worker_labels(worker, containers.get(worker)), size)
            for pool, shares in snapshot.shares.items()
            if pool.kind != "cgroup"  # The same RSS again, which a sum would count twice.
            for worker, size in shares.items()
        ),
    )
    yield gauge(
        "worker_pss_bytes",
        "A worker's resident memory, each shared page divided among its users. Read twice a minute at most.",
        ((_worker_labels(w.name, w.container), w.pss) for w in snapshot.workers if w.pss is not None),
    )
    yield gauge(
        "container_memory_bytes",
        "Memory that a container on the node holds and that cannot be reclaimed.",
        (
            (container_labels(fact.containers[name]), size)
            for fact in snapshot.facts_of(ContainerMemory)
            for name, size in fact.used.items()
        ),
    )
    yield gauge(
        "worker_info",
        "The server that a worker belongs to, and the cgroup pool that limits it.",
        (
            (
                _worker_labels(w.name, w.container)
                | {"server": w.server or "", "cgroup": w.cgroup.name if w.cgroup else ""},
                1,
            )
            for w in snapshot.workers
        ),
    )


def _alerts(report: Report) -> Iterator[Family]:
    findings = [episode.finding for episode in report.firing]
    yield gauge(
        "alert_firing",
        "1 for each alert that headroom itself has firing.",
        (
            ({"alert": f.alert.name, "severity": f.alert.severity, "kind": "", "pool": ""} | f.case_labels, 1)
            for f in findings
        ),
    )
    yield gauge(
        "push_info",
        "1 if alerts are pushed to Alertmanager with a host label, which critical rules then copy.",
        [({"pushed_host": report.pushed_host}, 1)] if report.pushed_host else [],
    )


def _own_health(report: Report) -> Iterator[Family]:
    sources = [({"source": name}, health) for name, health in report.snapshot.sources.items()]
    yield gauge(
        "source_up",
        "1 if the source's last read succeeded in time. A source with no hardware to read is up.",
        ((labels, health.error is None) for labels, health in sources),
    )
    yield gauge(
        "source_duration_seconds",
        "How long the source's last read took, or has taken so far if it is overdue.",
        ((labels, round(health.seconds, 6)) for labels, health in sources),
    )
    yield gauge(
        "last_sample_timestamp_seconds",
        "When the last sample was taken. headroom samples on a timer, and a scrape only reads the result.",
        [({}, report.snapshot.time + report.wall_offset)],
    )
    yield counter(
        "clock_steps", "Steps of the wall clock. Forecasts ignore them.", [({}, report.clock_steps)]
    )
    yield counter(
        "log_lines_dropped", "Log lines lost to a blocked standard error.", [({}, report.log_drops)]
    )
    yield gauge(
        "log_blocked", "1 while standard error is stalled, full or closed.", [({}, report.log_blocked)]
    )
    yield gauge(
        "config_last_reload_successful",
        "0 while the last reload was refused.",
        [({}, not report.reload_failed)],
    )
    yield gauge("build_info", "The version of headroom.", [({"version": __version__}, 1)])
