// Steps through HCF's moves and ICM's visits on a small grid. Every move shown comes from the service.

import { call } from "./api.js";
import { element, figure, find, normals } from "./page.js";
import { showCode } from "./snippets.js";

const SIDE = 10;
const SITES = SIDE * SIDE;
const LABELS = ["amber", "blue"];

const slider = find("#step");
let seed = 16; // the first noise is one on which the two differ plainly
let story; // {model, hcf, icm, sweeps}; `sweeps` are ICM's labelings after 0, 1, 2, ... iterations
let player;

function noisySquare() {
  const normal = normals(seed);
  const inside = (index) => index >= 2 && index < SIDE - 2;
  const line = (length, value) => Array.from({ length }, (_, index) => value(index));
  const observed = line(SIDE, (row) => line(SIDE, (column) => +(+(inside(row) && inside(column)) + 0.6 * normal()).toFixed(2)));
  return {
    graph: { type: "grid" },
    unary: { observed, values: [0, 1], sigma: 0.6 },
    pairwise: { type: "potts", weight: 1 },
  };
}

export async function startStepper() {
  const [wanted, model] = [seed, noisySquare()];
  try {
    const [hcf, icm] = await Promise.all(["hcf", "icm"].map((solver) => call("v1/solve", { model, solver })));
    const items = icm.trace.map(({ iteration }) => ({ stop: { iterations: iteration } }));
    const { results } = await call("v1/batch", { model, solver: "icm", items });
    if (wanted !== seed) return;
    story = { model, hcf, icm, sweeps: results.map(({ labeling }) => labeling.flat()) };
    find("#step-problem").textContent = "";
  } catch (error) {
    find("#step-problem").textContent = error.message;
    return;
  }
  slider.max = story.hcf.iterations + 1;
  show(+slider.value);
}

const place = (site) => `row ${Math.floor(site / SIDE) + 1}, column ${(site % SIDE) + 1}`;

function draw(name, labels, current, note, marks = []) {
  const cells = find(`#board-${name} .board`).children;
  labels.forEach((label, site) => {
    cells[site].dataset.label = label ?? "";
    cells[site].textContent = marks[site] ?? "";
    cells[site].classList.toggle("current", site === current);
  });
  if (note) find(`#board-${name} .note`).textContent = note;
  return cells;
}

function showHcf(step) {
  const moves = story.hcf.trace.slice(1, step + 1);
  const [labels, order] = [Array(SITES).fill(null), []];
  let revised = false;
  for (const { site, label, iteration } of moves) {
    revised = labels[site] !== null;
    [labels[site], order[site]] = [label, iteration];
  }
  const move = moves[step - 1];
  let note = step ? `Ends at energy ${figure(story.hcf.energy, 4)}. The numbers give the order of its moves.` : "No site has a label yet.";
  if (move) {
    const action = `${revised ? "Changes" : "Commits"} ${place(move.site)} to ${LABELS[move.label]}`;
    note = `${action}, which is ${figure(-move.stability || 0, 2)} cheaper than ${LABELS[1 - move.label]}: the widest margin now.`;
  }
  draw("hcf", labels, move?.site, note, order);
  return move?.site;
}

/** In a sweep, the sites up to the one being visited have their new labels, and the rest their old ones. */
function showIcm(step) {
  const { sweeps, icm, hcf } = story;
  const site = step - 1;
  const changed = (labels) => labels.map((label, index) => (label === sweeps[0][index] ? "" : "•"));
  if (step === +slider.max) {
    const excess = icm.energy - hcf.energy;
    const verdict = Math.abs(excess) < 1e-9 ? "the same as" : `${figure(Math.abs(excess), 2)} ${excess > 0 ? "above" : "below"}`;
    const note = `Ends at energy ${figure(icm.energy, 4)}, ${verdict} HCF, after ${icm.iterations} sweeps. Dots mark what it changed.`;
    return draw("icm", sweeps.at(-1), null, note, changed(sweeps.at(-1)));
  }
  const labels = sweeps[0].map((label, index) => (index <= site ? sweeps[1][index] : label));
  let note = step ? "Its first sweep is over." : "Every site starts at its own best guess.";
  if (step && site < SITES) {
    note = `Visits ${place(site)}, the next in line, and ${labels[site] === sweeps[0][site] ? "leaves it" : "turns it"} ${LABELS[labels[site]]}.`;
  }
  draw("icm", labels, site, note, changed(labels));
}

function show(step) {
  if (!story) return;
  slider.value = step;
  step = +slider.value;
  const ended = step === +slider.max;
  find("#step-count").value = ended ? "The end" : `Step ${step} of ${slider.max - 1}`;
  const observed = story.model.unary.observed.flat();
  const cells = draw("data", observed.map((value) => +(value > 0.5)), showHcf(step));
  observed.forEach((value, site) => cells[site].style.setProperty("--strength", `${Math.min(100, 8 + 90 * Math.abs(value - 0.5))}%`));
  showIcm(step);
  if (ended) play(false);
}

function play(on) {
  clearInterval(player);
  player = on && setInterval(() => show(+slider.value + 1), 160);
  find("#play").textContent = on ? "Pause" : "Play";
  // A screen reader cannot keep up with the moves as they play.
  find("#board-hcf .note").ariaLive = on ? "off" : "polite";
}

for (const board of document.querySelectorAll(".board")) {
  board.style.setProperty("--side", SIDE);
  board.append(...Array.from({ length: SITES }, () => element("span")));
}
for (const [control, type, move] of [[slider, "input", 0], [find("#back"), "click", -1], [find("#forward"), "click", 1]]) {
  control.addEventListener(type, () => {
    play(false);
    show(+slider.value + move);
  });
}
find("#play").addEventListener("click", () => {
  if (slider.value === slider.max) show(0);
  play(!player);
});
find("#reseed").addEventListener("click", () => {
  seed++;
  slider.value = 0;
  startStepper();
});
for (const solver of ["hcf", "icm"]) {
  find(`#board-${solver} button`).addEventListener("click", () => story && showCode({ model: story.model, solver }));
}
