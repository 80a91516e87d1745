// Draws the Denoise and Segment tasks: the input, a card for each solver, and the chart.

import { drawChart } from "./chart.js";
import { fileName, offer } from "./downloads.js";
import { copyOf, duration, element, figure, find, tinted, write } from "./page.js";
import { describeSize, erase, paint } from "./pictures.js";
import { progressText } from "./status.js";
import { state, watch } from "./store.js";

const runsOf = ({ value }) => value?.runs ?? [];
const solvedRuns = (comparison) => runsOf(comparison).filter(({ result, waiting }) => result && !waiting);

/** Every gap is measured from the best bound that any of the solvers has proved. No cost here is negative. */
function bestBound(runs) {
  const proved = runs.map(({ result }) => result.lower_bound).filter(Number.isFinite);
  return proved.length ? Math.max(0, ...proved) : null;
}

function gapText({ energy, status }, bound) {
  if (status === "optimal" || (bound !== null && energy - bound <= 1e-9 * (1 + energy))) return "optimal";
  if (bound === null) return "–";
  const percent = (100 * (energy - bound)) / energy;
  return percent < 0.001 ? "<0.001%" : `${figure(percent, 2)}%`;
}

/** How the clock shaped this run, if it did. The same request then gives another result each time. */
function clockNote({ request, result }) {
  if (result.stopped === "seconds") return `Cut off by the clock at ${duration(request.stop.seconds)}.`;
  return request.solver === "anneal" ? "Paced by the clock." : "";
}

function drawInput([input]) {
  find("#input").parentNode.classList.toggle("stale", !input.current);
  if (!input.value) return;
  const { picture, colourOf, about } = input.value;
  paint(find("#input"), picture, colourOf);
  write(find("#input-note"), `${describeSize(picture)} ${about}`);
}

function newCard({ name, summary, colour }) {
  const card = tinted(copyOf("#card"), colour);
  card.dataset.solver = name;
  Object.assign(find("h2", card), { textContent: name, title: summary });
  find("canvas", card).ariaLabel = `The labeling by ${name}`;
  return card;
}

function resultOf(run) {
  const { solver, input, request, labeling } = run;
  return {
    name: fileName(input.source, solver.name),
    size: input.picture,
    colourOf: (site) => input.palette[labeling[site]],
    numbers: labeling,
    run: () => ({ request, varies: clockNote(run) && `${clockNote(run)} The energy will differ from run to run.` }),
  };
}

function drawCard(card, run, bound, stale) {
  const { solver, result, refusal, waiting } = run;
  const shown = result && resultOf(run);
  card.classList.toggle("stale", stale);
  if (shown) paint(find("canvas", card), shown.size, shown.colourOf);
  else erase(find("canvas", card));
  write(find("[data-field=energy]", card), result ? figure(result.energy) : "–");
  write(find("[data-field=gap]", card), result && !waiting ? gapText(result, bound) : "–");
  write(find("[data-field=time]", card), result ? duration(result.seconds) : "–");
  write(find(".note", card), result ? clockNote(run) : (refusal ?? ""));
  offer(find(".offers", card), solver.name, stale ? null : shown);
}

/** A card that stays is left in place, so that it keeps the keyboard's focus. */
function drawCards([comparison]) {
  const runs = runsOf(comparison);
  const bound = bestBound(solvedRuns(comparison));
  for (const card of document.querySelectorAll(".card[data-solver]")) {
    if (!runs.some(({ solver }) => solver.name === card.dataset.solver)) card.remove();
  }
  let before = find("#input").parentNode;
  for (const run of runs) {
    if (before.nextElementSibling?.dataset.solver !== run.solver.name) before.after(newCard(run.solver));
    before = before.nextElementSibling;
    drawCard(before, run, bound, Boolean(run.waiting) || !comparison.current);
  }
}

function drawCurves([comparison]) {
  const solved = solvedRuns(comparison);
  const bound = bestBound(solved);
  const curves = solved.map(({ solver, result }) => ({ ...solver, result }));
  find("#legend").replaceChildren(
    ...curves.map(({ name, colour }) => tinted(element("li", {}, name), colour)),
    ...(bound === null ? [] : [element("li", { class: "bound" }, "lower bound")]),
  );
  drawChart(find("#chart"), curves, bound);
  find(".chart").classList.toggle("stale", !comparison.current);
}

function verdict({ comparison }) {
  if (!comparison.current) return "";
  const solved = solvedRuns(comparison);
  const bound = bestBound(solved);
  if (bound === null) return solved.length ? "None of these solvers has proved a lower bound." : "Choose a solver.";
  return `The lower bound is ${figure(bound)}. A gap is the share of a solver's energy that lies above it.`;
}

export function showComparison() {
  watch(({ input }) => [input], drawInput);
  watch(({ comparison }) => [comparison], drawCards);
  watch(({ comparison }) => [comparison], drawCurves);
  watch(
    (state) => [progressText(state) || verdict(state)],
    ([text]) => write(find("#verdict"), text),
  );
  new ResizeObserver(() => drawCurves([state.comparison])).observe(find("#chart"));
}
