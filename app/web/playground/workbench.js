// The controls: any change builds the model again and runs the chosen solvers.

import { call } from "./api.js";
import { TASKS } from "./models.js";
import { element, figure, find, tinted } from "./page.js";
import { paint, readPicture, SAMPLES, sampleUrl } from "./pictures.js";
import { expect, showRefusal, showResult, summarise } from "./results.js";

// Those chosen at first, from the simplest to the strongest. The service's catalogue supplies the rest.
const FIRST_CHOICE = ["icm", "hcf", "expansion", "trws", "auto"];
const COLOURS = ["#e5484d", "#e79a1f", "#1fa37a", "#3b6fe0", "#9b5de5", "#12a5c7", "#d6479f", "#7f9c1c", "#a8703f", "#6b7a90"];

const form = find("#controls");
let solvers = [];
let picture; // a promise, so that the last picture chosen wins however long it takes to read
let current = new AbortController();
let timer;

export async function startWorkbench() {
  await reporting(async () => {
    const rank = ({ name }) => (FIRST_CHOICE.includes(name) ? FIRST_CHOICE.indexOf(name) : FIRST_CHOICE.length);
    if (!solvers.length) {
      const listed = (await call("v1/solvers")).solvers.toSorted((a, b) => rank(a) - rank(b));
      solvers = listed.map((solver, index) => ({ ...solver, colour: COLOURS[index % COLOURS.length] }));
      find("#solvers").replaceChildren(...solvers.map(chip));
    }
    schedule();
  });
}

function chip({ name, colour }) {
  const box = element("input", { type: "checkbox", name: "solver", value: name });
  box.checked = FIRST_CHOICE.includes(name);
  return tinted(element("label", {}, box, element("span", {}, name)), colour);
}

async function reporting(work) {
  find("#problem").textContent = "";
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") find("#problem").textContent = error.message;
  }
}

function schedule() {
  for (const output of form.querySelectorAll("output")) output.value = form[output.htmlFor.value].value;
  // The service stops work on a request whose caller has gone.
  current.abort();
  const { signal } = (current = new AbortController());
  clearTimeout(timer);
  find("#outcome").ariaBusy = true;
  timer = setTimeout(async () => {
    await reporting(() => run(signal));
    if (!signal.aborted) find("#outcome").ariaBusy = false;
  }, 120);
}

async function run(signal) {
  const source = await picture;
  signal.throwIfAborted();
  const [smoothness, labels, noise, seconds] = ["smoothness", "labels", "noise", "seconds"].map((id) => +form[id].value);
  const { model, about, inputColour, palette } = TASKS[form.task.value](source, { smoothness, labels, noise });
  paint(find("#input"), source, inputColour);
  const size = `${source.width} × ${source.height} = ${figure(source.width * source.height)} sites`;
  find("#input-note").textContent = `${size} and ${about}`;

  const fits = (await call("v1/inspect", { model }, signal)).solvers;
  const chosen = solvers.filter(({ name, summary }) => {
    const { applies, reason } = fits.find((fit) => fit.name === name);
    const box = [...form.solver].find(({ value }) => value === name);
    box.disabled = !applies;
    box.title = applies ? summary : `Cannot take this model: ${reason}.`;
    return applies && box.checked;
  });
  expect(chosen);
  if (!chosen.length) summarise();
  // One at a time, so that no solver's time includes waiting for another.
  for (const { name } of chosen) {
    const request = { model, solver: name, stop: { seconds } };
    try {
      showResult(request, await call("v1/solve", request, signal), source, palette);
    } catch (error) {
      signal.throwIfAborted();
      showRefusal(name, error.message);
    }
  }
}

function chooseSample(sample) {
  picture = fetch(sampleUrl(sample)).then((response) => response.blob()).then(readPicture);
  for (const setting of ["task", "labels", "noise"]) form[setting].value = sample[setting];
}

async function chooseFile(file) {
  if (!file) return;
  await reporting(async () => {
    picture = await readPicture(file).catch(() => {
      throw new Error(`${file.name} is not a picture that this browser can read. Try PNG or JPEG.`);
    });
    for (const radio of form.sample) radio.checked = false;
    form.noise.value = 0;
    schedule();
  });
}

find("#samples").prepend(
  ...SAMPLES.map((sample, index) => {
    const radio = element("input", { type: "radio", name: "sample", title: sample.name });
    radio.checked = index === 0;
    radio.addEventListener("input", () => chooseSample(sample));
    return element("label", {}, radio, element("img", { src: sampleUrl(sample), alt: sample.name }));
  }),
);
chooseSample(SAMPLES[0]);

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  if (target !== form.file) return solvers.length ? schedule() : startWorkbench();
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
