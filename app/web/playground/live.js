// A model that the service keeps in memory, so that only its changes need to be sent.
//
// A *draft* is the model as it should be now: {shape, labels, fixed, weight, probs, pins}. `fixed` has the keys of the
// model that a live model cannot change, and `weight` is its Potts weight, if it has one.

import { call, Refusal, release } from "./api.js";
import { toNpy } from "./npy.js";

export function wholeModel({ shape, labels, fixed, weight, probs, pins }) {
  return {
    ...fixed,
    ...(weight !== null && { pairwise: { type: "potts", weight } }),
    unary: { probs: toNpy(probs, [...shape, labels]) },
    evidence: toNpy(pins, shape),
  };
}

/** The sites whose rows differ between two tables, and those rows of the second. */
function changedRows(before, after, rowLength) {
  const sites = [];
  for (let at = 0; at < after.length; at++) {
    const site = Math.floor(at / rowLength);
    if (before[at] !== after[at] && sites.at(-1) !== site) sites.push(site);
  }
  const rows = new after.constructor(sites.length * rowLength);
  for (let at = 0; at < rows.length; at++) {
    rows[at] = after[sites[Math.floor(at / rowLength)] * rowLength + (at % rowLength)];
  }
  return { sites: Int32Array.from(sites), rows };
}

function changesBetween(before, after) {
  const changes = {};
  const pins = changedRows(before.pins, after.pins, 1);
  if (pins.sites.length) changes.evidence = { sites: toNpy(pins.sites), labels: toNpy(pins.rows) };
  const { sites, rows } = changedRows(before.probs, after.probs, after.labels);
  if (sites.byteLength + rows.byteLength > after.probs.byteLength) {
    changes.unary = { probs: toNpy(after.probs, [...after.shape, after.labels]) };
  } else if (sites.length) {
    changes.unary = { sites: toNpy(sites), probs: toNpy(rows, [sites.length, after.labels]) };
  }
  if (after.weight !== before.weight) changes.pairwise = { weight: after.weight };
  return changes;
}

/** It takes one call at a time. */
export class LiveModel {
  #id = null;
  #held = null; // the draft that the service is known to hold

  /** Brings the service's copy up to the draft, and solves it with these options of a request. */
  async solve(draft, options, signal) {
    const held = this.#held;
    if (held?.fixed === draft.fixed && held.labels === draft.labels) {
      // If the call is cut short, there is no knowing whether its changes were made.
      if (held !== draft) this.#held = null;
      try {
        const request = { changes: changesBetween(held, draft), ...options };
        const result = await call(`v1/models/${this.#id}/solve`, request, signal);
        this.#held = draft;
        return result;
      } catch (error) {
        // A live model is a cache, and the service may drop it at any time.
        if (!(error instanceof Refusal && error.status === 404)) throw error;
        this.#id = null;
      }
    }
    this.free();
    const result = await call("v1/models", { model: wholeModel(draft), ...options }, signal);
    this.#id = result.id;
    this.#held = draft;
    return result;
  }

  free() {
    if (this.#id) release(`v1/models/${this.#id}`);
    this.#id = null;
    this.#held = null;
  }
}
