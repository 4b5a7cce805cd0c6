// One card for each pool, in the daemon's order: tightest first.

import { poolAnchor } from "./anchors.js";
import { chart } from "./chart.js";
import { html } from "./dom.js";
import { amount, duration, isCounted, poolKey, poolName, range, size } from "./format.js";

const ROOMY_INODES_PERCENT = 50; // Up to this full, they are a line on their volume's card.
const SHORTEST_SPAN = 30;
const CALM_SPAN = 3600;
const SPAN_PER_FORECAST = 3;

const COUNTED = { descriptors: "File descriptors", tasks: "Threads and processes" };
const EASED = { room_is_back: "the room is back", stopped: "stopped filling", slowed: "no longer urgent" };

export function poolCards(status, history, span) {
  const severity = (pool) => status.alerts.find((alert) => poolKey(alert.labels) === poolKey(pool))?.severity;
  const isQuiet = (pool) =>
    pool.available !== null && pool.seconds_left === null && !severity(pool) && pool.full_percent <= ROOMY_INODES_PERCENT;
  const folded = new Map(status.pools.filter((p) => p.unit === "inodes" && isQuiet(p)).map((p) => [poolKey(p), p]));
  const demands = status.fit.loads.flatMap((load) => load.demands);
  demands.sort((a, b) => b.required_bytes - a.required_bytes);
  // Every worker has descriptors. While they are roomy, the tightest stands for the rest.
  const isOneOfMany = (pool) => isCounted(pool) && isQuiet(pool) && pool !== status.pools.find((p) => p.kind === pool.kind);
  return status.pools
    .filter((pool) => !folded.has(poolKey(pool)) && !isOneOfMany(pool))
    .map((pool) =>
      card(pool, {
        now: status.time,
        isWarmingUp: status.warming_up,
        span,
        points: history.get(poolKey(pool)) ?? [],
        severity: severity(pool),
        inodes: folded.get(poolKey({ ...pool, unit: "inodes" })),
        demand: demands.find((demand) => poolKey(demand) === poolKey(pool)),
      }),
    );
}

function card(pool, { now, isWarmingUp, span, points, severity, inodes, demand }) {
  const known = pool.available !== null;
  const { used, seconds_left: left, seconds_left_low: low, seconds_left_high: high } = pool;
  const namedByPath = pool.kind === "volume" || pool.kind === "cgroup" || isCounted(pool);
  const what = pool.kind === "volume" ? (pool.unit === "bytes" ? "Volume" : "Inodes") : (COUNTED[pool.kind] ?? "Memory");
  const about = [what, pool.kind === "cgroup" && "cgroup", pool.info.model, pool.info.fstype].filter(Boolean);
  const isShort = known && demand?.verdict === "does_not_fit";
  const needed = demand?.required_bytes;
  const quiet = isWarmingUp ? "too early to tell" : "not forecast to fill";
  const state = outlook(pool) ?? (isShort ? "model will not fit" : severity ? (EASED[pool.eased] ?? "alert firing") : quiet);
  const facts = known && [
    `${amount(used, pool.unit)} used`,
    pool.reserved > 0 && `${amount(pool.reserved, pool.unit)} reserved by the filesystem`,
    pool.peak_used !== null && `peak ${amount(pool.peak_used, pool.unit)}`,
    inodes && `inodes ${inodes.full_percent} %`,
    needed > 0 && `a model needs at least ${size(needed)} more`,
    left > 0 && duration(low) !== duration(high) && `${range(low, high, duration)} left`,
  ];
  return html(
    "article",
    { class: `card pool ${known ? (severity ?? "calm") : "unknown"}`, id: poolAnchor(pool), "data-key": poolKey(pool) },
    html(
      "header",
      {},
      html("span", { class: "kind" }, about.join(" · ")),
      html("span", { class: left === null ? "pill level" : "pill" }, state),
    ),
    html("h3", {}, html("bdi", {}, namedByPath ? pool.pool : poolName(pool))),
    known
      ? html(
          "p",
          { class: "figure" },
          html("strong", {}, amount(pool.available, pool.unit)),
          html("span", {}, `available of ${amount(pool.capacity - (pool.reserved ?? 0), pool.unit)}${pool.reserved ? " usable" : ""}`),
          html("span", { class: "share" }, `${pool.full_percent} % full`),
        )
      : html("p", { class: "figure" }, html("strong", {}, "No reading"), html("span", {}, "see Sources, below")),
    chart({
      points: known ? [...points.filter(([time]) => time < now), [now, used]] : points,
      now,
      span: span || suitableSpan(left, now - (points[0]?.[0] ?? now)),
      capacity: pool.capacity,
      limit: known ? used + pool.available : null,
      unit: pool.unit,
      forecast: { used, left, low, high },
      demand: known && needed > 0 && { from: used, to: used + needed },
    }),
    facts && html("ul", { class: "facts" }, facts.filter(Boolean).map((fact) => html("li", {}, fact))),
  );
}

// Enough of the past to show the trend behind a forecast, and room for the forecast itself.
function suitableSpan(left, recorded) {
  const wanted = left ? Math.max(left, Math.min(SPAN_PER_FORECAST * left, recorded)) : Math.min(CALM_SPAN, recorded);
  return Math.max(SHORTEST_SPAN, wanted);
}

// Null if there is nothing to say.
function outlook(pool) {
  if (pool.available === null) return "unknown";
  if (pool.read_only) return "read-only";
  if (pool.available === 0) return "has run out";
  if (pool.seconds_left === null) return pool.next_step === null ? null : "next step will not fit";
  return pool.seconds_left ? `runs out in ${duration(pool.seconds_left)}` : "running out now";
}
