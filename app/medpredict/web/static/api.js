// Requests to the service. Whatever goes wrong becomes a Refusal, in words that say what to do.
import { askForKey, keyHeader } from "./key.js";

const SECONDS = 15; // without any sign of life
const UNREACHABLE = "The service cannot be reached, or its answer was cut off. Try again.";
const STRANGE =
  "Something other than the service answered, such as a proxy or a login page. " +
  "Reload the page, or ask whoever runs the service.";
const BY_STATUS = {
  401: "The service needs an API key, or the key has changed. Try again to give one.",
  404: "The service has changed or removed this model. Try again.",
  413: "This is too large for the service, or for a proxy in front of it. Split the file.",
  429: "Too many requests have been made. Wait a moment and try again.",
};

export class Refusal extends Error {
  constructor(message, { status = null, problems = [], isOutage = false } = {}) {
    super(message);
    Object.assign(this, { status, problems, isOutage });
  }
}

/** A path at which only this version of the model answers. `query` holds pairs. */
export function pinned(path, { version }, query = []) {
  const pairs = version ? [...query, ["version", version]] : query;
  return `${path}?${new URLSearchParams(pairs)}`;
}

function headersFor({ accept = "application/json", isExploring = false }) {
  const headers = { Accept: accept, "X-Requested-With": "medpredict-page", ...keyHeader() };
  if (isExploring) headers["X-Exploring"] = "true"; // so that it does not count as traffic
  return Object.entries(headers);
}

/** It uses XMLHttpRequest because fetch cannot report the progress of an upload. */
function send(path, options) {
  const { body, seconds = SECONDS, signal, onProgress } = options;
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    let timer;

    function stop(message) {
      reject(new Refusal(message, { isOutage: true }));
      xhr.abort();
    }
    function keepWaiting() {
      const silence = `The service gave no answer for ${seconds} seconds. Try again.`;
      clearTimeout(timer);
      timer = setTimeout(stop, seconds * 1000, silence);
    }

    if (signal?.aborted) return stop("Cancelled.");
    signal?.addEventListener("abort", () => stop("Cancelled."));
    xhr.open(body === undefined ? "GET" : "POST", path);
    xhr.responseType = "blob";
    for (const [name, value] of headersFor(options)) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = ({ loaded, total }) => {
      keepWaiting();
      onProgress?.(loaded / total);
    };
    xhr.onprogress = keepWaiting;
    xhr.onload = () => resolve(xhr);
    xhr.onerror = () => stop(UNREACHABLE);
    xhr.onloadend = () => clearTimeout(timer);
    keepWaiting();
    xhr.send(body);
  });
}

export async function parse(blob) {
  try {
    return JSON.parse(await blob.text());
  } catch {
    throw new Refusal(STRANGE);
  }
}

async function refusalOf({ status, response }) {
  const content = await parse(response).catch(() => null);
  const problems = content?.detail;
  const isOurs = Array.isArray(problems);
  if (isOurs && status !== 401 && status !== 404) {
    const message = problems.map(({ msg }) => msg).join(" ");
    return new Refusal(message, { status, problems });
  }
  if (status in BY_STATUS) return new Refusal(BY_STATUS[status], { status });
  const message = `The service is not answering (status ${status}). Try again shortly.`;
  return new Refusal(message, { status, isOutage: true });
}

/** The reply's body, and a function that gives its headers. */
export async function request(path, options = {}) {
  const xhr = await send(path, options);
  const mayAskForKey = xhr.status === 401 && !options.inBackground;
  if (mayAskForKey && (await askForKey())) return request(path, options);
  if (xhr.status !== 200) throw await refusalOf(xhr);
  return { blob: xhr.response, header: (name) => xhr.getResponseHeader(name) };
}

export async function requestJson(path, options) {
  const { blob } = await request(path, options);
  return parse(blob);
}
