// Alerts and failure reports, each with what to do.

import { chart } from "./chart.js";
import { html } from "./dom.js";
import { amount, duration, moment, poolName } from "./format.js";

const list = (title, lines, style = "") =>
  lines.length > 0 &&
  html("div", { class: `list ${style}` }, html("h4", {}, title), html("ul", {}, lines.map((line) => html("li", {}, line))));

export const alertCard = (alert, now) =>
  html(
    "article",
    { class: `card alert ${alert.severity}`, "data-key": JSON.stringify([alert.alert, alert.labels]) },
    html(
      "div",
      {},
      html(
        "header",
        {},
        html("span", { class: "pill" }, alert.severity),
        html("h3", {}, alert.alert),
        html("time", { title: moment(alert.start) }, `for ${duration(now - alert.start)}`),
      ),
      html("p", {}, alert.description),
    ),
    list("What to change", alert.remedies, "remedies"),
  );

export function failureCard(failure, now, isNewest) {
  const { usage } = failure;
  const notes = [
    moment(failure.time),
    `${failure.cause}, ${failure.certainty}`,
    failure.worker && `worker ${failure.worker}`,
    failure.count > 1 && `${failure.count} times`,
    failure.previous_run && "before headroom last started",
  ];
  const holders = Object.entries(usage?.workers ?? {}).map(([name, held]) => `${name}: ${amount(held, usage.unit)}`);
  const key = JSON.stringify([failure.cause, Math.round(failure.time), failure.worker, usage?.pool]);
  return html(
    "details",
    { class: "card failure critical", "data-key": key, ...(isNewest && { open: "" }) },
    html("summary", {}, html("strong", {}, failure.summary), html("time", {}, `${duration(now - failure.last_time)} ago`)),
    html("ul", { class: "facts" }, notes.filter(Boolean).map((note) => html("li", {}, note))),
    html(
      "div",
      { class: "report" },
      html(
        "div",
        {},
        list("Evidence", failure.evidence),
        list("Held by", holders),
        list("What to change", failure.remedies, "remedies"),
      ),
      usage && lastMinute(usage),
    ),
  );
}

function lastMinute(usage) {
  const points = usage.samples.map((sample) => [sample.time, sample.used]);
  const end = points.at(-1)[0];
  return html(
    "div",
    { class: "list" },
    html("h4", {}, "Usage of ", html("bdi", {}, poolName(usage))),
    chart({
      points,
      now: end,
      span: Math.max(1, end - points[0][0]),
      capacity: usage.limit,
      limit: usage.limit,
      unit: usage.unit,
      nowLabel: "failure",
    }),
  );
}
