"""The metrics, from what the exporter makes of a report that has some of everything."""

from collections.abc import Iterator

from generator.examples import examples
from generator.markdown import code, table
from headroom.analysis.report import Report
from headroom.core.facts.requests import BUCKETS
from headroom.metrics.collector import families
from headroom.metrics.families import Family

INTRODUCTION = """\
# Metrics

What is unknown is left out, never zero. A scrape reads the last sample and touches no device; see
[HTTP](http.md#metrics) for the formats. The usual `process_*` metrics give headroom's own use.

| Label | Is |
| --- | --- |
| `kind` | `gpu`, `neuron`, `host`, `cgroup`, `volume`, `descriptors`, `tasks` or `server` |
| `pool` | The [pool's name](../internals/sources.md) |
| `worker` | The [worker's name](servers.md) |
| `cause` | [What ran out](../guides/explain-a-log.md#causes) |
| `endpoint` | A [request's path](../internals/path-labels.md), or `*` for the whole server |
| `receiver` | Its kind and its place in the list, such as `webhook-0` |
| `unit` | `inodes`, or absent |
| … | More, that depend on the case: a pool's `model`, `uuid`, `fstype` or `version`; an alert's own |

On a Kubernetes [node](../deploying/kubernetes.md#the-daemonset), a container's pools and workers also have
`namespace`, `pod` and `container`."""
POD_LABELS = ("namespace", "pod", "container")
TEXT = "/".join(POD_LABELS)  # Every string in the report. As a label's name, it came from the data.
# A histogram needs every bucket, and a pool that will fit has no forecast.
GIVEN_FIELDS = {"bucket_counts": (1,) * (len(BUCKETS) + 1), "will_fit": frozenset()}


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    report = examples(Report, TEXT, GIVEN_FIELDS)[0]
    yield table(
        ("Metric", "Type", "Labels", "Meaning"),
        ((code(each.name), each.type, _labels(each), each.description) for each in families(report)),
    )


def _labels(family: Family) -> str:
    if not family.samples:
        raise SystemExit(f"{family.name} has no sample in the example report of {__file__}")
    names = dict.fromkeys(label for sample in family.samples for label in sample.labels)
    own = [name for name in names if name not in (*POD_LABELS, TEXT)]
    return code(*own or names) + ", …" * (TEXT in names)
