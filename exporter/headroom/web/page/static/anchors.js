// The ids of cards. A pool's is made of an alert's own labels, so that a rule's template can link to it.

const anchor = (fields) => new URLSearchParams(fields).toString();

export const poolAnchor = ({ kind, pool, unit }) => anchor({ kind, pool, ...(unit === "inodes" && { unit }) });
export const alertAnchor = ({ alert, labels }) => anchor({ alert, ...labels });
export const failureAnchor = ({ cause, time, worker, usage }) =>
  anchor({ failure: cause, at: Math.round(time), of: [usage?.pool, usage?.unit, worker].filter(Boolean) });

// The card that a URL's fragment names, however it is escaped. Roomy inodes are on their volume's card.
export function linkedCard(fragment) {
  const fields = Object.fromEntries(new URLSearchParams(fragment));
  const isPool = "pool" in fields && !("alert" in fields);
  const ids = isPool ? [poolAnchor(fields), poolAnchor({ ...fields, unit: "bytes" })] : [fragment];
  return ids.map((id) => document.getElementById(id)).find(Boolean);
}
