// Everything that the page knows is in one immutable `state`.
//
// Events only call `update`. Work that takes time is started by `follow`, and the page is drawn by `watch`. Both run
// again whenever the state that they select changes, so nothing that is shown can fall out of step with the controls.

import { SAMPLES } from "./samples.js";

/** What `follow` keeps under a name. `current` is false while `value` still comes from earlier inputs. */
const NOT_STARTED = { value: null, current: false, busy: false, problem: "" };

export let state = {
  // What the user has chosen.
  source: SAMPLES[0], // a sample, or {id, name, file}
  ...SAMPLES[0].settings, // task, labels and noise
  smoothness: 1,
  seconds: 1,
  chosen: ["icm", "hcf", "expansion", "trws", "auto"],
  refinement: "grid",
  brush: 1, // a label, or -1 to erase
  brushSize: 8,
  strokes: {}, // by the source's id: see strokes.js
  penDown: false,
  seed: 16, // of the steps' noise; on this one HCF and ICM differ plainly
  step: 0,
  playing: false,
  code: null, // the run whose code is on show
  language: "curl",

  // How things stand with the service.
  key: "",
  keyRefused: false,
  askingForKey: false,
  outage: "",
  retries: 0, // each one starts all failed work again
  notice: "", // about an action that was refused and changed nothing

  // Work, each kept up to date by the `follow` of its name.
  catalogue: NOT_STARTED,
  picture: NOT_STARTED,
  input: NOT_STARTED,
  comparison: NOT_STARTED,
  segmentation: NOT_STARTED,
  confidence: NOT_STARTED,
  story: NOT_STARTED,
};

const watchers = new Set();
let notifying = false;

export function update(changes) {
  state = { ...state, ...changes };
  if (notifying) return;
  notifying = true;
  try {
    let seen;
    do {
      seen = state;
      for (const watcher of watchers) {
        watcher();
        // Starting over lets all work react before any view, which is registered later, draws a half-changed state.
        if (state !== seen) break;
      }
    } while (state !== seen);
  } finally {
    notifying = false;
  }
}

const sameItems = (a, b) => a === b || Boolean(a && b && a.every((item, index) => item === b[index]));

/** Calls `react` now, and whenever an item of the list that `select` makes of the state changes. */
export function watch(select, react) {
  let last;
  const watcher = () => {
    const selected = select(state);
    if (sameItems(selected, last)) return;
    last = selected;
    react(selected);
  };
  watchers.add(watcher);
  update({});
}

/** Resolves once the state meets the condition. */
export function until(condition) {
  return new Promise((resolve) => {
    const watcher = () => {
      if (!condition(state)) return;
      watchers.delete(watcher);
      resolve();
    };
    watchers.add(watcher);
    watcher();
  });
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/**
 * Keeps `state[name]` up to date. `select` gives the list of inputs, or null while there is nothing to do.
 *
 * `work(inputs, {signal, show})` returns the value, and may `show` parts of it before. New inputs abort it, and then
 * nothing more of it reaches the state. With `finishFirst` it ends undisturbed, and the newest inputs go next.
 */
export function follow(name, select, work, { finishFirst = false } = {}) {
  const set = (changes) => update({ [name]: { ...state[name], ...changes } });
  let wanted = null;
  let running = null;

  async function start() {
    const inputs = wanted;
    const { signal } = (running = new AbortController());
    const show = (value) => signal.aborted || set({ value, current: inputs === wanted });
    let problem = "";
    try {
      show(await work(inputs, { signal, show }));
    } catch (error) {
      problem = error.message;
    }
    if (signal.aborted) return;
    running = null;
    if (inputs === wanted) set({ busy: false, problem });
    else start();
  }

  function restart(inputs) {
    wanted = inputs;
    set({ current: false, busy: inputs !== null, problem: "" });
    if (running && finishFirst && inputs) return;
    running?.abort();
    running = null;
    if (inputs) start();
  }

  watch(select, restart);
  watch(
    ({ retries }) => [retries],
    () => state[name].problem && restart(wanted),
  );
}

/** The value of some work once it is whole and belongs to the present inputs, and otherwise null. */
export const finished = ({ value, current, busy }) => (current && !busy ? value : null);
