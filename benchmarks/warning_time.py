"""Seconds of notice on the five incidents, and false alarms on their twins: headroom beside Prometheus rules.

    python benchmarks/warning_time.py

It needs what the tests need, with Debian's prometheus-node-exporter and prometheus-process-exporter, and
takes about six minutes. docs/measurements.md has the method. It exits with 1 if headroom misses a target.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import warning_scenes as scenes
import yaml

from headroom.core.units import MIB
from rigs.guest import Guest
from rigs.prometheus import Prometheus

PHASES = 8  # Each exporter is scraped as this many targets, since notice depends on where the scrapes fall.
QUIET_SECONDS = 40  # Before the loads, so that every window is full.
HOLD_SECONDS = 140  # After them, so that a `for: 2m` can run out.
FILL_SECONDS, ROUNDS, ALLOWED_DELAY = (6, 12, 24), 3, 2
IN_GUEST = "3. Shard killed"
PEERS = USUAL, AT_ONCE, EAGER, NEAR = "Usual rules", "Without `for`", "`predict_linear`, 4 h", "…, 30 s"

DISK = 'node_filesystem_avail_bytes{mountpoint=~".+/root"}'
DISK_SHARE = f"{DISK} / node_filesystem_size_bytes"
AVAILABLE = (DISK, "node_memory_MemAvailable_bytes", "pool_available_bytes")
RESIDENT = 'namedprocess_namegroup_memory_bytes{memtype="resident"}'
# node-mixin's, kubernetes-mixin's for a claim, and the one commonly written for a container.
USUAL_RULES = (
    (f"{DISK_SHARE} < 0.4 and predict_linear({DISK}[6h], 24 * 3600) < 0", "1h"),
    (f"{DISK_SHARE} < 0.2 and predict_linear({DISK}[6h], 4 * 3600) < 0", "1h"),
    (f"{DISK_SHARE} < 0.05", "30m"),
    ("node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes < 0.1", "15m"),
    (f"{DISK_SHARE} < 0.03", "1m"),
    ("pool_available_bytes / pool_capacity_bytes < 0.2", "2m"),
)


def forecasts(horizon):
    """From the last two or three scrapes, which is the least that gives a slope."""
    for left in AVAILABLE:
        yield f"predict_linear({left}[30s], {horizon}) < 0"
    yield f"predict_linear({RESIDENT}[30s], {horizon}) > on (scene, phase) node_memory_MemTotal_bytes"


def start_prometheus(folder, stage):
    rules = [(USUAL, *rule) for rule in USUAL_RULES] + [(AT_ONCE, rule, "0s") for rule, _ in USUAL_RULES]
    rules += [
        (peer, rule, "0s") for peer, ahead in ((EAGER, 4 * 3600), (NEAR, 30)) for rule in forecasts(ahead)
    ]
    alerts = [
        {"alert": f"Rule{n}", "expr": rule, "for": wait, "labels": {"peer": peer}}
        for n, (peer, rule, wait) in enumerate(rules)
    ]
    (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "peers", "rules": alerts}]}))
    targets = [
        {"targets": scene.targets, "labels": {"scene": scene.folder.name, "phase": str(phase)}}
        for scene in stage
        for phase in range(PHASES)
    ]
    config = {
        "global": {"scrape_interval": "15s", "evaluation_interval": "1s"},
        "scrape_configs": [{"job_name": "peers", "static_configs": targets}],
        "rule_files": [str(folder / "rules.yaml")],
    }
    return Prometheus(folder / "prometheus", [], config)


def first_alerts(prometheus, scene, peer):
    """For each phase, when that peer first fired after the load began."""
    selector = f'ALERTS{{alertstate="firing", scene="{scene.folder.name}", peer="{peer}"}}[1h]'
    firsts = [math.inf] * PHASES
    for series in prometheus.query(selector):
        phase = int(series["metric"]["phase"])
        firsts[phase] = min([firsts[phase], *(at for at, _ in series["values"] if at >= scene.began)])
    return firsts


def peer_notice(firsts, failed_at):
    notices = [failed_at - at for at in firsts if at < failed_at]
    if not notices:
        return "none"
    spread = f"{min(notices):.0f} to {max(notices):.0f}"
    return f"{statistics.median(notices):.0f} s ({spread}), {len(notices)}/{PHASES}"


def table(*headings):
    print(f"\n| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def report_incidents(prometheus, incidents):
    table("Incident", "Fails after", "headroom", *PEERS)
    for title, scene in incidents.items():
        assert scene.failed_at, f"{title} did not fail"
        warnings = [(at, name) for at, name in scene.alerts if scene.began <= at < scene.failed_at]
        notice = f"{scene.failed_at - warnings[0][0]:.1f} s, {warnings[0][1]}" if warnings else "none"
        notice += "".join(f"; {name} beforehand" for at, name in scene.alerts if at < scene.began)
        peers = (peer_notice(first_alerts(prometheus, scene, peer), scene.failed_at) for peer in PEERS)
        row(title, f"{scene.failed_at - scene.began:.0f} s", notice, *peers)
        yield bool(warnings)


def report_twins(prometheus, twins):
    table("False alarms on the twin of", "headroom", *PEERS)
    for title, scene in twins.items():
        assert not scene.failed_at, f"the twin of {title} failed"
        counts = (sum(map(math.isfinite, first_alerts(prometheus, scene, peer))) for peer in PEERS)
        row(title, ", ".join(name for _, name in scene.alerts) or "none", *(f"{n}/{PHASES}" for n in counts))
        yield not scene.alerts


def is_credible(left, consumed, rate):
    """The bar that docs/internals/forecasting.md sets for smooth growth, on the writer's own figures."""
    return left <= max(0.2 * consumed, min(0.3 * consumed, 10 * rate, 0.15 * (left + consumed)))


def alert_delay(folder, seconds):
    """Fill a quiet volume evenly. Returns how long after the fall became credible the receiver was told."""
    with scenes.Scene(folder) as scene:
        size, written, credible_at = 64 * MIB, 0, None
        [volume] = scene.volumes(1, size)
        scene.watch("--volume", volume, config={"disable": ["host", "cgroup"]})
        time.sleep(10)
        with (scene.namespace.path(volume) / "download").open("wb", buffering=0) as file:
            for share in scenes.ramp(seconds):
                written += file.write(bytes(int(share * size) - written))
                if not credible_at and is_credible(size - written, written, size / seconds):
                    credible_at = time.time()
        time.sleep(2)
        return next((at for at, name in scene.alerts if name == "HeadroomRunningOut"), math.inf) - credible_at


def measure_delays(folder):
    with ThreadPoolExecutor(len(FILL_SECONDS)) as threads:
        runs = {
            (seconds, n): threads.submit(alert_delay, folder / f"fill-{seconds}-{n}", seconds)
            for n in range(ROUNDS)
            for seconds in FILL_SECONDS
        }
    return {seconds: [runs[seconds, n].result() for n in range(ROUNDS)] for seconds in FILL_SECONDS}


def report_delays(delays):
    table("A volume fills in", "From credible to the receiver")
    for seconds, found in delays.items():
        row(f"{seconds} s", ", ".join(f"{delay:.1f} s" for delay in found))
        yield max(found) <= ALLOWED_DELAY


def play(scene):
    scene.began = time.time()
    scene.failed_at = scene.load()


def run(folder, stack):
    guest = stack.enter_context(Guest(folder, memory_mib=1024))
    scripts = {
        "1. Small disk, model named": partial(scenes.small_disk, told=True),
        "1. Small disk, no model named": partial(scenes.small_disk, told=False),
        "2. Four workers, in turn": partial(scenes.four_workers, at_once=False),
        "2. Four workers, at once": partial(scenes.four_workers, at_once=True),
        IN_GUEST: partial(scenes.killed_shard, guest=guest),
        "4. Small GPU": scenes.small_gpu,
        "5. Request limit": partial(scenes.unenforced_limit, peers_told=False),
        "5. The same, peers told the real limit": partial(scenes.unenforced_limit, peers_told=True),
    }
    incidents, twins = {}, {}
    for number, (title, script) in enumerate(scripts.items()):
        for fits, group in ((False, incidents), (True, twins)):
            scene = group[title] = stack.enter_context(scenes.Scene(folder / f"scene-{number}-{int(fits)}"))
            scene.load = script(scene, fits)
    stage = [*incidents.values(), *twins.values()]
    prometheus = start_prometheus(folder, stage)
    stack.callback(prometheus.stop)
    prometheus.wait_until_ready()
    time.sleep(QUIET_SECONDS)
    expected = PHASES * sum(len(scene.targets) for scene in stage)
    assert prometheus.value("sum(up)") == expected, prometheus.query("up == 0")
    watched = f"count(count by (scene) ({' or '.join(AVAILABLE)}))"
    assert prometheus.value(watched) == len(stage), "the peers cannot see some pool"
    assert prometheus.query(RESIDENT), "process-exporter sees no process"

    emulated = [incidents[IN_GUEST], twins[IN_GUEST]]
    with ThreadPoolExecutor(len(stage)) as threads:
        list(threads.map(play, (scene for scene in stage if scene not in emulated)))
    for scene in emulated:  # Alone, or the emulator cannot keep the incident's pace.
        play(scene)
    held_until = time.time() + HOLD_SECONDS
    delays = measure_delays(folder)
    time.sleep(max(0, held_until - time.time()))
    assert prometheus.value("avg(avg_over_time(up[1h]))") > 0.99, "the peers missed scrapes"
    return all(
        [*report_incidents(prometheus, incidents), *report_twins(prometheus, twins), *report_delays(delays)]
    )


def main():
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        met = run(Path(folder), stack)
    sys.exit(not met)


if __name__ == "__main__":
    main()
