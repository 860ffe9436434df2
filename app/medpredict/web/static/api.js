// Requests to the service. Whatever goes wrong becomes a Refusal, in words that say what to do.
import { askForKey, keyHeader } from "./key.js";

const SECONDS = 15; // without any sign of life
const FROM_THE_PAGE = { "X-Requested-With": "medpredict-page" }; // so that advice names its fields
const STRANGE = "Something other than the service answered, such as a proxy or a login page.";
const BY_STATUS = {
  413: "This is too large for the service, or for a proxy in front of it. Split the file.",
  429: "Too many requests have been made. Wait a moment and try again.",
};

export class Refusal extends Error {
  constructor(problems) {
    // `cause` leaves out advice that is meant for programs. The page asks the user instead.
    const causes = problems.map(({ cause, msg }) => cause ?? msg).filter(Boolean);
    const messages = causes.length ? causes : problems.map(({ msg }) => msg);
    super(messages.join(" "));
    Object.assign(this, { problems, messages });
  }
}

export const refusal = (msg) => new Refusal([{ msg }]);

/** It uses XMLHttpRequest because fetch cannot report the progress of an upload. */
function send(path, { body, accept = "application/json", seconds = SECONDS, signal, onProgress }) {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    let timer;
    const stop = (message) => {
      reject(Object.assign(refusal(message), { isOutage: true }));
      xhr.abort();
    };
    const wait = () => {
      clearTimeout(timer);
      timer = setTimeout(stop, seconds * 1000, `The service gave no answer for ${seconds} seconds. Try again.`);
    };
    xhr.open(body === undefined ? "GET" : "POST", path);
    xhr.responseType = "blob";
    for (const header of Object.entries({ Accept: accept, ...FROM_THE_PAGE, ...keyHeader() })) xhr.setRequestHeader(...header);
    xhr.upload.onprogress = ({ loaded, total }) => {
      wait();
      onProgress?.(loaded / total);
    };
    xhr.onprogress = wait;
    xhr.onload = () => resolve(xhr);
    xhr.onerror = () => stop("The service cannot be reached, or its answer was cut off. Try again.");
    xhr.onloadend = () => clearTimeout(timer);
    signal?.addEventListener("abort", () => stop("Cancelled."));
    wait();
    xhr.send(body);
  });
}

export async function parse(blob) {
  try {
    return JSON.parse(await blob.text());
  } catch {
    throw refusal(`${STRANGE} Reload the page, or ask whoever runs the service.`);
  }
}

/** The reply's body, and a function that gives its headers. */
export async function request(path, options = {}) {
  const xhr = await send(path, options);
  if (xhr.status === 401 && !options.quietly) {
    if (!(await askForKey())) throw refusal("The service needs an API key. Try again to give one.");
    return request(path, options);
  }
  if (xhr.status === 200) return { blob: xhr.response, header: (name) => xhr.getResponseHeader(name) };
  const problems = (await parse(xhr.response).catch(() => null))?.detail;
  if (Array.isArray(problems)) throw Object.assign(new Refusal(problems), { status: xhr.status });
  if (xhr.status in BY_STATUS) throw refusal(BY_STATUS[xhr.status]);
  throw Object.assign(refusal(`The service is not answering (status ${xhr.status}). Try again shortly.`), { isOutage: true });
}

export const get = async (path, options) => parse((await request(path, options)).blob);
export const post = (path, content) => get(path, { body: JSON.stringify(content) });
