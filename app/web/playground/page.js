// Small helpers for building the page and writing figures. Text only ever enters the page as text.

export const find = (selector, within = document) => within.querySelector(selector);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const element = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function tinted(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}

export const copyOf = (template) => find(template).content.firstElementChild.cloneNode(true);

/** Setting the same text again would make a screen reader repeat it. */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** At most this many significant digits and four decimals, so that rounding error reads as 0. */
export function figure(value, digits = 6) {
  const rounded = Number(value.toPrecision(digits));
  return rounded.toLocaleString("en", { maximumFractionDigits: 4, signDisplay: "negative" });
}

export const duration = (seconds) => (seconds < 1 ? `${figure(1000 * seconds, 2)} ms` : `${figure(seconds, 3)} s`);

/** Standard normal numbers from a seed, so that the same settings always give the same picture. */
export function normals(seed) {
  let state = Math.imul(seed, 0x9e3779b1) || 1;
  const uniform = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  return () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
}
