// Requests to the service. The API key is asked for when needed, and kept in memory only.
import { $ } from "./dom.js";

let key = "";

export class Refusal extends Error {
  constructor(problems) {
    super(problems.map((problem) => problem.msg).join(" "));
    this.problems = problems;
  }
}

const refusal = (msg) => new Refusal([{ loc: [], msg }]);

function askForKey() {
  const dialog = $("key-dialog");
  $("key-error").hidden = !key;
  $("key").value = dialog.returnValue = "";
  $("key-form").onsubmit = (event) => {
    event.preventDefault();
    dialog.close("given");
  };
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  });
}

export async function request(path, options = {}) {
  const headers = { ...options.headers, ...(key && { "X-API-Key": key }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw refusal("The service cannot be reached. Check the connection and try again.");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (!(await askForKey())) throw refusal("An API key is needed. Reload the page to give one.");
    key = $("key").value.trim();
    return request(path, options);
  }
  const body = await response.json().catch(() => ({}));
  throw body.detail ? new Refusal(body.detail) : refusal(`The service answered ${response.status}.`);
}

export const json = async (path, options) => (await request(path, options)).json();
