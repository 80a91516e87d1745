// Keeps the key, the settings and the strokes in this tab, so that they outlast a reload or a visit to the docs.

import { SAMPLES } from "./samples.js";
import { state, update, watch } from "./store.js";

const SETTINGS = ["task", "labels", "noise", "smoothness", "seconds", "chosen", "refinement", "brush", "brushSize"];

const only = (keys, from) => Object.fromEntries(Object.entries(from).filter(([key]) => keys.includes(key)));

/** An uploaded picture is not kept, so its settings and strokes are not either. */
function save() {
  const sampleIds = SAMPLES.map(({ id }) => id);
  const saved = { sample: state.source.id, settings: only(SETTINGS, state), strokes: only(sampleIds, state.strokes) };
  sessionStorage.setItem("labelfield-page", JSON.stringify(saved));
}

export function keepSession() {
  const { sample, settings, strokes = {} } = JSON.parse(sessionStorage.getItem("labelfield-page")) ?? {};
  const source = SAMPLES.find(({ id }) => id === sample);
  update({ key: sessionStorage.getItem("labelfield-key") ?? "", strokes });
  if (source) update({ source, ...only(SETTINGS, settings) });
  watch(
    ({ key }) => [key],
    ([key]) => sessionStorage.setItem("labelfield-key", key),
  );
  addEventListener("pagehide", save);
}
