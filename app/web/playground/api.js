// Calls to the public API, and the key that they carry.

import { find } from "./page.js";

export const serviceUrl = new URL("..", import.meta.url).href;
export const apiKey = () => sessionStorage.getItem("labelfield-key") ?? "";

const ATTEMPTS = 4;

export async function call(path, request, signal) {
  for (let attempt = 1; ; attempt++) {
    const key = apiKey();
    const response = await fetch(serviceUrl + path, {
      method: request ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      body: request && JSON.stringify(request),
      signal,
    }).catch((error) => {
      throw signal?.aborted ? error : new Error("The service does not answer. Is it still running?");
    });
    if (response.ok) return response.json();
    if (response.status === 503 && attempt < ATTEMPTS) {
      await new Promise((resume) => setTimeout(resume, 1000 * (Number(response.headers.get("Retry-After")) || 1)));
      continue;
    }
    if (response.status === 401) {
      askForKey(key ? "The service does not know this key." : "");
      throw new Error("This service needs an API key. Enter one under “API key” above.");
    }
    const problem = await response.json().catch(() => ({}));
    throw new Error(problem.detail ?? `The service answered with status ${response.status}.`);
  }
}

function askForKey(problem) {
  find("#key-problem").textContent = problem;
  if (!find("#key").open) find("#key").showModal();
}

export function onNewKey(listener) {
  find("#key-open").addEventListener("click", () => askForKey(""));
  find("#key-cancel").addEventListener("click", () => find("#key").close());
  find("#key-text").value = apiKey();
  find("#key form").addEventListener("submit", () => {
    sessionStorage.setItem("labelfield-key", find("#key-text").value.trim());
    listener();
  });
}

/** An array of bytes in the API's `npy` form. */
export function npy(bytes, dimensions) {
  const header = `{'descr': '|u1', 'fortran_order': False, 'shape': (${dimensions.join(", ")},), }`.padEnd(117) + "\n";
  let file = `\x93NUMPY\x01\x00${String.fromCharCode(header.length)}\x00${header}`;
  for (let start = 0; start < bytes.length; start += 8192) {
    file += String.fromCharCode(...bytes.subarray(start, start + 8192));
  }
  return { npy: btoa(file) };
}
