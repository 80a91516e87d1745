// The solvers' cards and the chart under them.

import { drawChart } from "./chart.js";
import { duration, element, figure, find, tinted } from "./page.js";
import { paint } from "./pictures.js";
import { showCode } from "./snippets.js";

// By solver name: its card, and once it has run, its request and result.
const runs = new Map();

/** Shows a card for each of these solvers. One that is already there keeps its picture, dimmed, until the next. */
export function expect(solvers) {
  const cards = new Map([...runs].map(([name, { card }]) => [name, card]));
  runs.clear();
  for (const solver of solvers) {
    const card = cards.get(solver.name) ?? newCard(solver);
    card.ariaBusy = find("button", card).disabled = true;
    runs.set(solver.name, { ...solver, card });
  }
  find("#cards").replaceChildren(find("#input").parentNode, ...[...runs.values()].map(({ card }) => card));
}

function newCard({ name, summary, colour }) {
  const card = tinted(find("#card").content.firstElementChild.cloneNode(true), colour);
  card.dataset.solver = name;
  Object.assign(find("h2", card), { textContent: name, title: summary });
  find("canvas", card).ariaLabel = `The labeling by ${name}`;
  for (const field of card.querySelectorAll("dd")) field.textContent = "–";
  find("button", card).ariaLabel = `Code for ${name}`;
  find("button", card).addEventListener("click", () => showCode(runs.get(name).request));
  return card;
}

export function showResult(request, result, picture, palette) {
  const { card } = Object.assign(runs.get(request.solver), { request, result });
  const labeling = result.labeling.flat();
  paint(find("canvas", card), picture, (site) => palette[labeling[site]]);
  find("[data-field=energy]", card).textContent = figure(result.energy);
  find("[data-field=time]", card).textContent = duration(result.seconds);
  find(".note", card).textContent = "";
  card.ariaBusy = find("button", card).disabled = false;
  summarise();
}

export function showRefusal(name, reason) {
  const { card } = runs.get(name);
  const canvas = find("canvas", card);
  canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
  for (const field of card.querySelectorAll("dd")) field.textContent = "–";
  find(".note", card).textContent = reason;
  card.ariaBusy = false;
  summarise();
}

function gapText({ energy, status }, bound) {
  if (status === "optimal" || (bound !== null && energy - bound <= 1e-9 * (1 + energy))) return "optimal";
  return bound === null ? "–" : `${figure((100 * (energy - bound)) / energy, 2)}%`;
}

/** Every gap is measured from the best bound that any of the solvers has proved. No cost here is negative. */
export function summarise() {
  const done = [...runs.values()].filter(({ result }) => result);
  const proved = done.map(({ result }) => result.lower_bound).filter(Number.isFinite);
  const bound = proved.length ? Math.max(0, ...proved) : null;
  for (const { card, result } of done) find("[data-field=gap]", card).textContent = gapText(result, bound);
  find("#legend").replaceChildren(
    ...done.map(({ name, colour }) => tinted(element("li", {}, name), colour)),
    ...(bound === null ? [] : [element("li", { class: "bound" }, "lower bound")]),
  );
  drawChart(find("#chart"), done, bound);
  let verdict = `The lower bound is ${figure(bound ?? 0)}. A gap is the share of a solver's energy that lies above it.`;
  if (bound === null) verdict = done.length ? "None of these solvers has proved a lower bound." : "Choose a solver.";
  if ([...runs.values()].some(({ card }) => card.ariaBusy === "true")) verdict = "Solving…";
  find("#verdict").textContent = verdict;
}

new ResizeObserver(() => runs.size && summarise()).observe(find("#chart"));
