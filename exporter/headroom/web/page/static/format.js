// Figures, spelled as units.py spells them.

export function size(bytes) {
  let unit = "B";
  for (const larger of ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]) {
    if (Math.abs(bytes) < 1023.5) break;
    [bytes, unit] = [bytes / 1024, larger];
  }
  const decimals = unit === "B" || bytes >= 99.95 ? 0 : bytes >= 9.995 ? 1 : 2;
  return `${bytes.toFixed(decimals)} ${unit}`;
}

export const count = (number) => number.toLocaleString("en");
export const amount = (number, unit) => (unit === "bytes" ? size(number) : `${count(number)} ${unit}`);
export const plural = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.floor(100 * share)} %`;
export const moment = (time) => new Date(1000 * time).toLocaleString([], { timeZoneName: "short" });

export function duration(seconds) {
  for (const [name, length] of [["days", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.round(seconds / length)} ${name}`;
  }
  return `${Math.max(1, Math.round(seconds))} s`;
}

export const range = (low, high, spell) => [...new Set([spell(low), spell(high)])].join(" to ");

const KINDS = { gpu: "GPU", neuron: "Neuron", host: "Host", cgroup: "cgroup", volume: "Volume", descriptors: "Descriptor limit of", tasks: "Task limit of", server: "Server" };

export const isCounted = ({ kind }) => kind === "descriptors" || kind === "tasks";
// An alert's labels give a unit only for inodes.
export const poolKey = ({ kind, pool, unit }) => JSON.stringify([kind, pool, unit === "inodes"]);
export const poolName = ({ kind, pool, unit }) =>
  `${KINDS[kind] ?? kind} ${pool}${unit === "inodes" ? " (inodes)" : ""}`;
