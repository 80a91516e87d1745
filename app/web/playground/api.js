// Calls to the public API. A call waits out an outage or a missing key and then goes on, so its caller sees neither.

import { pause, state, until, update } from "./store.js";

export const serviceUrl = new URL("..", import.meta.url).href;

const NO_ANSWER = "The service does not answer. Is it still running? This page will go on as soon as it does.";
// A slow call makes us ask this often whether the service is alive, and it has as long to say so. Less would take a
// loaded service for a hung one.
const PATIENCE_MS = 3000;
const RETRY_MS = 1000;
// A call that gets no answer this often, from a service that is alive each time, is itself at fault.
const MOST_BREAKS = 4;
// What a proxy answers in place of a service that is away.
const GATEWAY_STATUSES = [502, 503, 504];

export class Refusal extends Error {
  constructor(status, detail = `The service answered with status ${status}.`) {
    super(detail);
    this.status = status;
  }
}

async function isAlive() {
  const options = { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`${serviceUrl}healthz`, options).catch(() => null);
  return Boolean(response?.ok);
}

/** Shows the message until the service answers again. */
async function reportOutage(message) {
  if (state.outage) return;
  update({ outage: message });
  do await pause(RETRY_MS);
  while (!(await isAlive()));
  update({ outage: "" });
}

/** The status and the whole body, or null if the service is down or hangs. */
async function attempt(url, options, signal) {
  const hung = new AbortController();
  const watchdog = setInterval(async () => (await isAlive()) || hung.abort(), PATIENCE_MS);
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.any([signal, hung.signal]) });
    return { ok: response.ok, status: response.status, body: await response.blob() };
  } catch {
    return null;
  } finally {
    clearInterval(watchdog);
  }
}

const authorization = (key) => (key ? { Authorization: `Bearer ${key}` } : {});

/** What a problem response says. A proxy's error page says nothing. */
async function detailOf(body) {
  const problem = await new Response(body).json().catch(() => null);
  return problem?.detail;
}

/** The body of the answer, as a Blob. With a `request` it is a POST. */
export async function send(url, request, signal) {
  const options = request ? { method: "POST", body: JSON.stringify(request) } : {};
  for (let breaks = 0; breaks < MOST_BREAKS; ) {
    await until(({ outage }) => !outage);
    const { key } = state;
    const headers = { "Content-Type": "application/json", ...authorization(key) };
    const answer = await attempt(url, { ...options, headers }, signal);
    const detail = answer?.ok === false ? await detailOf(answer.body) : undefined;
    signal.throwIfAborted();
    if (answer?.ok) return answer.body;

    if (answer?.status === 401) {
      // A late answer about an earlier key says nothing about the present one.
      if (key === state.key && !state.keyRefused) update({ keyRefused: true, askingForKey: true });
      await until(({ keyRefused }) => !keyRefused);
    } else if (answer?.status === 503 && detail) {
      reportOutage(detail);
    } else if (!answer || GATEWAY_STATUSES.includes(answer.status)) {
      breaks++;
      reportOutage(NO_ANSWER);
    } else {
      throw new Refusal(answer.status, detail);
    }
  }
  throw new Error("The service is running, but the connection breaks on this request. A proxy may be cutting it off.");
}

export async function call(path, request, signal) {
  const body = await send(serviceUrl + path, request, signal);
  const answer = JSON.parse(await body.text());
  signal.throwIfAborted();
  return answer;
}

/** Frees something without waiting, even as the page closes. If this fails, the service drops it once it is idle. */
export function release(path) {
  fetch(serviceUrl + path, { method: "DELETE", headers: authorization(state.key), keepalive: true }).catch(() => {});
}
