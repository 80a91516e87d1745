// The controls beside the pictures. Each writes its setting to the state, and shows what the state holds.

import { element, find, tinted } from "./page.js";
import { SAMPLES } from "./samples.js";
import { state, update, watch } from "./store.js";

let uploads = 0;

/** Ties a slider, or a group of radio buttons, to the setting that has its name. */
export function bind(name, parse = String) {
  const controls = [...document.querySelectorAll(`input[name=${name}]`)];
  for (const control of controls) {
    control.addEventListener("input", () => update({ [name]: parse(control.value), notice: "" }));
  }
  watch(
    (state) => [String(state[name])],
    ([value]) => {
      for (const control of controls) {
        if (control.type === "radio") control.checked = control.value === value;
        else control.value = value;
      }
      for (const output of document.querySelectorAll(`output[for=${name}]`)) output.value = value;
    },
  );
}

function chooseSample(source) {
  // Painting suits every picture, so a sample does not take one away from it.
  const task = state.task === "paint" ? "paint" : source.settings.task;
  update({ source, ...source.settings, task, notice: "" });
}

function chooseFile(file) {
  if (file) update({ source: { id: `upload ${++uploads}`, name: file.name, file }, notice: "" });
}

function showSources() {
  const radios = SAMPLES.map((sample) => {
    const radio = element("input", { type: "radio", name: "sample", title: sample.name });
    radio.addEventListener("input", () => chooseSample(sample));
    find(".upload").before(element("label", {}, radio, element("img", { src: sample.url, alt: sample.name })));
    return radio;
  });
  watch(
    ({ source }) => [source],
    ([source]) => radios.forEach((radio, index) => (radio.checked = SAMPLES[index] === source)),
  );
  find("#file").addEventListener("change", ({ target }) => {
    chooseFile(target.files[0]);
    // So that the same file can be chosen again.
    target.value = "";
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") chooseFile(event.dataTransfer.files[0]);
    });
  }
}

function chip({ name, summary, colour }) {
  const box = element("input", { type: "checkbox", value: name, title: summary });
  box.addEventListener("input", () => {
    const others = state.chosen.filter((other) => other !== name);
    update({ chosen: box.checked ? [...others, name] : others, notice: "" });
  });
  return tinted(element("label", {}, box, element("span", {}, name)), colour);
}

function drawChoice([, chosen, reasons = new Map()]) {
  for (const box of document.querySelectorAll("#solvers input")) {
    box.checked = chosen.includes(box.value);
    box.disabled = reasons.has(box.value);
  }
  const item = ([name, reason]) => element("li", {}, element("b", {}, name), `: ${reason.replace(/\.?$/, ".")}`);
  find("#reasons ul").replaceChildren(...[...reasons].map(item));
  find("#reasons").hidden = !reasons.size;
}

function drawTask([task]) {
  for (const part of document.querySelectorAll("[data-tasks]")) part.hidden = !part.dataset.tasks.includes(task);
}

export function showControls() {
  showSources();
  for (const name of ["task", "refinement"]) bind(name);
  for (const name of ["smoothness", "labels", "noise", "seconds"]) bind(name, Number);
  find("#controls").addEventListener("submit", (event) => event.preventDefault());
  watch(({ task }) => [task], drawTask);
  watch(
    ({ catalogue }) => [catalogue.value],
    ([solvers]) => find("#solvers").replaceChildren(...(solvers ?? []).map(chip)),
  );
  watch(({ catalogue, chosen, comparison }) => [catalogue.value, chosen, comparison.value?.reasons], drawChoice);
}
