"""The metrics, from what the exporter makes of a report that has some of everything."""

from collections.abc import Iterator

from generator.examples import examples
from generator.markdown import code, table
from headroom.analysis.report import Report
from headroom.core.facts.requests import BUCKETS
from headroom.metrics.collector import families

INTRODUCTION = """\
# Metrics

What is unknown is left out, never zero. A scrape reads the last sample and touches no device; see
[HTTP](http.md#metrics) for the formats. The usual `process_*` metrics give headroom's own use.

| Label | Is |
| --- | --- |
| `kind` | `gpu`, `neuron`, `host`, `cgroup` or `volume` |
| `pool` | The [pool's name](../internals/sources.md) |
| `worker` | The [worker's name](servers.md) |
| `cause` | [What ran out](../guides/explain-a-log.md#causes) |
| `endpoint` | A [request's path](../internals/path-labels.md), or `*` for the whole server |
| `receiver` | Its kind and its place in the list, such as `webhook-0` |
| `unit` | `inodes`, or absent for bytes |
| … | More, that depend on the case: a pool's `model`, `uuid`, `fstype` or `version`; an alert's own |

On a Kubernetes [node](../deploying/kubernetes.md#the-daemonset), a container's pools and workers also have
`namespace`, `pod` and `container`."""
ANY_NAME = "…"
CONTAINER_NAME = "namespace/pod/container"
# A histogram needs every bucket, and a pool that will fit has no forecast.
GIVEN_FIELDS = {"bucket_counts": (1,) * (len(BUCKETS) + 1), "will_fit": frozenset()}


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    on_host, on_node = _metrics(ANY_NAME), _metrics(CONTAINER_NAME)
    rows = []
    for name, (type, description, labels) in on_host.items():
        shown = labels or on_node[name][2]
        rows.append((code(name), type, code(*shown).replace(code(ANY_NAME), ANY_NAME), description))
    yield table(("Metric", "Type", "Labels", "Meaning"), rows)


def _metrics(text: str) -> dict[str, tuple[str, str, list[str]]]:
    """Each metric's type, help and label names, where every string in the report is `text`."""
    report = examples(Report, text, GIVEN_FIELDS)[0]
    found = {}
    for name, type, description, samples in families(report):
        if not samples:
            raise SystemExit(f"{name} has no sample in the example report of {__file__}")
        labels = dict.fromkeys(label for sample in samples for label in sample.labels)
        found[name] = type, description, sorted(labels, key=lambda label: label == text)
    return found
