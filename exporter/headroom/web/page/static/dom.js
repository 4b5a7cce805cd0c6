// Builds and updates the document. Strings only ever become text nodes or attribute values.

const builder = (namespace) => (tag, attributes, ...children) => {
  const node = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
};

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

// A sentence of the daemon's, with each `command` set as code. A backtick inside a word is part of a name.
export const prose = (text) =>
  text.split(/(?<=^|[\s(])`(.+?)`(?=$|[\s).,;:])/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

// Changes only what differs, so that a selection, the focus and an opened report outlive a refresh.
export function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  const keyed = new Map([...parent.children].map((old) => [keyOf(old), old]));
  let next = parent.firstChild;
  for (const fresh of wanted) {
    const key = keyOf(fresh);
    const old = key ? keyed.get(key) : next && !keyOf(next) && next.nodeName === fresh.nodeName && next;
    keyed.delete(key);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || fresh, next);
    if (old) copy(fresh, old);
  }
  while (next) {
    const spare = next;
    next = next.nextSibling;
    spare.remove();
  }
}

const keyOf = (node) => node.dataset?.key;

function copy(fresh, old) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  update(old, [...fresh.childNodes]);
}
