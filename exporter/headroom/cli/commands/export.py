"""Write rules, dashboards or runbooks, with your thresholds and selector.

Rules go to standard output unless --output names a file. Dashboards and runbooks go to a folder.
"""

import argparse
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from headroom.alerts.rules import grafana, prometheus
from headroom.alerts.rules.promql import parse_selector
from headroom.alerts.runbooks import runbook_folder
from headroom.config.load import add_config_flag, load_config
from headroom.core.errors import InputError
from headroom.core.text import printable
from headroom.tools import dashboards

_KUBERNETES_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"


def _matching(pattern: str, example: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"{text[:64]!r} cannot be used; write it like {example}")
        return text

    return check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(title="what to write", metavar="WHAT", required=True)

    def kind(name: str, write: Callable[[argparse.Namespace], None], text: str) -> argparse.ArgumentParser:
        added = kinds.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(write=write)
        place = "a file (default: standard output)" if "rules" in name else f"a folder (default: ./{name})"
        added.add_argument("--output", "-o", type=Path, metavar="PATH", help=place)
        if write is not _runbooks:
            added.add_argument("--selector", default="", help='matchers for every series: job="headroom"')
            add_config_flag(added)
        return added

    rules = kind("rules", _rules, "alerting and recording rules for Prometheus")
    rules.add_argument("--format", choices=("plain", "prometheus-rule"), default="plain")
    resource = rules.add_argument_group("for a PrometheusRule")
    name = _matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", "ml-serving")
    label = _matching(
        rf"([a-z0-9.-]{{1,253}}/)?{_KUBERNETES_WORD}=({_KUBERNETES_WORD})?", "release=monitoring"
    )
    resource.add_argument("--name", type=name, help="default headroom")
    resource.add_argument("--namespace", type=name)
    resource.add_argument(
        "--label", type=label, action="append", metavar="KEY=VALUE", help="for the ruleSelector; repeatable"
    )
    kind("grafana-rules", _grafana_rules, "Grafana-managed rules, as a provisioning file").add_argument(
        "--datasource",
        type=_matching(r"[\w-]{1,40}", "prometheus"),
        default=grafana.DEFAULT_DATASOURCE,
        metavar="UID",
        help="the Prometheus data source (default %(default)s)",
    )
    kind("dashboards", _dashboards, "Grafana dashboards")
    kind("runbooks", _runbooks, "the runbooks, to publish at delivery.runbook_url")


def run(args: argparse.Namespace) -> int:
    args.write(args)
    return 0


def _rules(args: argparse.Namespace) -> None:
    config, selector = load_config(args.config), parse_selector(args.selector)
    if args.format == "plain":
        if args.name or args.namespace or args.label:
            raise InputError("--name, --namespace and --label need --format prometheus-rule")
        _write_file(prometheus.rule_file(config, selector), args.output)
        return
    labels = [label.partition("=")[::2] for label in args.label or ()]
    _write_file(prometheus.prometheus_rule(config, selector, args.name, args.namespace, labels), args.output)


def _grafana_rules(args: argparse.Namespace) -> None:
    config, selector = load_config(args.config), parse_selector(args.selector)
    _write_file(grafana.provisioning_file(config, selector, args.datasource), args.output)


def _dashboards(args: argparse.Namespace) -> None:
    load_config(args.config)  # They read thresholds from the metrics, but a bad file is still refused.
    _write_folder(args.output or Path("dashboards"), dashboards.render(parse_selector(args.selector)))


def _runbooks(args: argparse.Namespace) -> None:
    pages = {page.name: page.read_text("utf-8") for page in sorted(runbook_folder().glob("Headroom*.md"))}
    _write_folder(args.output or Path("runbooks"), pages)


def _write_folder(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        _write_file(text, folder / name)
        print(printable(str(folder / name)))


def _write_file(text: str, file: Path | None) -> None:
    if file is None or str(file) == "-":
        print(text, end="")
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"{error.filename or file}: {error.strerror}") from None
