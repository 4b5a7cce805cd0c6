// What the top of the page says: every concern, the most urgent first. It is green only if there is none.

import { alertAnchor, failureAnchor, poolAnchor } from "./anchors.js";
import { amount, duration, moment, plural, poolKey, poolName, size } from "./format.js";
import { failureOf, isRecent } from "./reports.js";

const IMMINENT_SECONDS = 300;
const SOON_SECONDS = 3600;
const YOUNG_SECONDS = 3600; // Until then, an all-clear says how little it rests on.
const CONCERNS_SHOWN = 4;
const STYLES = ["critical", "warning", "unknown", "calm"];

// What can still be prevented comes before what is over.
const URGENCY = [
  "exhausted",
  "paging countdown",
  "paging",
  "imminent",
  "just failed",
  "warned countdown",
  "soon",
  "warned",
  "blind",
  "failed",
  "eased",
  "undecided",
  "distant",
];

export function verdict(status, problem) {
  if (problem) {
    const shown = status ? ` What follows is from ${moment(status.time)}, and may no longer be true.` : "";
    const title = status ? "This page is out of date" : "No data";
    return { style: "unknown", lead: { title }, others: [], detail: problem + shown };
  }
  const found = [ofPools, ofAlerts, ofFailures, ofBlindness].flatMap((find) => [...find(status)]);
  found.sort((a, b) => URGENCY.indexOf(a.urgency) - URGENCY.indexOf(b.urgency) || (a.left ?? 0) - (b.left ?? 0));
  const concerns = found.filter((concern) => found.find(({ title }) => title === concern.title) === concern);
  const [lead = { title: "Nothing is forecast to run out" }, ...others] = concerns.slice(0, CONCERNS_SHOWN);
  const styles = [...found.map((concern) => concern.style), ...status.alerts.map((alert) => alert.severity)];
  const style = STYLES.find((each) => styles.includes(each)) ?? "good";
  return { style, lead, others, detail: tally(status, style) };
}

function tally({ alerts, muted_alerts: muted, sources, ready, watched_seconds: watched }, style) {
  const down = sources.filter((source) => !source.up).length;
  return [
    alerts.length ? `${plural(alerts.length, "alert")} firing.` : "No alert is firing.",
    muted.length > 0 && `${plural(muted.length, "alert")} muted.`,
    down > 0 && `${plural(down, "source")} down.`,
    style === "good" && "Every source is up.",
    !ready && "/readyz is failing.",
    watched !== null && watched < YOUNG_SECONDS && `headroom started ${duration(watched)} ago.`,
  ].filter(Boolean).join(" ");
}

// An alert on a pool's level or trend, as against one on a failure or on a model.
const isOfUsage = (alert) => alert.labels.pool !== undefined && !alert.labels.cause && !isOfFit(alert);
const isOfFit = (alert) => alert.alert === "HeadroomModelWillNotFit";

function* ofPools(status) {
  for (const pool of status.pools) {
    const alert = status.alerts.find((each) => isOfUsage(each) && poolKey(each.labels) === poolKey(pool));
    if (pool.available === null || (pool.read_only && !alert)) continue;
    const isPaging = alert?.severity === "critical";
    const [room, left] = [amount(pool.available, pool.unit), pool.seconds_left];
    const concern = (urgency, words) => ({
      urgency,
      left,
      style: alert?.severity ?? (pool.available ? "calm" : "warning"),
      title: `${poolName(pool)} ${words}`,
      anchor: poolAnchor(pool),
    });
    if (pool.available === 0 && pool.capacity > 0) {
      yield concern(isPaging ? "exhausted" : "warned", `${pool.info?.eviction ? "has reached eviction" : "has run out"}: ${amount(pool.used, pool.unit)} used, none left`);
    } else if (left !== null && (alert || !pool.loading_what_fits)) {
      const words = left ? `${pool.info?.eviction ? "reaches eviction" : "runs out"} in ${duration(left)}` : "is running out now";
      const unalerted = left < IMMINENT_SECONDS ? "imminent" : left < SOON_SECONDS ? "soon" : "distant";
      const warned = left < IMMINENT_SECONDS ? "imminent" : "warned countdown";
      const urgency = isPaging && !pool.eased ? "paging countdown" : alert ? warned : unalerted;
      yield concern(urgency, `${words}${alert ? "" : " at this pace"}: ${room} left`);
    } else if (alert && pool.next_step !== null) {
      yield concern(isPaging ? "paging" : "warned", `has ${room} left, and its next step may take ${amount(pool.next_step, pool.unit)}`);
    } else if (alert && pool.eased) {
      yield concern("eased", `${EASED[pool.eased]}: ${room} available`);
    } else if (alert) {
      const peak = pool.peak_used > pool.used ? `, and lately peaked at ${amount(pool.peak_used, pool.unit)}` : "";
      yield concern(isPaging ? "paging" : "warned", `has ${room} of ${amount(pool.capacity, pool.unit)} left${peak}`);
    }
  }
}

const EASED = { room_is_back: "has room again", stopped: "has stopped filling", slowed: "is no longer about to run out" };

// Those that no pool, failure or source speaks for.
function* ofAlerts(status) {
  const demands = status.fit.loads.flatMap((load) => load.demands).filter((demand) => demand.verdict === "does_not_fit");
  const isRead = (labels) => status.pools.some((pool) => poolKey(pool) === poolKey(labels) && pool.available !== null);
  const isDown = (name) => status.sources.some((source) => source.source === name && !source.up);
  for (const alert of status.alerts) {
    if ((isOfUsage(alert) && isRead(alert.labels)) || failureOf(alert, status) || isDown(alert.labels.source)) continue;
    const demand = isOfFit(alert) && demands.find((each) => poolKey(each) === poolKey(alert.labels));
    let title = firstClause(alert.description);
    if (demand) {
      title = `${poolName(demand)} cannot fit the model: ${size(demand.required_bytes)} needed, ${size(demand.available_bytes)} available`;
    } else if (isOfUsage(alert)) {
      title = `${poolName(alert.labels)} was running short, and has no reading now`;
    }
    const urgency = alert.labels.source ? "eased" : alert.severity === "critical" ? "paging" : "warned";
    yield { urgency, style: alert.severity, title, anchor: demand ? poolAnchor(demand) : alertAnchor(alert) };
  }
}

const firstClause = (text) => text.split(/; |\. (?=[A-Z])| \(largest |\.$/)[0].replaceAll("`", "");

function* ofFailures(status) {
  for (const failure of status.failures) {
    const alert = status.alerts.find((each) => failureOf(each, status) === failure);
    if (!alert && !isRecent(failure, status.time)) continue;
    const { usage, worker, basis, certainty } = failure;
    const ago = `${duration(status.time - failure.last_time)} ago`;
    let title = `${firstClause(failure.summary)} (${ago})`;
    if (usage && basis !== "log" && failure.cause !== "evicted") {
      const verb = certainty === "possible" ? "may have run" : "ran";
      const victim = basis === "kernel" && worker ? `: ${worker} was killed` : "";
      title = `${poolName(usage)} ${verb} out ${ago}, at its limit of ${amount(usage.limit, usage.unit)}${victim}`;
    }
    const urgency = alert?.severity === "critical" ? "just failed" : "failed";
    yield { urgency, style: alert?.severity ?? "warning", title, anchor: failureAnchor(failure) };
  }
  if (!status.ready) yield { urgency: "failed", style: "warning", title: "Failures keep coming, so /readyz is failing" };
}

function* ofBlindness({ pools, sources, fit, warming_up: isWarmingUp }) {
  const unknown = (urgency, title, anchor) => ({ urgency, style: "unknown", title, anchor });
  for (const pool of pools) {
    if (pool.available === null && pool.unit !== "inodes") yield unknown("blind", `${poolName(pool)} has no reading`, poolAnchor(pool));
  }
  for (const { source, up } of sources) if (!up) yield unknown("blind", `Source ${source} is down`, "sources");
  if (isWarmingUp) yield unknown("undecided", "Too early to tell: headroom has just started");
  else if (!pools.length) yield unknown("blind", "No pool is being watched");
  for (const load of fit.loads) {
    if (load.problem || (load.state !== "settled" && load.demands.some((demand) => demand.verdict === "unknown"))) {
      yield unknown("undecided", `Whether ${load.model ?? load.name} fits is unknown`, "models");
    }
  }
}
