// Saves a result as a PNG of what its card shows, or as a CSV file with one number for each pixel.

import { copyOf, element, find } from "./page.js";
import { paint } from "./pictures.js";
import { update } from "./store.js";

// A browser may read the file some time after the click.
const KEPT_MS = 60_000;

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEPT_MS);
}

async function savePng({ name, size, colourOf }) {
  save(await paint(new OffscreenCanvas(1, 1), size, colourOf).convertToBlob(), `${name}.png`);
}

function saveCsv({ name, size: { width, height }, numbers }) {
  const lines = Array.from({ length: height }, (_, row) => numbers.slice(row * width, (row + 1) * width).join(","));
  save(new Blob([`${lines.join("\n")}\n`], { type: "text/csv" }), `${name}.csv`);
}

/** A file's name without its ending, for a result of this source. */
export const fileName = (source, what) => `${source.name.replace(/\.\w+$/, "").toLowerCase()}-${what}`;

/**
 * Fills in a result's buttons. The result is {name, size, colourOf, numbers, run}, where `run()` gives what the code
 * dialog shows. Without a result they are disabled.
 */
export function offer(place, title, result) {
  if (!place.children.length) place.append(...copyOf("#offers").children);
  const actions = {
    png: [`Download ${title} as a PNG`, savePng],
    csv: [`Download ${title} as numbers (CSV)`, saveCsv],
    code: [`Code for ${title}`, ({ run }) => update({ code: run() })],
  };
  for (const [kind, [label, act]] of Object.entries(actions)) {
    const button = find(`[data-offer=${kind}]`, place);
    Object.assign(button, { ariaLabel: label, title: label, disabled: !result, onclick: () => act(result) });
  }
}
