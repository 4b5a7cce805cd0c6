// Alerts and failure reports, each with what to do.

import { alertAnchor, failureAnchor } from "./anchors.js";
import { chart } from "./chart.js";
import { html, prose } from "./dom.js";
import { amount, duration, moment, poolKey, poolName } from "./format.js";

const RECENT_SECONDS = 3600;

export const isRecent = (failure, now) => now - failure.last_time < RECENT_SECONDS;

// The report behind an alert, if it is of a failure.
export const failureOf = ({ labels }, { failures }) =>
  failures.find(
    ({ cause, certainty, usage }) =>
      cause === labels.cause && certainty !== "possible" && poolKey(usage ?? {}) === poolKey(labels),
  );

const list = (title, lines, style = "") =>
  lines.length > 0 &&
  html("div", { class: `list ${style}` }, html("h4", {}, title), html("ul", {}, lines.map((line) => html("li", {}, line))));

// A warning that has become a page says the same in the same words, so the two share the page's card.
export function alertCards(status) {
  const alike = new Map();
  for (const alert of status.alerts) {
    const key = JSON.stringify([alert.labels, alert.description]);
    alike.set(key, [...(alike.get(key) ?? []), alert]);
  }
  return [...alike.values()].map(([alert, ...others]) => alertCard(alert, others, failureOf(alert, status), status.time));
}

const alertCard = (alert, others, failure, now) =>
  html(
    "article",
    { class: `card alert ${alert.severity}`, id: alertAnchor(alert), "data-key": alertAnchor(alert) },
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
      html("p", {}, prose(alert.description), failure && [" ", html("a", { href: `#${failureAnchor(failure)}` }, "See the report")]),
      others.length > 0 && html("small", {}, `Also firing for this: ${others.map((other) => other.alert).join(", ")}`),
    ),
    !failure && list("What to change", alert.remedies.map(prose), "remedies"),
  );

export const mutedList = ({ muted_alerts: alerts }) =>
  list("Not sent, because of the mute setting", alerts.map((alert) => [`${alert.alert}: `, prose(alert.description)]));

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
  const id = failureAnchor(failure);
  return html(
    "details",
    { class: "card failure critical", id, "data-key": id, ...(isNewest && { open: "" }) },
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
        list("What to change", failure.remedies.map(prose), "remedies"),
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
