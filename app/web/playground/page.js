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

export const figure = (value, digits = 6) => value.toLocaleString("en", { maximumSignificantDigits: digits });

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
