// The sample pictures, each with the settings that show it well.

const sample = (file, name, settings) => ({ id: file, name, url: new URL(file, import.meta.url).href, settings });

export const SAMPLES = [
  sample("camera.jpg", "Cameraman", { task: "denoise", labels: 24, noise: 30 }),
  sample("horse.png", "Horse", { task: "denoise", labels: 2, noise: 100 }),
  sample("coffee.jpg", "Coffee", { task: "segment", labels: 6, noise: 20 }),
  sample("astronaut.jpg", "Astronaut", { task: "segment", labels: 12, noise: 20 }),
  sample("coins.jpg", "Coins", { task: "segment", labels: 4, noise: 20 }),
];
