"""Makes an alert's query from its PromQL, the thresholds and their overrides, `mute` and the selector."""

import json
import re
from collections.abc import Iterable

import msgspec

from headroom.alerts.catalogue import DAEMON_ALERTS, failures, pools
from headroom.alerts.muting import Muting
from headroom.alerts.rules import promql
from headroom.config.pool_selector import PoolSelector
from headroom.config.schema import Config
from headroom.core.findings import Alert
from headroom.core.pools import COUNTED_KINDS

_THRESHOLD = re.compile(r"\$\{thresholds\.(\w+)\}")
_PUSHED_HOST = (
    'label_replace(topk without (pushed_host) (1, headroom_push_info{host="", pod=""}),'
    ' "host", "$1", "pushed_host", "(.*)")'
)


def unmuted(alerts: Iterable[Alert], config: Config) -> list[Alert]:
    """Those that get a rule. Raise InputError on a bad `mute` entry."""
    muting = Muting(config.mute)
    return [alert for alert in alerts if not muting.covers_every_case(alert)]


def tuned_expr(alert: Alert, expr: str, config: Config, selector: str) -> str:
    """Fill in and narrow `expr`, which is the alert's own or stands for it."""

    def filled(query: str, settings: Config) -> str:
        return promql.with_selector(promql.with_settings(query, settings), selector)

    def series(chosen: PoolSelector) -> str:
        # A failure's pool may have gone with its container.
        names = ["last_failure_timestamp_seconds"] if alert in failures.ALERTS else _capacities(chosen)
        matchers = ", ".join(filter(None, (selector, *_matchers(chosen))))
        either = " or ".join(f"headroom_{name}{{{matchers}}}" for name in names)
        return f"({either})" if len(names) > 1 else either

    def with_overrides(query: str) -> str:
        result = filled(query, config)
        if names := set(_THRESHOLD.findall(query)):
            [name] = names  # With two, each pair of overrides would need a branch.
            for override in reversed(config.thresholds.overrides):
                if (value := getattr(override, name)) is not None:
                    thresholds = msgspec.structs.replace(config.thresholds, **{name: value})
                    own = filled(query, msgspec.structs.replace(config, thresholds=thresholds))
                    chosen = f"on (kind, pool) {series(override)}"
                    result = f"({own}) and {chosen} or ({result}) unless {chosen}"
        return result

    tuned, muting = with_overrides(expr), Muting(config.mute)
    if alert == pools.NEARLY_EXHAUSTED and (mutes := muting.entries(pools.RUNNING_OUT)):
        alone = with_overrides(pools.NEARLY_EXHAUSTED_ALONE_EXPR)
        tuned = f"({tuned}) or ({alone}) and on (kind, pool) ({' or '.join(map(series, mutes))})"
    if alert in DAEMON_ALERTS and alert.severity == "critical":
        tuned = _with_pushed_host(tuned, selector)
    if mutes := muting.entries(alert):
        tuned = f"({tuned})" + "".join(f" unless on (kind, pool) {series(mute)}" for mute in mutes)
    return tuned


def _with_pushed_host(expr: str, selector: str) -> str:
    """On a target with no `host` or `pod`, take the daemon's `host`, or the copy would be a second page."""
    join = "* ignoring (kind, pool, unit, cause, endpoint, host, pushed_host) group_left (host)"
    return f"({expr}) {join} {promql.with_selector(_PUSHED_HOST, selector)} or ignoring (host) ({expr})"


def _capacities(chosen: PoolSelector) -> list[str]:
    """The metrics of which every pool that it may match has one."""
    if chosen.kind:
        return [f"capacity_{chosen.kind if chosen.kind in COUNTED_KINDS else 'bytes'}"]
    return [f"capacity_{unit}" for unit in ("bytes", *COUNTED_KINDS)]


def _matchers(chosen: PoolSelector) -> list[str]:
    matchers = [f'kind="{chosen.kind}"'] if chosen.kind else []
    if (pattern := chosen.pattern) is None:
        return matchers
    if not pattern.strip("*"):  # `.*` would also match a failure that has no pool.
        return [*matchers, 'pool!=""']
    if "*" not in pattern:
        return [*matchers, f"pool={json.dumps(pattern, ensure_ascii=False)}"]
    parts = (re.sub(r"[\\.+?()|\[\]{}^$]", r"\\\g<0>", part) for part in pattern.split("*"))
    return [*matchers, f"pool=~{json.dumps('.*'.join(parts), ensure_ascii=False)}"]
