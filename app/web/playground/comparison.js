// The work of the Denoise and Segment tasks: builds the model, and runs each chosen solver on it.

import { call, Refusal } from "./api.js";
import { TASKS } from "./models.js";
import { fromNpy } from "./npy.js";
import { shrunk } from "./pictures.js";
import { finished, follow, pause, state } from "./store.js";

// Several solvers run after each move of a slider, so they get a smaller picture than painting does.
const MOST_PIXELS = 320 * 240;
// A slider that is still moving starts no work.
const SETTLING_MS = 100;
// These come first, from the simplest to the strongest.
const LEADING = ["icm", "hcf", "expansion", "trws", "auto"];
const COLOURS = [
  ...["#e5484d", "#e79a1f", "#1fa37a", "#3b6fe0", "#9b5de5", "#12b5d7", "#f06bc0"],
  ...["#8fb814", "#96602c", "#6b7a90", "#a3216b", "#c9bb00", "#17707e", "#a9a0f5"],
];

/** Past the list, steps of the golden angle give each further solver a hue of its own. */
const colourOf = (index) => COLOURS[index] ?? `hsl(${(137.5 * index) % 360} 60% 45%)`;

async function listSolvers(_, { signal }) {
  const rank = ({ name }) => (LEADING.includes(name) ? LEADING.indexOf(name) : LEADING.length);
  const { solvers } = await call("v1/solvers", null, signal);
  const ordered = solvers.toSorted((a, b) => rank(a) - rank(b));
  return ordered.map((solver, index) => ({ ...solver, colour: colourOf(index) }));
}

async function makeInput([whole, task, labels, noise], { signal }) {
  await pause(SETTLING_MS);
  signal.throwIfAborted();
  const picture = shrunk(whole, MOST_PIXELS);
  return { picture, source: whole.source, ...(await TASKS[task](picture, labels, noise, signal)) };
}

async function runSolver(request, signal) {
  try {
    const result = await call("v1/solve", { ...request, arrays: "npy" }, signal);
    return { request, result, labeling: fromNpy(result.labeling) };
  } catch (error) {
    if (error instanceof Refusal) return { refusal: error.message };
    throw error;
  }
}

/**
 * The value is {reasons, runs}. `reasons` says why each solver that cannot take the model cannot. `runs` has, for each
 * chosen solver that can, {solver, input, request, result, labeling} or {solver, refusal}. Until its turn has come, a
 * solver has its last run, if any, marked as `waiting`.
 */
async function compare([solvers, input, smoothness, seconds, chosen], { signal, show }) {
  await pause(SETTLING_MS);
  const model = input.model(smoothness);
  const fits = (await call("v1/inspect", { model }, signal)).solvers;
  const reasons = new Map(fits.filter(({ applies }) => !applies).map(({ name, reason }) => [name, reason]));
  const entrants = solvers.filter(({ name }) => chosen.includes(name) && !reasons.has(name));
  const lastRun = (solver) => state.comparison.value?.runs.find((run) => run.solver.name === solver.name);
  let runs = entrants.map((solver) => ({ ...lastRun(solver), solver, waiting: true }));
  // One at a time, so that no solver's time includes waiting for another.
  for (const [index, solver] of entrants.entries()) {
    show({ reasons, runs });
    const run = await runSolver({ model, solver: solver.name, stop: { seconds } }, signal);
    runs = runs.with(index, { solver, input, ...run });
  }
  return { reasons, runs };
}

export function followComparison() {
  // Asking again with each new key shows at once whether the service takes it.
  follow("catalogue", ({ key }) => [key], listSolvers);
  follow(
    "input",
    ({ picture, task, labels, noise }) =>
      finished(picture) && task in TASKS ? [picture.value, task, labels, noise] : null,
    makeInput,
  );
  follow(
    "comparison",
    ({ catalogue, input, smoothness, seconds, chosen }) =>
      finished(catalogue) && finished(input) ? [catalogue.value, input.value, smoothness, seconds, chosen] : null,
    compare,
  );
}
