// Asks the daemon, draws the page, and asks again.

import { html, update } from "./dom.js";
import { moment, poolKey } from "./format.js";
import { poolCards } from "./pools.js";
import { alertCard, failureCard } from "./reports.js";
import { modelTable, requestTable, sourceTable, workerTable } from "./tables.js";
import { verdict } from "./verdict.js";

const REFRESH_MS = 1000;
const HISTORY_MS = 4000;
const TIMEOUT_MS = 5000;
const SPANS = { auto: 0, "5m": 300, "1h": 3600, "1d": 86400, "7d": 604800 };

let status = null;
let problem = null; // Why `status` cannot be trusted.
let history = new Map();
let historyDue = 0;
let refreshing = false;

// Relative, for proxies that add a prefix; without credentials, which fetch refuses in a URL.
const get = (path) =>
  fetch(new URL(path, location.origin + location.pathname), { signal: AbortSignal.timeout(TIMEOUT_MS) });

async function getJson(path) {
  const response = await get(path);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function refresh() {
  if (refreshing || document.hidden) return;
  refreshing = true;
  try {
    // The daemon judges the age of its own sample, since this browser's clock may be wrong.
    const [latest, health] = await Promise.all([getJson("api/v1/status"), get("healthz")]);
    const reason = (await health.text()).trim().slice(0, 200);
    [status, problem] = [latest, health.ok ? null : `headroom is not sampling: ${reason}.`];
    refreshHistory();
  } catch (error) {
    problem = `headroom does not answer (${error.message}).`;
  }
  refreshing = false;
  draw();
}

// Apart from the status, which a large or failing history must not hold up.
async function refreshHistory() {
  if (performance.now() < historyDue) return;
  historyDue = performance.now() + HISTORY_MS;
  const { pools } = await getJson("api/v1/history").catch(() => ({ pools: [] }));
  if (pools.length) history = new Map(pools.map((pool) => [poolKey(pool), pool.used]));
  else historyDue = 0;
}

const section = (title, content, aside) =>
  [content].flat().some(Boolean) &&
  html("section", { "data-key": title, "aria-label": title }, html("header", {}, html("h2", {}, title), aside), content);

function sections() {
  const asked = location.hash.slice(1);
  const chosen = Object.hasOwn(SPANS, asked) ? asked : "auto";
  const spans = Object.keys(SPANS).map((name) => html("a", { href: `#${name}`, "aria-current": name === chosen }, name));
  return [
    section("Alerts", status.alerts.map((alert) => alertCard(alert, status.time))),
    section(
      "Pools, tightest first",
      status.pools.length > 0 && html("div", { class: "pools" }, poolCards(status, history, SPANS[chosen])),
      html("nav", { "aria-label": "History shown" }, spans),
    ),
    section("Failures", status.failures.map((failure, index) => failureCard(failure, status.time, index === 0))),
    section("Models", modelTable(status.fit)),
    section("Workers", workerTable(status.workers)),
    section("Request sizes", requestTable(status.requests, status.alerts)),
    section("Sources", sourceTable(status.sources)),
  ];
}

// After an upgrade the status may be one that this script cannot draw. The last picture must not stay.
function draw() {
  try {
    drawPage();
  } catch (error) {
    [status, problem] = [null, `The status cannot be shown (${error.message}). Reload the page.`];
    drawPage();
  }
}

function drawPage() {
  const { style, title, detail } = verdict(status, problem);
  document.title = [title, status?.host, "headroom"].filter(Boolean).join(" · ");
  const link = (path, text) => html("a", { href: path }, text);
  update(document.getElementById("page"), [
    html(
      "header",
      { class: "top" },
      html("img", { src: "static/icon.svg", alt: "" }),
      html("strong", {}, "headroom"),
      html("bdi", {}, status?.host),
      html("time", {}, status && `sampled ${moment(status.time)}`),
    ),
    html("div", { class: `verdict ${style}` }, html("h1", { "aria-live": "polite" }, title), html("p", {}, detail)),
    html("main", { class: problem ? "stale" : "" }, status && sections()),
    html(
      "footer",
      {},
      status && html("span", {}, `version ${status.version}`),
      link("metrics", "metrics"),
      link("api/v1/status", "JSON"),
    ),
  ]);
}

// A hidden tab asks nothing, so what it shows, and its title, stop being true.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) {
    problem = "It paused while its tab was hidden.";
    draw();
  } else refresh();
});
addEventListener("hashchange", () => status && draw());
setInterval(refresh, REFRESH_MS);
refresh();
