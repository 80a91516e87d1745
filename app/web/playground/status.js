// Says what the page is waiting for and what has gone wrong, and asks for the key.

import { find, write } from "./page.js";
import { state, update, watch } from "./store.js";

const PICTURE_WORK = ["catalogue", "picture", "input", "comparison", "segmentation", "confidence"];

const isBusy = (state) => PICTURE_WORK.some((name) => state[name].busy);

/** Empty when the pictures have nothing to wait for. */
export function progressText(state) {
  if (!isBusy(state)) return "";
  if (state.outage) return "Waiting for the service…";
  if (state.keyRefused) return "Waiting for an API key…";
  return state.picture.busy ? `Reading ${state.source.name}…` : "Solving…";
}

const failures = (state) => [...PICTURE_WORK, "story"].map((name) => state[name].problem).filter(Boolean);

function problemText(state) {
  const problems = [
    state.outage,
    state.keyRefused && "This service needs an API key. Enter one under “API key” at the top of the page.",
    state.notice,
    ...failures(state),
  ];
  return [...new Set(problems.filter(Boolean))].join("\n");
}

function showKeyDialog() {
  const dialog = find("#key");
  const field = find("#key-text");
  find("#key-open").addEventListener("click", () => update({ askingForKey: true }));
  find("#key-cancel").addEventListener("click", () => update({ askingForKey: false }));
  // This event comes late, when a refusal may already have opened the dialog again.
  dialog.addEventListener("close", () => update({ askingForKey: dialog.open }));
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    update({ key: field.value.trim(), keyRefused: false, askingForKey: false });
  });
  watch(
    ({ askingForKey }) => [askingForKey],
    ([asking]) => {
      field.value = "";
      if (asking) dialog.showModal();
      else dialog.close();
    },
  );
  watch(
    ({ key, keyRefused }) => [Boolean(key) && keyRefused],
    ([wrong]) => write(find("#key-problem"), wrong ? "The service does not know this key." : ""),
  );
}

export function showStatus() {
  showKeyDialog();
  watch(
    (state) => [problemText(state), state.notice, failures(state).length],
    ([text, notice, failed]) => {
      write(find("#problem"), text);
      find("#dismiss").hidden = !notice;
      find("#retry").hidden = !failed;
    },
  );
  watch(
    (state) => [isBusy(state), progressText(state)],
    ([busy, text]) => {
      find("#outcome").ariaBusy = busy;
      write(find("#progress"), text);
    },
  );
  find("#retry").addEventListener("click", () => update({ retries: state.retries + 1 }));
  find("#dismiss").addEventListener("click", () => update({ notice: "" }));
}
