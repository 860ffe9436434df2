// Elements are built here and nowhere else. Strings always become text, never markup.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const draw = (id, ...children) => $(id).replaceChildren(...present(children));

export function table(headings, rows) {
  const heading = (text) => el("th", { scope: "col" }, text);
  const cell = (content) => el("td", {}, content);
  const row = (cells) => el("tr", {}, cells.map(cell));
  const head = el("thead", {}, el("tr", {}, headings.map(heading)));
  const body = el("tbody", {}, rows.map(row));
  return el("div", { class: "scroll", tabindex: 0 }, el("table", {}, head, body));
}

/** Show a message in an element, or hide the element if there is none. */
export function say(element, message) {
  element.textContent = message;
  element.hidden = !message;
}

export const button = (text, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, text);
