// Steps through HCF's moves and ICM's visits on a small grid. Every move shown comes from the service.
//
// A *story* is {model, hcf, icm, sweeps}: both results, and ICM's labelings after 0, 1, 2, ... iterations.

import { call } from "./api.js";
import { offer } from "./downloads.js";
import { element, figure, find, normals, write } from "./page.js";
import { follow, state, update, watch } from "./store.js";

const SIDE = 10;
const SITES = SIDE * SIDE;
const LABELS = ["amber", "blue"];
// Those of style.css, by label. A site without a label is -1.
const COLOURS = { [-1]: [238, 240, 244], 0: [240, 161, 58], 1: [59, 111, 224] };
const NOISE = 0.6;
const STEP_MS = 160;
// Costs that differ by less than this differ only by rounding.
const TIE = 1e-9;

function noisySquare(seed) {
  const normal = normals(seed);
  const inside = (index) => index >= 2 && index < SIDE - 2;
  const line = (value) => Array.from({ length: SIDE }, (_, index) => value(index));
  const truth = line((row) => line((column) => (inside(row) && inside(column) ? 1 : 0)));
  const observed = truth.map((row) => row.map((value) => Number((value + NOISE * normal()).toFixed(2))));
  return {
    graph: { type: "grid" },
    unary: { observed, values: [0, 1], sigma: NOISE },
    pairwise: { type: "potts", weight: 1 },
  };
}

async function fetchStory([seed], { signal }) {
  const model = noisySquare(seed);
  const [hcf, icm] = await Promise.all(["hcf", "icm"].map((solver) => call("v1/solve", { model, solver }, signal)));
  const items = icm.trace.map(({ iteration }) => ({ stop: { iterations: iteration } }));
  const { results } = await call("v1/batch", { model, solver: "icm", items }, signal);
  // Only now, as until here the boards showed the old story.
  update({ step: 0 });
  return { model, hcf, icm, sweeps: results.map(({ labeling }) => labeling.flat()) };
}

export const followStory = () => follow("story", ({ seed }) => [seed], fetchStory);

/** After HCF's last move comes one more step, which shows how both ended. */
const lastStep = (story) => story.hcf.iterations + 1;
const place = (site) => `row ${Math.floor(site / SIDE) + 1}, column ${(site % SIDE) + 1}`;

// A *board* is {labels, current, note, marks}: `current` is the site that moves, and `marks` are written on the sites.

function moveText({ site, label, stability }, revised) {
  const action = `${revised ? "Changes" : "Commits"} ${place(site)} to ${LABELS[label]}`;
  if (-stability < TIE) return `${action}, which ties with ${LABELS[1 - label]}: no site has a wider margin now.`;
  return `${action}, which is ${figure(-stability, 2)} cheaper than ${LABELS[1 - label]}: the widest margin now.`;
}

function hcfBoard({ hcf }, step) {
  const moves = hcf.trace.slice(1, step + 1);
  const labels = Array(SITES).fill(-1);
  const marks = [];
  let revised = false;
  for (const { site, label, iteration } of moves) {
    revised = labels[site] !== -1;
    labels[site] = label;
    marks[site] = iteration;
  }
  const move = moves[step - 1];
  if (move) return { labels, marks, current: move.site, note: moveText(move, revised) };
  const ending = `Ends at energy ${figure(hcf.energy, 4)}. The numbers give the order of its moves.`;
  return { labels, marks, note: step ? ending : "No site has a label yet." };
}

function icmEnding({ icm, hcf }) {
  const excess = icm.energy - hcf.energy;
  const side = excess > 0 ? "above" : "below";
  const verdict = Math.abs(excess) < TIE ? "the same as" : `${figure(Math.abs(excess), 2)} ${side}`;
  const ending = `Ends at energy ${figure(icm.energy, 4)}, ${verdict} HCF, after ${icm.iterations} sweeps.`;
  return `${ending} Dots mark what it changed.`;
}

/** In a sweep, the sites up to the one being visited have their new labels, and the rest their old ones. */
function icmBoard(story, step) {
  const [start, swept = start] = story.sweeps;
  const marked = (labels) => ({ labels, marks: labels.map((label, site) => (label === start[site] ? "" : "•")) });
  if (step === lastStep(story)) return { ...marked(story.sweeps.at(-1)), note: icmEnding(story) };
  const current = step - 1;
  const labels = start.map((label, site) => (site <= current ? swept[site] : label));
  let note = step ? "Its first sweep is over." : "Every site starts at its own best guess.";
  if (step && current < SITES) {
    const action = labels[current] === start[current] ? "leaves it" : "turns it";
    note = `Visits ${place(current)}, the next in line, and ${action} ${LABELS[labels[current]]}.`;
  }
  return { ...marked(labels), current, note };
}

function drawBoard(name, { labels, current, note, marks = [] }) {
  const cells = find(`#board-${name} .board`).children;
  labels.forEach((label, site) => {
    cells[site].dataset.label = label === -1 ? "" : label;
    cells[site].textContent = marks[site] ?? "";
    cells[site].classList.toggle("current", site === current);
  });
  if (note) write(find(`#board-${name} .note`), note);
  return cells;
}

function drawEvidence({ model }, current) {
  const observed = model.unary.observed.flat();
  const cells = drawBoard("data", { labels: observed.map((value) => Number(value > 0.5)), current });
  observed.forEach((value, site) => {
    cells[site].style.setProperty("--strength", `${Math.min(100, 8 + 90 * Math.abs(value - 0.5))}%`);
  });
}

function resultOf({ model }, solver, { labels }, step) {
  return {
    name: `${solver}-step-${step}`,
    size: { width: SIDE, height: SIDE },
    colourOf: (site) => COLOURS[labels[site]],
    numbers: labels,
    run: () => ({ request: { model, solver } }),
  };
}

function drawStep([{ value: story, current }, step]) {
  find(".boards").classList.toggle("stale", !current);
  for (const control of document.querySelectorAll(".player :is(button, input):not(#reseed)")) control.disabled = !story;
  if (!story) return;
  Object.assign(find("#step"), { max: lastStep(story), value: step });
  find("#step-count").value = step === lastStep(story) ? "The end" : `Step ${step} of ${lastStep(story) - 1}`;
  const boards = { hcf: hcfBoard(story, step), icm: icmBoard(story, step) };
  for (const [solver, board] of Object.entries(boards)) {
    drawBoard(solver, board);
    offer(find(`#board-${solver} .offers`), `${solver.toUpperCase()}'s steps`, resultOf(story, solver, board, step));
  }
  drawEvidence(story, boards.hcf.current);
}

function goTo(step, playing = false) {
  const last = lastStep(state.story.value);
  update({ step: Math.min(Math.max(step, 0), last), playing: playing && step < last });
}

function togglePlay() {
  const atEnd = state.step === lastStep(state.story.value);
  goTo(atEnd ? 0 : state.step, !state.playing);
}

export function showStepper() {
  for (const board of document.querySelectorAll(".board")) {
    board.style.setProperty("--side", SIDE);
    board.append(...Array.from({ length: SITES }, () => element("span")));
  }
  find("#step").addEventListener("input", ({ target }) => goTo(Number(target.value)));
  find("#back").addEventListener("click", () => goTo(state.step - 1));
  find("#forward").addEventListener("click", () => goTo(state.step + 1));
  find("#play").addEventListener("click", togglePlay);
  find("#reseed").addEventListener("click", () => update({ seed: state.seed + 1, playing: false }));
  watch(({ story, step }) => [story, step], drawStep);

  let timer;
  watch(
    ({ playing }) => [playing],
    ([playing]) => {
      clearInterval(timer);
      if (playing) timer = setInterval(() => goTo(state.step + 1, true), STEP_MS);
      write(find("#play"), playing ? "Pause" : "Play");
      // A screen reader cannot keep up with the moves as they play.
      find("#board-hcf .note").ariaLive = playing ? "off" : "polite";
    },
  );
}
