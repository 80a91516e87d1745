// From a picture and the sliders to a model. Each task also gives the colours of its input and of its labels.

import { npy } from "./api.js";
import { normals } from "./page.js";

const rounded = (value) => Number(value.toPrecision(3));
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / (values.length || 1);
const distance = (a, b) => a.reduce((sum, value, channel) => sum + (value - b[channel]) ** 2, 0);

function noisy(values, noise) {
  const normal = normals(1);
  return Uint8ClampedArray.from(values, (value) => value + noise * normal());
}

/** Grey levels as labels. Small steps between neighbours cost in proportion, and an edge costs a fixed price. */
function denoise({ width, height, colours }, { smoothness, labels, noise }) {
  const grey = colours.map(([red, green, blue]) => 0.299 * red + 0.587 * green + 0.114 * blue);
  const darkest = grey.reduce((a, b) => Math.min(a, b));
  const step = (grey.reduce((a, b) => Math.max(a, b)) - darkest) / (labels - 1);
  const values = Array.from({ length: labels }, (_, label) => Math.round(darkest + label * step));
  const observed = noisy(grey, noise);
  const sigma = Math.max(noise, 10);
  const cap = Math.ceil(labels / 3);
  return {
    model: {
      graph: { type: "grid" },
      unary: { observed: npy(observed, [height, width]), values, sigma },
      pairwise: { type: "linear", weight: rounded((0.7 * smoothness * step) / sigma), cap },
    },
    about: `${labels} grey levels. Neighbours pay for each level between them, up to ${cap}.`,
    inputColour: (site) => [observed[site], observed[site], observed[site]],
    palette: values.map((value) => [value, value, value]),
  };
}

/** The picture's main colours as labels. A border costs less where the picture has an edge. */
function segment({ width, height, colours }, { smoothness, labels, noise }) {
  const observed = noisy(colours.flat(), noise);
  const inputColour = (site) => observed.subarray(3 * site, 3 * site + 3);
  const sites = [...colours.keys()].filter((site) => site % 23 === 0);
  const palette = mainColours(sites.map((site) => colours[site]), labels);
  const misfit = mean(sites.map((site) => Math.min(...palette.map((colour) => distance(colour, colours[site])))));
  const contrast = mean(sites.slice(1).map((site) => distance(inputColour(site - 1), inputColour(site))));
  const image = npy(observed, [height, width, 3]);
  return {
    model: {
      graph: { type: "grid", contrast: { image, sigma: rounded(2 * Math.sqrt(contrast) + 1) } },
      unary: { observed: image, values: palette, sigma: rounded(Math.sqrt(misfit + noise ** 2) + 1) },
      pairwise: { type: "potts", weight: rounded(2 * smoothness) },
    },
    about: `${labels} colours, found by k-means. Neighbours pay for differing, and less at an edge.`,
    inputColour,
    palette,
  };
}

/** k-means, started from colours spread evenly from dark to light. */
function mainColours(colours, count) {
  const sorted = colours.toSorted((a, b) => mean(a) - mean(b));
  let centres = Array.from({ length: count }, (_, index) => sorted[Math.floor(((index + 0.5) / count) * sorted.length)]);
  for (let round = 0; round < 12; round++) {
    const groups = centres.map(() => []);
    for (const colour of colours) {
      const distances = centres.map((centre) => distance(centre, colour));
      groups[distances.indexOf(Math.min(...distances))].push(colour);
    }
    centres = centres.map((centre, index) =>
      groups[index].length ? centre.map((_, channel) => mean(groups[index].map((colour) => colour[channel]))) : centre,
    );
  }
  return centres.map((centre) => centre.map(Math.round));
}

export const TASKS = { denoise, segment };
