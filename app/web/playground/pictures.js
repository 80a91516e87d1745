// Moves pictures between files, arrays and canvases.
//
// A picture is {width, height, rgb, canvas, original}. `rgb` has three bytes a site, row by row, and `original` is the
// size of its file.

import { send } from "./api.js";
import { figure } from "./page.js";
import { SAMPLES } from "./samples.js";
import { follow, state, update } from "./store.js";

// A larger picture is shrunk. More would give finer masks, and a segmentation that lags behind the brush.
const MOST_PIXELS = 512 * 384;
// A picture that is this many times as long as it is wide shows as a hairline.
const MOST_ELONGATION = 25;

const sizeText = ({ width, height }) => `${figure(width)} × ${figure(height)}`;

export function describeSize(picture) {
  const [size, original] = [sizeText(picture), sizeText(picture.original)];
  return size === original ? `${size} pixels.` : `Shrunk from ${original} to ${size} pixels.`;
}

function drawnWithin(image, mostPixels) {
  const scale = Math.min(1, Math.sqrt(mostPixels / (image.width * image.height)));
  const [width, height] = [image.width, image.height].map((size) => Math.max(1, Math.round(size * scale)));
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.imageSmoothingQuality = "high";
  context.drawImage(image, 0, 0, width, height);
  return context;
}

const pixelsOf = (context) => context.getImageData(0, 0, context.canvas.width, context.canvas.height).data;

function pictureOf(context, original) {
  const { canvas } = context;
  const rgb = new Uint8Array(pixelsOf(context).filter((_, index) => index % 4 < 3));
  return { width: canvas.width, height: canvas.height, rgb, canvas, original };
}

export const brightness = (red, green, blue) => 0.299 * red + 0.587 * green + 0.114 * blue;

/** Fills what is transparent with black behind a light picture, and with white behind a dark one. */
function fillBackground(context) {
  const rgba = pixelsOf(context);
  let lightness = 0;
  for (let at = 0; at < rgba.length; at += 4) {
    lightness += rgba[at + 3] * (brightness(rgba[at], rgba[at + 1], rgba[at + 2]) - 128);
  }
  context.globalCompositeOperation = "destination-over";
  context.fillStyle = lightness > 0 ? "black" : "white";
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
}

async function readPicture(blob, name) {
  const bitmap = await createImageBitmap(blob).catch(() => {
    throw new Error(`${name} is not a picture that this browser can read. Try PNG or JPEG.`);
  });
  const original = { width: bitmap.width, height: bitmap.height };
  try {
    if (Math.max(original.width / original.height, original.height / original.width) > MOST_ELONGATION) {
      throw new Error(`${name} is ${sizeText(original)} pixels, which is too thin to show.`);
    }
    const context = drawnWithin(bitmap, MOST_PIXELS);
    fillBackground(context);
    const picture = pictureOf(context, original);
    if (picture.rgb.every((value, index) => value === picture.rgb[index % 3])) {
      throw new Error(`${name} is all one colour, so there is nothing to label.`);
    }
    return picture;
  } finally {
    bitmap.close();
  }
}

export const shrunk = (picture, mostPixels) => pictureOf(drawnWithin(picture.canvas, mostPixels), picture.original);

/** `colourOf(site)` gives red, green and blue, and may give an opacity too. Returns the canvas. */
export function paint(canvas, { width, height }, colourOf) {
  const image = new ImageData(width, height);
  for (let site = 0; site < width * height; site++) {
    const colour = colourOf(site);
    for (let channel = 0; channel < 4; channel++) image.data[4 * site + channel] = colour[channel] ?? 255;
  }
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

export const erase = (canvas) => canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);

/** Keeps `state.picture`: the picture of the chosen source. A file that cannot be used gives way to the last one. */
export function followSource() {
  async function load([source], { signal }) {
    const last = state.picture.value;
    if (last?.source === source) return last;
    if (source.url) return { source, ...(await readPicture(await send(source.url, null, signal), source.name)) };
    try {
      const picture = await readPicture(source.file, source.name);
      if (!signal.aborted) update({ noise: 0 });
      return { source, ...picture };
    } catch (error) {
      if (!signal.aborted) update({ source: last?.source ?? SAMPLES[0], notice: error.message });
      throw error;
    }
  }
  follow("picture", ({ source }) => [source], load);
}
