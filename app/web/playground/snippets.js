// A request as a curl command or a Python script, and the dialog that offers them. Neither ever holds the key.

import { serviceUrl } from "./api.js";
import { bind } from "./controls.js";
import { find, write } from "./page.js";
import { state, update, watch } from "./store.js";

/** JSON, or nearly the same in Python, with short values on one line. `array(npy, key)` writes each binary array. */
function written(value, array, key = "", indent = "") {
  if (value.npy) return array(value.npy, key);
  if (Array.isArray(value)) return `[${value.map((item) => written(item, array, key, indent)).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const entries = Object.entries(value).map(([name, item]) => `"${name}": ${written(item, array, name, inner)}`);
  if (Object.values(value).every((item) => typeof item !== "object")) return `{${entries.join(", ")}}`;
  return `{\n${entries.map((entry) => inner + entry).join(",\n")}\n${indent}}`;
}

function curl(request, data) {
  const url = `${serviceUrl}v1/solve`.replaceAll("'", "%27");
  const key = state.key && ' -H "Authorization: Bearer $LABELFIELD_API_KEY"';
  const body = written(request, (npy) => `{"npy": "${data(npy)}"}`);
  return `curl '${url}' -H 'Content-Type: application/json'${key} --data-binary @- <<'JSON'\n${body}\nJSON\n`;
}

function python({ model, ...options }, data) {
  // Each array becomes a variable, named after the first key that holds it.
  const variables = new Map();
  const modelText = written(model, (npy, key) => {
    if (!variables.has(npy)) variables.set(npy, key);
    return variables.get(npy);
  });
  const keyword = ([key, value]) => `, ${key}=${value === true ? "True" : written(value)}`;
  return [
    ...(variables.size ? ["import base64", "import io", "", "import numpy as np"] : []),
    "from labelfield_client import Client",
    "",
    ...[...variables].map(([npy, name]) => `${name} = np.load(io.BytesIO(base64.b64decode("${data(npy)}")))`),
    `model = ${modelText}`,
    `client = Client(${JSON.stringify(serviceUrl)})${state.key && "  # takes the key from LABELFIELD_API_KEY"}`,
    `result = client.solve(model${Object.entries(options).map(keyword).join("")})`,
    `print(result.energy, result.${options.include?.[0] ?? "labeling"})`,
    "",
  ].join("\n");
}

/** `state.code` is {request, varies}, where `varies` says why its result may not be the one on the page. */
function snippet(data) {
  const { request, varies } = state.code;
  return (varies ? `# ${varies}\n` : "") + { curl, python }[state.language](request, data);
}

function drawDialog([code]) {
  if (!code) return find("#code").close();
  const text = snippet((npy) => `${npy.slice(0, 16)}…`);
  write(find("#code code"), text);
  write(find("#code .note"), text.includes("…") ? "The arrays are cut short here. Copy takes all of them." : "");
  if (!find("#code").open) find("#code").showModal();
}

async function copy() {
  const text = snippet((npy) => npy);
  try {
    await navigator.clipboard.writeText(text);
    write(find("#code .note"), "Copied.");
  } catch {
    // Browsers open the clipboard only to pages from localhost or HTTPS.
    write(find("#code code"), text);
    getSelection().selectAllChildren(find("#code code"));
    write(find("#code .note"), "It is all selected: copy it with Ctrl-C or ⌘C.");
  }
}

export function showSnippets() {
  bind("language");
  watch(({ code, language }) => [code, language], drawDialog);
  find("#code").addEventListener("close", ({ target }) => target.open || update({ code: null }));
  find("#copy").addEventListener("click", copy);
}
