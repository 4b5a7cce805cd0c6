// Asks the daemon, draws the page, and asks again.

import { linkedCard } from "./anchors.js";
import { html, update } from "./dom.js";
import { moment, poolKey } from "./format.js";
import { poolCards } from "./pools.js";
import { alertCards, failureCard, isRecent, mutedList } from "./reports.js";
import { modelTable, requestTable, sizeTable, sourceTable, workerTable } from "./tables.js";
import { verdict } from "./verdict.js";

const REFRESH_MS = 1000;
const HISTORY_MS = 4000;
const TIMEOUT_MS = 5000;
const SPANS = { auto: 0, "5m": 300, "1h": 3600, "1d": 86400, "7d": 604800 };

let status = null;
let problem = null; // Why `status` cannot be trusted.
let history = new Map();
let historyDue = 0;
let request = null; // Aborts the one in flight.
let answeredAt = 0;
let span = "auto";
let isLinkPending = true; // The card that the address names has not been shown yet.

// Relative, for proxies that add a prefix; without credentials, which fetch refuses in a URL.
const get = (path, signal) => fetch(new URL(path, location.origin + location.pathname), { signal });

async function getJson(path, signal) {
  const response = await get(path, signal);
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function refresh() {
  // Timers stop while a laptop sleeps, and no event says that it has woken.
  if (status && !problem && Date.now() - answeredAt > TIMEOUT_MS + 2 * REFRESH_MS) distrust("It was suspended.");
  if (request || document.hidden) return;
  const own = (request = new AbortController());
  const timer = setTimeout(() => own.abort(new Error("timed out")), TIMEOUT_MS);
  try {
    // The daemon judges the age of its own sample, since this browser's clock may be wrong.
    const [latest, health] = await Promise.all([getJson("api/v1/status", own.signal), get("healthz", own.signal)]);
    const reason = (await health.text()).trim().slice(0, 200);
    if (request !== own) return;
    answeredAt = Date.now();
    [status, problem] = [latest, health.ok ? null : `headroom is not sampling: ${reason}.`];
    refreshHistory();
  } catch (error) {
    if (request !== own) return;
    problem = `headroom does not answer (${error.message}).`;
  } finally {
    clearTimeout(timer);
  }
  request = null;
  draw();
}

// An answer to a request from before now must not clear the doubt.
function distrust(reason) {
  request?.abort();
  [request, problem] = [null, reason];
  draw();
}

// Apart from the status, which a large or failing history must not hold up.
async function refreshHistory() {
  if (performance.now() < historyDue) return;
  historyDue = performance.now() + HISTORY_MS;
  const { pools } = await getJson("api/v1/history", AbortSignal.timeout(TIMEOUT_MS)).catch(() => ({ pools: [] }));
  if (pools.length) history = new Map(pools.map((pool) => [poolKey(pool), pool.used]));
  else historyDue = 0;
}

const section = (id, title, content, aside) =>
  [content].flat().some(Boolean) &&
  html("section", { id, "data-key": id, "aria-label": title }, html("header", {}, html("h2", {}, title), aside), content);

function sections() {
  const asked = location.hash.slice(1);
  if (Object.hasOwn(SPANS, asked)) span = asked;
  const spans = Object.keys(SPANS).map((name) => html("a", { href: `#${name}`, "aria-current": name === span }, name));
  const cards = status.failures.map((failure, index) => failureCard(failure, status.time, index === 0));
  const failures = section("failures", "Failures", cards);
  const hasJustFailed = status.failures.some((failure) => isRecent(failure, status.time));
  return [
    section("alerts", "Alerts", alertCards(status)),
    hasJustFailed && failures,
    section(
      "pools",
      "Pools, tightest first",
      status.pools.length > 0 && html("div", { class: "pools" }, poolCards(status, history, SPANS[span])),
      html("nav", { "aria-label": "History shown" }, spans),
    ),
    !hasJustFailed && failures,
    section("muted", "Muted alerts", mutedList(status)),
    section("models", "Models", modelTable(status.fit)),
    section("workers", "Workers", workerTable(status.workers)),
    section("requests", "Request sizes", requestTable(status.requests, status.alerts)),
    section("sizes", "What to set", sizeTable(status.sizes)),
    section("sources", "Sources", sourceTable(status.sources)),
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
  const { style, lead, others, detail } = verdict(status, problem);
  document.title = [lead.title, status?.host, "headroom"].filter(Boolean).join(" · ");
  const link = (path, text) => html("a", { href: path }, text);
  const concern = ({ title, anchor }) => (anchor ? link(`#${anchor}`, title) : title);
  update(document.getElementById("page"), [
    html(
      "header",
      { class: "top" },
      html("img", { src: "static/icon.svg", alt: "" }),
      html("strong", {}, "headroom"),
      html("bdi", {}, status?.host),
      html("time", {}, status && `sampled ${moment(status.time)}`),
    ),
    html(
      "div",
      { class: `verdict ${style}` },
      html("h1", { "aria-live": "polite" }, concern(lead)),
      others.length > 0 && html("ul", {}, others.map((other) => html("li", { class: other.style }, concern(other)))),
      html("p", {}, detail),
    ),
    html("main", { class: problem ? "stale" : "" }, status && sections()),
    html(
      "footer",
      {},
      status && html("span", {}, `version ${status.version}`),
      link("metrics", "metrics"),
      link("api/v1/status", "JSON"),
    ),
  ]);
  showLinkedCard();
}

// The browser looks for a fragment's target as it loads, which is before there are any cards.
function showLinkedCard() {
  const card = linkedCard(location.hash.slice(1));
  card?.setAttribute("aria-current", "location");
  if (!card || !isLinkPending) return;
  isLinkPending = false;
  if (card instanceof HTMLDetailsElement) card.open = true;
  card.scrollIntoView({ block: "nearest" });
}

// A hidden tab asks nothing, so what it shows, and its title, stop being true.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) distrust("It paused while its tab was hidden.");
  else refresh();
});
addEventListener("hashchange", () => {
  isLinkPending = true;
  if (status) draw();
});
setInterval(refresh, REFRESH_MS);
refresh();
