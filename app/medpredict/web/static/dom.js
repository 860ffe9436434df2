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
  const head = el("tr", {}, headings.map((text) => el("th", { scope: "col" }, text)));
  const body = rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell))));
  const whole = el("table", {}, el("thead", {}, head), el("tbody", {}, body));
  return el("div", { class: "scroll", tabindex: 0 }, whole);
}

/** Show a message in an element, or hide the element if there is none. */
export function say(element, message) {
  element.textContent = message;
  element.hidden = !message;
}

export const count = (number) => number.toLocaleString("en");
export const rowCount = (number) => `${count(number)} ${number === 1 ? "row" : "rows"}`;
export const span = (low, high) => `${low}\u00a0to\u00a0${high}`;
export const words = (name) => name.replaceAll("_", " ");

/** What the risk is of. A label such as "event" or "2" says nothing, so the model's title is used. */
export function outcomeOf({ card: { labels, title } }) {
  return /^(event|disease|yes|true|positive|ill|.?|[\d\W]+|\d.* or .*)$/i.test(labels[1]) ? `“${title}” (${words(labels[1])})` : `“${words(labels[1])}”`;
}

export const short = (number) => String(Number(number.toPrecision(Math.abs(number) < 1000 ? 3 : 5)));

/** A message from the service, with each feature's title in place of its name. */
export function titled({ features }, text) {
  const titles = new Map(features.map(({ name, title }) => [name, title]));
  return text.replace(/'[^']*'|[\p{L}\p{N}_]+/gu, (word) => titles.get(word) ?? word);
}

/** Only a diagnosis is certain, so rounding must not make an estimate look so. */
export function percent(share, decimals = 1) {
  const step = 10 ** -(decimals + 2);
  if (share === 1) return "100%";
  if (share < step) return `<${(step * 100).toFixed(decimals)}%`;
  return share > 1 - step ? `>${(100 - step * 100).toFixed(decimals)}%` : `${(share * 100).toFixed(decimals)}%`;
}

/** Two shares, with as many decimals as it takes to tell them apart. */
export function percents(a, b) {
  const decimals = [1, 2, 3, 4, 5].find((each) => percent(a, each) !== percent(b, each)) ?? 1;
  return [percent(a, decimals), percent(b, decimals)];
}
