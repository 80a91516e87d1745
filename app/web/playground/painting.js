// The work of the Paint task: keeps a segmentation and its confidence in step with the strokes, on a live model.

import { LiveModel } from "./live.js";
import { rounded, typicalContrast } from "./models.js";
import { fromNpy, toNpy } from "./npy.js";
import { finished, follow, watch } from "./store.js";
import { pinsOf, probabilities, survey } from "./strokes.js";

// The Potts weight at a smoothness of 1. More gives rounder regions, and loses thin parts.
const GRID_WEIGHT = 12;
// Most solves end well before this. More would finish the rest, and hold up the next stroke's for longer.
const STOP = { seconds: 1 };

export const NO_STROKES = [];
export const strokesOf = ({ strokes, picture }) => strokes[picture.value?.source.id] ?? NO_STROKES;

/** Remembers the last answer, so that the same arguments give the very same object. */
function remembering(make) {
  let last = null;
  return (...given) => {
    if (!last?.given.every((item, index) => item === given[index])) last = { given, answer: make(...given) };
    return last.answer;
  };
}

const imageOf = ({ width, height, rgb }) => toNpy(rgb, [height, width, 3]);
const surveyOf = remembering(survey);

const gridTerms = remembering((picture) => {
  const contrast = { image: imageOf(picture), sigma: rounded(typicalContrast(picture.rgb)) };
  return { graph: { type: "grid", connectivity: 8, contrast } };
});

/** One kernel removes specks, and one draws together the pixels of a like colour within a tenth of the picture. */
const denseTerms = remembering((picture, smoothness) => {
  const reach = rounded(Math.sqrt(picture.width * picture.height) / 10);
  const specks = { weight: rounded(3 * smoothness), sigma_space: 2 };
  const colours = { weight: rounded(6 * smoothness), sigma_space: reach, image: imageOf(picture), sigma_image: 13 };
  return { graph: { type: "grid" }, dense: [specks, colours] };
});

/** See live.js for what a draft is. There is none until an object has been painted. */
function draftOf(picture, strokes, refinement, smoothness) {
  const pins = pinsOf(picture, strokes);
  const labels = 1 + pins.reduce((most, label) => Math.max(most, label));
  if (labels < 2) return null;
  const onGrid = refinement === "grid";
  return {
    shape: [picture.height, picture.width],
    labels,
    fixed: onGrid ? gridTerms(picture) : denseTerms(picture, smoothness),
    weight: onGrid ? rounded(GRID_WEIGHT * smoothness) : null,
    probs: probabilities(surveyOf(picture), pins, labels),
    pins,
  };
}

/** For each site, how much more its second-best label costs than its best. */
function margins(costs, labels) {
  return new Float64Array(costs.length / labels).map((_, site) => {
    let best = Infinity;
    let second = Infinity;
    for (let at = site * labels; at < (site + 1) * labels; at++) {
      second = Math.min(second, Math.max(best, costs[at]));
      best = Math.min(best, costs[at]);
    }
    return second - best;
  });
}

export function followStrokes() {
  const live = new LiveModel();

  async function segment([picture, strokes, refinement, smoothness], { signal }) {
    const draft = draftOf(picture, strokes, refinement, smoothness);
    if (!draft) return null;
    const options = { stop: STOP };
    const result = await live.solve(draft, { ...options, arrays: "npy" }, signal);
    return { picture, draft, options, result, labeling: fromNpy(result.labeling) };
  }

  async function measureConfidence([{ picture, draft }], { signal }) {
    const question = draft.fixed.dense ? "marginals" : "min_marginals";
    const options = { include: [question], approximate: true, stop: STOP };
    const answer = fromNpy((await live.solve(draft, { ...options, arrays: "npy" }, signal))[question]);
    const costs = question === "marginals" ? answer.map((probability) => -Math.log(probability)) : answer;
    return { picture, draft, options, margins: margins(costs, draft.labels) };
  }

  follow(
    "segmentation",
    (state) => {
      const { task, picture, refinement, smoothness } = state;
      return task === "paint" && finished(picture) ? [picture.value, strokesOf(state), refinement, smoothness] : null;
    },
    segment,
    // A moving brush would otherwise abort every call, and show nothing until it stopped.
    { finishFirst: true },
  );
  follow(
    "confidence",
    ({ segmentation, penDown }) => (finished(segmentation) && !penDown ? [segmentation.value] : null),
    measureConfidence,
  );
  watch(
    ({ task }) => [task],
    () => live.free(),
  );
  addEventListener("pagehide", () => live.free());
}
