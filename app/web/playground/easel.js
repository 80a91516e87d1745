// Draws the Paint task: the picture with its regions outlined, and the cards of the labels and of the confidence.

import { LABEL_COLOURS } from "./brush.js";
import { fileName, offer } from "./downloads.js";
import { wholeModel } from "./live.js";
import { duration, figure, find, write } from "./page.js";
import { describeSize, erase, paint } from "./pictures.js";
import { watch } from "./store.js";

const SHADE = [12, 16, 28, 150];
const CLEAR = [0, 0, 0, 0];
// From sure to doubtful, as in the legend in style.css.
const DOUBT_COLOURS = [
  [20, 24, 48],
  [150, 44, 120],
  [245, 125, 60],
  [255, 245, 170],
];
// A margin of this many nats is halfway along those colours. More makes more of the picture look doubtful.
const HALF_SURE_NATS = 3;

/** The value of some work if it is about this picture, though perhaps about earlier strokes. */
const about = (picture, { value }) => (value && value.picture === picture ? value : null);

/** Results trail a moving brush by a moment, and dimming them for that would make them flicker. */
function segmentationIsStale({ segmentation, outage, keyRefused }) {
  return !segmentation.current && (!segmentation.busy || Boolean(outage) || keyRefused);
}

function drawPicture([picture]) {
  if (!picture) return;
  const { width, height, canvas } = picture;
  find("#painting").style.setProperty("--ratio", width / height);
  Object.assign(find("#photo"), { width, height }).getContext("2d").drawImage(canvas, 0, 0);
}

function drawRegions([segmentation]) {
  if (!segmentation) return erase(find("#regions"));
  const { picture, labeling } = segmentation;
  const { width } = picture;
  const differs = (site, other) => (labeling[other] ?? labeling[site]) !== labeling[site];
  const onBorder = (site) =>
    differs(site, site - width) ||
    differs(site, site + width) ||
    (site % width > 0 && differs(site, site - 1)) ||
    (site % width < width - 1 && differs(site, site + 1));
  paint(find("#regions"), picture, (site) => {
    if (!labeling[site]) return SHADE;
    return onBorder(site) ? LABEL_COLOURS[labeling[site]] : CLEAR;
  });
}

const doubtPalette = Array.from({ length: 256 }, (_, level) => {
  const position = (level / 256) * (DOUBT_COLOURS.length - 1);
  const [from, to] = DOUBT_COLOURS.slice(Math.floor(position));
  return from.map((value, channel) => value + (position % 1) * (to[channel] - value));
});

const doubtColour = (margin) => doubtPalette[Math.round(255 * 0.5 ** (margin / HALF_SURE_NATS))];

const runOf = ({ draft, options }) => ({
  request: { model: wholeModel(draft), ...options },
  varies: "This solves the present strokes from scratch, so a few doubtful pixels may differ.",
});

function labelsResult(segmentation) {
  const { picture, labeling } = segmentation;
  return {
    name: fileName(picture.source, "labels"),
    size: picture,
    colourOf: (site) => LABEL_COLOURS[labeling[site]],
    numbers: labeling,
    run: () => runOf(segmentation),
  };
}

function confidenceResult(confidence) {
  const { picture, margins } = confidence;
  return {
    name: fileName(picture.source, "confidence"),
    size: picture,
    colourOf: (site) => doubtColour(margins[site]),
    numbers: margins.map((margin) => Math.round(1000 * margin) / 1000),
    run: () => runOf(confidence),
  };
}

/** Draws the card of the work with this name. Only a result of the present strokes is offered for download. */
function showCard(name, title, resultOf) {
  const card = find(`#${name}`);
  watch(
    (state) => [state.segmentation.value && about(state.picture.value, state[name]), state[name].current],
    ([value, current]) => {
      const result = value && resultOf(value);
      if (result) paint(find("canvas", card), result.size, result.colourOf);
      else erase(find("canvas", card));
      offer(find(".offers", card), title, current ? result : null);
    },
  );
}

function describe(segmentation) {
  if (!segmentation) return "Each pixel's label appears here as you paint.";
  const { labeling, result } = segmentation;
  const objects = labeling.reduce((count, label) => count + (label > 0), 0);
  const ending = result.stopped === "seconds" ? "Cut off by the clock" : "Solved";
  return `Objects cover ${figure((100 * objects) / labeling.length, 2)}%. ${ending} in ${duration(result.seconds)}.`;
}

function drawNotes([picture, segmentation]) {
  const advice = segmentation
    ? "Where it is wrong, paint Background or Object over the mistake."
    : "Paint a stroke across the object that you want.";
  write(find("#advice"), advice);
  write(find("#photo-note"), picture ? describeSize(picture) : "");
  write(find("#segmentation .note"), describe(segmentation));
}

function drawStaleness([picture, segmentation, confidence]) {
  find("#easel").classList.toggle("stale", picture);
  find("#regions").classList.toggle("stale", segmentation);
  find("#segmentation").classList.toggle("stale", segmentation);
  find("#confidence").classList.toggle("stale", confidence);
}

export function showEasel() {
  watch(({ picture }) => [picture.value], drawPicture);
  watch(({ picture, segmentation }) => [about(picture.value, segmentation)], drawRegions);
  watch(({ picture, segmentation }) => [picture.value, about(picture.value, segmentation)], drawNotes);
  showCard("segmentation", "the labels", labelsResult);
  showCard("confidence", "the confidence", confidenceResult);
  watch(
    (state) => [
      !state.picture.current,
      segmentationIsStale(state),
      !state.confidence.current && Boolean(state.segmentation.value),
    ],
    drawStaleness,
  );
}
