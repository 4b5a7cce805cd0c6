// The one line at the top. Only fresh data, with every source up, may call the machine healthy.

import { duration, moment, poolKey, poolName } from "./format.js";
import { outlook } from "./pools.js";

const RECENT_FAILURE_SECONDS = 3600;
const NAMES_SHOWN = 3;

const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function verdict(status, problem) {
  if (problem) {
    const shown = status ? ` What follows is from ${moment(status.time)}, and may no longer be true.` : "";
    return { style: "unknown", title: status ? "This page is out of date" : "No data", detail: problem + shown };
  }
  const down = status.sources.filter((source) => !source.up).map((source) => source.source);
  const failure = status.failures.find((f) => status.time - f.last_time < RECENT_FAILURE_SECONDS);
  const soonest = status.pools.filter((p) => p.seconds_left !== null).sort((a, b) => a.seconds_left - b.seconds_left)[0];
  const undecided = status.fit.loads.some(
    (load) => load.state !== "settled" && (load.problem || load.demands.some((demand) => demand.verdict === "unknown")),
  );
  const names = down.slice(0, NAMES_SHOWN).join(", ") + (down.length > NAMES_SHOWN ? " and more" : "");
  const detail = [
    status.alerts.length > 0 && `${plural(status.alerts.length, "alert")} firing.`,
    down.length > 0 && `${plural(down.length, "source")} down: ${names}.`,
    !status.ready && "/readyz is failing.",
    failure && `Last failure ${duration(status.time - failure.last_time)} ago.`,
  ].filter(Boolean).join(" ");

  const alert = status.alerts.find((each) => each.severity === "critical" || !down.length);
  if (alert) {
    const alike = status.alerts.filter((each) => each.severity === alert.severity).map((each) => poolKey(each.labels));
    const pool = status.pools.find((p) => alike.includes(poolKey(p)) && (p.seconds_left !== null || p.available === 0));
    return { style: alert.severity, title: pool ? `${poolName(pool)} ${outlook(pool)}` : alert.summary, detail };
  }
  if (down.length) return { style: "unknown", title: "Part of this machine cannot be seen", detail };
  if (!status.pools.length) return { style: "unknown", title: "No pool is being watched", detail };
  if (failure || !status.ready) {
    const verb = failure?.certainty === "possible" ? "may have run" : "ran";
    return { style: "warning", title: `Something ${verb} out recently`, detail };
  }
  if (undecided) return { style: "unknown", title: "Whether the model fits is unknown", detail: "No alert is firing." };
  if (soonest) {
    const title = `${poolName(soonest)} ${outlook(soonest)} at this pace`;
    return { style: "calm", title, detail: "No alert is firing: the trend is still short, or the end far off." };
  }
  return { style: "good", title: "Nothing is forecast to run out", detail: "No alert is firing, and every source is up." };
}
