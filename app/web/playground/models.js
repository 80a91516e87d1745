// The tasks on which solvers are compared.
//
// Each turns a picture into an *input*: its size, a sentence `about` it, the colours of its sites and of its labels,
// and the `model` for any smoothness.

import { call } from "./api.js";
import { toNpy } from "./npy.js";
import { normals } from "./page.js";
import { brightness } from "./pictures.js";

// In grey levels. A flat drawing has neither noise nor texture, and a sigma near 0 would make its costs absurd.
const LEAST_SIGMA = 10;
// A fit settles sooner than this. If it does not, its best colours so far will do.
const FIT_SECONDS = 2;

export const rounded = (value) => Number(value.toPrecision(3));

function noisy(values, noise) {
  const normal = normals(1);
  return new Uint8Array(Uint8ClampedArray.from(values, (value) => value + noise * normal()).buffer);
}

export function colourDistance(rgb, first, second) {
  const red = rgb[3 * first] - rgb[3 * second];
  const green = rgb[3 * first + 1] - rgb[3 * second + 1];
  const blue = rgb[3 * first + 2] - rgb[3 * second + 2];
  return Math.sqrt(red * red + green * green + blue * blue);
}

/** The root mean square of the change in colour from one site to the next. */
export function typicalContrast(rgb) {
  const sites = rgb.length / 3;
  let sum = 0;
  for (let site = 1; site < sites; site++) sum += colourDistance(rgb, site - 1, site) ** 2;
  return Math.max(Math.sqrt(sum / sites), LEAST_SIGMA);
}

/** Grey levels as labels. Small steps between neighbours cost in proportion, and an edge costs a fixed price. */
async function denoise({ width, height, rgb }, labels, noise) {
  const grey = Array.from({ length: width * height }, (_, site) => brightness(...rgb.subarray(3 * site, 3 * site + 3)));
  const darkest = grey.reduce((a, b) => Math.min(a, b));
  const step = (grey.reduce((a, b) => Math.max(a, b)) - darkest) / (labels - 1);
  const values = Array.from({ length: labels }, (_, label) => Math.round(darkest + label * step));
  const observed = noisy(grey, noise);
  const sigma = Math.max(noise, LEAST_SIGMA);
  const unary = { observed: toNpy(observed, [height, width]), values, sigma };
  const cap = Math.ceil(labels / 3);
  return {
    about: `${labels} grey levels. Neighbours pay for each level between them, up to ${cap}.`,
    colourOf: (site) => [observed[site], observed[site], observed[site]],
    palette: values.map((value) => [value, value, value]),
    model: (smoothness) => ({
      graph: { type: "grid" },
      unary,
      pairwise: { type: "linear", weight: rounded((0.7 * smoothness * step) / sigma), cap },
    }),
  };
}

/** The colours of the labels and the noise about them, by EM. */
async function fitColours(image, labels, signal) {
  const model = {
    labels,
    graph: { type: "grid" },
    unary: { observed: image, sigma: 30 },
    pairwise: { type: "potts", weight: 1 },
  };
  const request = { model, learn: ["/unary/values", "/unary/sigma"], stop: { seconds: FIT_SECONDS } };
  const { parameters } = await call("v1/fit", request, signal);
  return {
    values: parameters["/unary/values"].map((colour) => colour.map(Math.round)),
    sigma: rounded(Math.max(parameters["/unary/sigma"], LEAST_SIGMA)),
  };
}

/** The picture's main colours as labels. A border costs less where the picture has an edge. */
async function segment({ width, height, rgb }, labels, noise, signal) {
  const observed = noisy(rgb, noise);
  const image = toNpy(observed, [height, width, 3]);
  const { values, sigma } = await fitColours(image, labels, signal);
  const contrast = { image, sigma: rounded(2 * typicalContrast(observed)) };
  return {
    about: `${labels} colours, which the service fits by EM. Neighbours pay for differing, and less at an edge.`,
    colourOf: (site) => observed.subarray(3 * site, 3 * site + 3),
    palette: values,
    model: (smoothness) => ({
      graph: { type: "grid", contrast },
      unary: { observed: image, values, sigma },
      pairwise: { type: "potts", weight: rounded(2 * smoothness) },
    }),
  };
}

export const TASKS = { denoise, segment };
