// A request as a curl command or a Python script, and the dialog that offers them. Neither ever holds the key.

import { apiKey, serviceUrl } from "./api.js";
import { find } from "./page.js";

/** JSON, which here is also Python, with short values on one line. `array` writes each binary array. */
function written(value, array, indent = "") {
  if (value.npy) return array(value.npy);
  if (Array.isArray(value)) return `[${value.map((item) => written(item, array)).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = `${indent}    `;
  const entries = Object.entries(value).map(([key, item]) => `"${key}": ${written(item, array, inner)}`);
  if (Object.values(value).every((item) => typeof item !== "object")) return `{${entries.join(", ")}}`;
  return `{\n${entries.map((entry) => inner + entry).join(",\n")}\n${indent}}`;
}

function curl(request, data) {
  const url = `${serviceUrl}v1/solve`.replaceAll("'", "%27");
  const key = apiKey() && ' -H "Authorization: Bearer $LABELFIELD_API_KEY"';
  const body = written(request, (npy) => `{"npy": "${data(npy)}"}`);
  return `curl '${url}' -H 'Content-Type: application/json'${key} --data-binary @- <<'JSON'\n${body}\nJSON\n`;
}

function python({ model, ...options }, data) {
  let picture;
  const modelText = written(model, (npy) => ((picture = npy), "picture"));
  const keywords = Object.entries(options).map(([key, value]) => `, ${key}=${written(value)}`);
  return [
    ...(picture ? ["import base64", "import io", "", "import numpy as np"] : []),
    "from labelfield_client import Client",
    "",
    ...(picture ? [`picture = np.load(io.BytesIO(base64.b64decode("${data(picture)}")))`] : []),
    `model = ${modelText}`,
    `client = Client(${JSON.stringify(serviceUrl)})${apiKey() && "  # takes the key from LABELFIELD_API_KEY"}`,
    `result = client.solve(model${keywords.join("")})`,
    "print(result.energy, result.labeling)",
    "",
  ].join("\n");
}

const dialog = find("#code");
let shown;

const snippet = (data) => ({ curl, python })[find("form", dialog).language.value](shown, data);

function refresh() {
  const text = snippet((npy) => `${npy.slice(0, 16)}…`);
  find("code", dialog).textContent = text;
  find(".note", dialog).textContent = text.includes("…") ? "The picture is cut short here. Copy takes all of it." : "";
}

export function showCode(request) {
  shown = request;
  refresh();
  dialog.showModal();
}

dialog.addEventListener("change", refresh);
find("#copy").addEventListener("click", async () => {
  const text = snippet((npy) => npy);
  try {
    await navigator.clipboard.writeText(text);
    find(".note", dialog).textContent = "Copied.";
  } catch {
    // Browsers open the clipboard only to pages from localhost or HTTPS.
    find("code", dialog).textContent = text;
    getSelection().selectAllChildren(find("code", dialog));
    find(".note", dialog).textContent = "It is all selected: copy it with Ctrl-C or ⌘C.";
  }
});
