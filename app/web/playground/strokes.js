// From brush strokes to what a model needs: which sites are pinned, and how likely each label is elsewhere.
//
// A stroke is {label, radius, points}. Its label is -1 for the eraser, and 0 for the background. Its radius and its
// points [x, y] are in the picture's pixels.

import { colourDistance, typicalContrast } from "./models.js";

export const FREE = -1;

// Colours are counted in a cube with this many bins a side. More tell closer colours apart, and need longer strokes.
const BINS = 32;
// Each round spreads a bin's count to its neighbours, so that a stroke stands for the shades near its own too.
const BLUR_ROUNDS = 2;
// The share of a label's colours that is taken from the whole picture, as strokes miss some. Nobody paints all of the
// background, so its share is larger. Less trusts the strokes' colours more.
const UNSEEN_BACKGROUND = 0.15;
const UNSEEN_OBJECT = 0.05;
// A label also costs more the further a site is from its strokes, in nats: so much for crossing a flat picture, and so
// much for each grey level of the edges on the way. More of either keeps a label nearer to its strokes.
const NATS_ACROSS = 4;
const NATS_PER_LEVEL = 0.008;
// The most that distance costs. The background's is lower, so it takes whatever is far from every stroke.
const FARTHEST_BACKGROUND = 2;
const FARTHEST_OBJECT = 4;

function pinSegment(pins, { width, height }, { label, radius }, [fromX, fromY], [toX, toY]) {
  const [alongX, alongY] = [toX - fromX, toY - fromY];
  const squaredLength = alongX ** 2 + alongY ** 2 || 1;
  const left = Math.max(0, Math.floor(Math.min(fromX, toX) - radius));
  const right = Math.min(width, Math.max(fromX, toX) + radius);
  const top = Math.max(0, Math.floor(Math.min(fromY, toY) - radius));
  const bottom = Math.min(height, Math.max(fromY, toY) + radius);
  for (let row = top; row < bottom; row++) {
    for (let column = left; column < right; column++) {
      const x = column + 0.5 - fromX;
      const y = row + 0.5 - fromY;
      const nearest = Math.min(1, Math.max(0, (x * alongX + y * alongY) / squaredLength));
      if ((x - nearest * alongX) ** 2 + (y - nearest * alongY) ** 2 <= radius ** 2) pins[row * width + column] = label;
    }
  }
}

/** For each site, the label of the last stroke over it, or FREE. */
export function pinsOf(picture, strokes) {
  const pins = new Int8Array(picture.width * picture.height).fill(FREE);
  for (const stroke of strokes) {
    const { points } = stroke;
    points.forEach((point, index) => pinSegment(pins, picture, stroke, points[index - 1] ?? point, point));
  }
  return pins;
}

function blurred(counts) {
  for (let round = 0; round < BLUR_ROUNDS; round++) {
    for (const stride of [1, BINS, BINS * BINS]) {
      const before = counts.slice();
      for (let bin = 0; bin < counts.length; bin++) {
        const place = Math.floor(bin / stride) % BINS;
        const lower = place > 0 ? bin - stride : bin;
        const upper = place < BINS - 1 ? bin + stride : bin;
        counts[bin] = (before[lower] + before[bin] + before[upper]) / 3;
      }
    }
  }
  return counts;
}

/** Each bin's share of the sites that are `chosen`. All are 0 if none is. */
function colourShares(bins, chosen) {
  const counts = new Float32Array(BINS ** 3);
  let total = 0;
  for (let site = 0; site < bins.length; site++) {
    if (!chosen(site)) continue;
    counts[bins[site]]++;
    total++;
  }
  return blurred(counts).map((count) => count / (total || 1));
}

/** What is the same for all strokes on a picture: each site's colour bin, and the cost of its steps left and up. */
export function survey({ width, height, rgb }) {
  const sites = width * height;
  const level = (value) => Math.floor((value * BINS) / 256);
  const bins = new Int32Array(sites);
  const left = new Float32Array(sites);
  const up = new Float32Array(sites);
  // Changes no larger than this are texture, and not edges.
  const texture = typicalContrast(rgb) / 2;
  const stepCost = (from, to) =>
    NATS_ACROSS / Math.sqrt(sites) + NATS_PER_LEVEL * Math.max(0, colourDistance(rgb, from, to) - texture);
  for (let site = 0; site < sites; site++) {
    bins[site] = (level(rgb[3 * site]) * BINS + level(rgb[3 * site + 1])) * BINS + level(rgb[3 * site + 2]);
    left[site] = site % width ? stepCost(site, site - 1) : Infinity;
    up[site] = site >= width ? stepCost(site, site - width) : Infinity;
  }
  return { width, bins, left, up, allColours: colourShares(bins, () => true) };
}

/** The cost of the cheapest path from each site to one with this pin, nearly: paths that wind a lot are missed. */
function distances({ width, left, up }, pins, label, farthest) {
  const costs = new Float32Array(pins.length).map((_, site) => (pins[site] === label ? 0 : farthest));
  for (let round = 0; round < 2; round++) {
    for (let site = 1; site < costs.length; site++) {
      const fromAbove = site >= width ? costs[site - width] + up[site] : Infinity;
      costs[site] = Math.min(costs[site], costs[site - 1] + left[site], fromAbove);
    }
    for (let site = costs.length - 2; site >= 0; site--) {
      const fromBelow = site + width < costs.length ? costs[site + width] + up[site + width] : Infinity;
      costs[site] = Math.min(costs[site], costs[site + 1] + left[site + 1], fromBelow);
    }
  }
  return costs;
}

/** For each site, how well its colour and its place fit a label's strokes. */
function likelihoods(surveyed, pins, label) {
  const { bins, allColours } = surveyed;
  const painted = pins.includes(label);
  if (label && !painted) return new Float32Array(pins.length);
  let unseen = label ? UNSEEN_OBJECT : UNSEEN_BACKGROUND;
  if (!painted) unseen = 1;
  const own = colourShares(bins, (site) => pins[site] === label);
  const colours = own.map((share, bin) => (1 - unseen) * share + unseen * allColours[bin]);
  const costs = distances(surveyed, pins, label, label ? FARTHEST_OBJECT : FARTHEST_BACKGROUND);
  return costs.map((cost, site) => colours[bins[site]] * Math.exp(-cost));
}

/** Sites × labels, as bytes, which are quick to send: 255 for the likeliest label, and never the 0 that forbids. */
export function probabilities(surveyed, pins, labels) {
  const columns = Array.from({ length: labels }, (_, label) => likelihoods(surveyed, pins, label));
  const table = new Uint8Array(pins.length * labels);
  for (let site = 0; site < pins.length; site++) {
    let most = 0;
    for (let label = 0; label < labels; label++) most = Math.max(most, columns[label][site]);
    for (let label = 0; label < labels; label++) {
      table[site * labels + label] = Math.max(1, Math.round((255 * columns[label][site]) / most));
    }
  }
  return table;
}
