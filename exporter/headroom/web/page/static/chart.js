// Usage over time under its limit, and a meter. Both stretch to any width without being measured.

import { svg } from "./dom.js";
import { amount, duration } from "./format.js";

const TOP = 14; // The plot's edges, in percent of the height. Labels go above and below.
const BOTTOM = 86;
const MOST_AHEAD = 1; // The projection takes up to this many times the width of the past.
const GAP_SECONDS = 10;
const GAP_RATIO = 8; // Older points lie further apart; only a step this much longer than its neighbours is a gap.

const label = (x, y, anchor, text) => svg("text", { x: `${x}%`, y: `${y}%`, "text-anchor": anchor }, text);

// `points` are [time, used]; `forecast` is {used, left, low, high}; `demand` is {from, to}.
export function chart({ points, now, span, capacity, limit, unit, forecast, demand, nowLabel = "now" }) {
  const ahead = forecast?.left ? Math.min(Math.max(1.15 * forecast.high, span / 4), MOST_AHEAD * span) : 0;
  const future = demand ? Math.max(ahead, span / 8) : ahead;
  const peak = Math.max(1, ...points.map(([, used]) => used));
  const most = capacity === null ? 2 * peak : Math.max(capacity, peak); // With no limit, do not look full.
  const x = (time) => (100 * (time - now + span)) / (span + future);
  const y = (used) => BOTTOM - ((BOTTOM - TOP) * Math.min(used, most)) / most;
  const at = (time, used) => `${x(time).toFixed(2)} ${y(used).toFixed(2)}`;
  const path = (style, d) => svg("path", { class: style, d });
  const band = (style, from, low, high) => path(style, `M${from} ${y(low)}H100V${y(high)}H${from}Z`);
  const reach = (seconds) => at(now + seconds, limit);

  const shapes = [path("grid", `M0 ${BOTTOM}H100M0 ${(TOP + BOTTOM) / 2}H100`)];
  if (limit < capacity) shapes.push(band("reserved", 0, limit, capacity));
  if (demand) shapes.push(band("demand", x(now), demand.from, demand.to));
  for (const run of unbroken(points, now - span)) {
    const line = `M${run.map((point) => at(...point)).join("L")}h0`;
    shapes.push(path("area", `${line}V${BOTTOM}H${x(run[0][0])}Z`), path("line", line));
  }
  if (ahead) {
    const start = at(now, forecast.used);
    shapes.push(
      path("spread", `M${start}L${reach(forecast.low)}L${reach(forecast.high)}Z`),
      path("projection", `M${start}L${reach(forecast.left)}`),
    );
  }
  if (future) shapes.push(path("grid", `M${x(now)} ${TOP}V${BOTTOM}`));
  if (limit !== null) shapes.push(path("limit", `M0 ${y(limit)}H100`));

  const limitText = limit === null ? "limit unknown" : `limit ${amount(limit, unit)}`;
  return svg(
    "svg",
    { class: "chart", role: "img", "aria-label": `Usage over ${duration(span)}; ${limitText}` },
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, shapes),
    label(0, y(limit ?? most) - 4, "start", limitText),
    label(0, 98, "start", `−${duration(span)}`),
    label(x(now), 98, future ? "middle" : "end", nowLabel),
    ahead > 0 && label(100, 98, "end", `+${duration(future)}`),
    demand && label(100, y(demand.to) - 4, "end", "needed"),
  );
}

// The runs of points with no gap, from the last one before `since`.
function unbroken(points, since) {
  const step = (index) => (points[index] && points[index - 1] ? points[index][0] - points[index - 1][0] : 0);
  const runs = [];
  points.forEach((point, index) => {
    if (points[index + 1]?.[0] <= since) return;
    const usual = Math.max(step(index - 1), step(index + 1));
    if (!runs.length || (usual && step(index) > Math.max(GAP_SECONDS, GAP_RATIO * usual))) runs.push([]);
    runs.at(-1).push(point);
  });
  return runs;
}

export const meter = (share) =>
  svg(
    "svg",
    { class: "meter", "aria-hidden": "true" },
    svg("rect", { width: `${(100 * Math.min(1, share)).toFixed(1)}%`, height: "100%" }),
  );
