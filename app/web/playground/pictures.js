// The samples, and moving pictures between files, arrays and canvases.

// Each with the settings that show it well.
export const SAMPLES = [
  { file: "camera.jpg", name: "Cameraman", task: "denoise", labels: 24, noise: 30 },
  { file: "horse.png", name: "Horse", task: "denoise", labels: 2, noise: 100 },
  { file: "coffee.jpg", name: "Coffee", task: "segment", labels: 6, noise: 20 },
  { file: "astronaut.jpg", name: "Astronaut", task: "segment", labels: 8, noise: 20 },
  { file: "coins.jpg", name: "Coins", task: "segment", labels: 4, noise: 20 },
];
// A larger picture is scaled down, so that the sliders answer at once.
const MOST_PIXELS = 320 * 240;

export const sampleUrl = (sample) => new URL(sample.file, import.meta.url).href;

export async function readPicture(blob) {
  const bitmap = await createImageBitmap(blob);
  const scale = Math.min(1, Math.sqrt(MOST_PIXELS / (bitmap.width * bitmap.height)));
  const [width, height] = [bitmap.width, bitmap.height].map((size) => Math.max(1, Math.round(size * scale)));
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, width, height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  const { data } = context.getImageData(0, 0, width, height);
  const colours = Array.from({ length: width * height }, (_, site) => [...data.subarray(4 * site, 4 * site + 3)]);
  return { width, height, colours };
}

export function paint(canvas, { width, height }, colourOf) {
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let site = 0; site < width * height; site++) image.data.set(colourOf(site), 4 * site);
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}
