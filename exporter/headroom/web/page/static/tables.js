// Workers, model demand, request limits, sizes and sources.

import { meter } from "./chart.js";
import { html, prose } from "./dom.js";
import { count, percent, plural, poolName, range, size } from "./format.js";

const UNKNOWN = "unknown";
const VERDICTS = { fits: "good", tight: "warning", does_not_fit: "critical", unknown: "unknown" };

const pill = (style, text) => html("span", { class: `pill ${style}` }, text);
const note = (text) => text && html("small", {}, prose(text));
const sizeIfKnown = (bytes) => (bytes === null || bytes === undefined ? UNKNOWN : size(bytes));

// On a phone each row becomes a block, and each cell shows its column's title.
function table(titles, rows) {
  const row = (cells) =>
    html("tr", {}, cells.map((cell, index) => html("td", { "data-title": titles[index] }, html("div", {}, cell))));
  return (
    rows.length > 0 &&
    html(
      "div",
      { class: "card table" },
      html(
        "table",
        {},
        html("thead", {}, html("tr", {}, titles.map((title) => html("th", { scope: "col" }, title)))),
        html("tbody", {}, rows.map(row)),
      ),
    )
  );
}

export function workerTable(workers) {
  const sorted = [...workers].sort((a, b) => b.rss_bytes - a.rss_bytes);
  const anyDevice = workers.some((worker) => Object.keys(worker.devices).length);
  return table(
    ["Worker", "PID", "Resident (RSS)", "Proportional (PSS)", ...(anyDevice ? ["Devices"] : [])],
    sorted.map((worker) => [
      [html("bdi", {}, worker.name), note(worker.cgroup && `cgroup ${worker.cgroup}`)],
      String(worker.pid),
      [size(worker.rss_bytes), meter(worker.rss_bytes / (sorted[0].rss_bytes || 1))],
      sizeIfKnown(worker.pss_bytes),
      ...(anyDevice ? [Object.entries(worker.devices).map(([pool, held]) => html("p", {}, `${pool}: ${size(held)}`))] : []),
    ]),
  );
}

export function modelTable({ loads, kv_cache: cache }) {
  const rows = loads.flatMap((load) => {
    const about = [load.server, load.state, load.weights_bytes !== null && `${size(load.weights_bytes)} of weights`];
    const model = () => [html("bdi", {}, load.model ?? load.name), note(about.filter(Boolean).join(" · "))];
    const pending = load.demands.filter((demand) => demand.high_bytes !== 0);
    const rows = pending.map((demand) => [
      model(),
      [html("p", { class: "prose" }, poolName(demand)), note(demand.basis)],
      demand.high_bytes === null ? `${size(demand.low_bytes)} or more` : range(demand.low_bytes, demand.high_bytes, size),
      sizeIfKnown(demand.available_bytes),
      pill(VERDICTS[demand.verdict], demand.verdict.replaceAll("_", " ")),
    ]);
    if (load.problem) rows.push([model(), html("p", { class: "prose" }, prose(load.problem)), UNKNOWN, "–", pill(UNKNOWN, UNKNOWN)]);
    return rows.length ? rows : [[model(), "–", "–", "–", "–"]];
  });
  return [
    table(["Model", "Pool", "Still needs", "Available", "Verdict"], rows),
    cache && html("p", { class: "card" }, `KV cache ${percent(cache.used_ratio)} used`, meter(cache.used_ratio)),
  ];
}

export function requestTable({ endpoints, configured_by: origin }, alerts) {
  const severity = (name) => alerts.find((alert) => alert.labels.endpoint === name)?.severity ?? "";
  const hasSafeSizes = endpoints.some((each) => each.safe_size);
  return table(
    ["Endpoint", ...(hasSafeSizes ? ["Safe size"] : []), "Enforced limit", "Configured limit", "Largest recently", "Recent requests"],
    endpoints.map(({ endpoint, traffic, enforced_bytes: limit, safe_size: safe, ...known }) => [
      html("bdi", {}, endpoint === "*" ? "any" : endpoint),
      ...(hasSafeSizes ? [[sizeIfKnown(safe?.bytes ?? null), note(safe && `bound by ${safe.bound}`)]] : []),
      [sizeIfKnown(limit), note(known.enforced_basis)],
      [sizeIfKnown(known.configured_bytes), note(known.configured_bytes !== null && origin)],
      traffic?.recent_largest > 0
        ? html("div", { class: severity(endpoint) }, size(traffic.recent_largest), limit > 0 && meter(traffic.recent_largest / limit))
        : "–",
      traffic
        ? [count(traffic.recent_requests), " ", traffic.recent_rejections > 0 && pill("critical", `${count(traffic.recent_rejections)} got 413`)]
        : "–",
    ]),
  );
}

export const sizeTable = (sizes) =>
  table(
    ["Pool", "Size now", "Request", "Needs", "Confidence"],
    sizes.map((pool) => [
      [html("p", { class: "prose" }, html("bdi", {}, poolName(pool))), note(pool.basis)],
      [pool.capacity_bytes === null ? "no limit" : size(pool.capacity_bytes), note(pool.max_workers !== null && `room for ${plural(pool.max_workers, "worker")}`)],
      pool.request_bytes === null ? "–" : size(pool.request_bytes),
      sizeIfKnown(pool.limit_bytes),
      pool.confidence,
    ]),
  );

// Only those with something to say: the rest would bury them.
export const sourceTable = (sources) =>
  table(
    ["Source", "State", "Details"],
    sources
      .filter((source) => !source.up || source.notes.length)
      .sort((a, b) => a.up - b.up)
      .map((source) => [
        html("bdi", {}, source.source),
        source.up ? pill("calm", "up") : pill("unknown", "down"),
        [source.error, ...source.notes].filter(Boolean).map((line) => html("p", { class: "prose" }, prose(line))),
      ]),
  );
