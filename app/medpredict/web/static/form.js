// The form for one patient, built from the card's features. The service judges the values.
import { json } from "./api.js";
import { $, el, say, span } from "./dom.js";
import { readPasted } from "./paste.js";
import { clearResult, showResult } from "./result.js";

const input = (name) => $(`field-${name}`);
let edits = 0; // an answer is shown only if the form is still as it was sent

export function buildForm(card) {
  const isGrid = card.features.every((feature) => feature.grid);
  $("fields").replaceChildren(isGrid ? grid(card.features) : list(card.features));
  $("examples").replaceChildren(
    el("span", { class: "hint" }, "Examples"),
    ...Object.entries(card.examples).map(([title, values]) =>
      el("button", { type: "button", onclick: () => fill(card, values) }, title),
    ),
  );
  Object.assign($("patient"), {
    onsubmit: (event) => (event.preventDefault(), predict(card)),
    onreset: () => forget(card),
    oninput: ({ target }) => (edits++, clearResult(), mark(target.name, "")),
    onpaste: (event) => paste(card, event),
  });
  forget(card);
}

function control(feature) {
  const { name, title, meaning, optional, accepted_range: [low, high] } = feature;
  return [
    el("input", {
      id: `field-${name}`,
      name,
      inputmode: "decimal",
      title: meaning,
      placeholder: optional && "not measured",
      "aria-label": feature.grid ? title : false,
      "aria-describedby": `range-${name} error-${name}`,
    }),
    el("span", { id: `range-${name}`, class: "hint" }, feature.grid ? "" : `${meaning}. `, span(low, high)),
  ];
}

const errorOf = ({ name }) => el("span", { id: `error-${name}`, class: "error", hidden: true });

function list(features) {
  const field = (feature) => {
    const unit = feature.unit && el("span", { class: "unit" }, ` ${feature.unit}`);
    const label = el("label", { for: `field-${feature.name}` }, feature.title, unit);
    return el("div", { class: "field" }, label, control(feature), errorOf(feature));
  };
  return el("div", { class: "list" }, features.map(field));
}

function grid(features) {
  const distinct = (side) => [...new Set(features.map((feature) => feature.grid[side]))];
  const row = (name) => {
    const members = features.filter((feature) => feature.grid[0] === name);
    const cells = members.map((feature) => el("div", { class: "field" }, control(feature)));
    return [el("span", { class: "row-name" }, name), ...cells, ...members.map(errorOf)];
  };
  const headings = ["", ...distinct(1)].map((text) => el("span", { class: "column-name" }, text));
  return el("div", { class: "grid" }, headings, distinct(0).flatMap(row));
}

function mark(name, message) {
  say($(`error-${name}`), message);
  input(name).setAttribute("aria-invalid", Boolean(message));
}

function forget(card) {
  edits++;
  for (const { name } of card.features) mark(name, "");
  say($("form-error"), "");
  clearResult();
}

function fill(card, values) {
  for (const { name } of card.features) input(name).value = values[name] ?? "";
  predict(card);
}

async function paste(card, event) {
  const text = event.clipboardData.getData("text").replace(/[\r\n]+$/, "");
  if (text.trim().split(/[\s;,]/).length < 3) return; // one value, perhaps with a decimal comma
  event.preventDefault();
  try {
    fill(card, await readPasted(card, text));
  } catch (error) {
    say($("form-error"), error.message);
  }
}

/** A number, null if empty, or else the text itself, which the service will refuse. */
function read(name) {
  const text = input(name).value.trim();
  if (/^(na|n\/a|\?|)$/i.test(text)) return null;
  const isAmbiguous = /^[1-9]\d{0,2},\d{3}$/.test(text);
  const isNumber = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?$/i.test(text) && text.length < 40;
  return isNumber && !isAmbiguous ? Number(text.replace(",", ".")) : text;
}

async function predict(card) {
  forget(card);
  const sent = edits;
  const values = Object.fromEntries(card.features.map(({ name }) => [name, read(name)]));
  try {
    const body = JSON.stringify(values);
    const answer = await json(`predict/${card.model}?explain=true`, { method: "POST", body });
    if (sent === edits) showResult(card, values, answer);
  } catch (error) {
    if (sent === edits) showProblems(card, error.problems ?? [{ loc: [], msg: error.message }]);
  }
}

function showProblems(card, problems) {
  for (const { loc, msg, type } of problems) {
    const feature = card.features.find(({ name }) => name === loc[1]);
    const notNumber = `${feature?.title} must be a plain number, such as 1200 or 1.2.`;
    if (!feature) say($("form-error"), msg);
    else mark(feature.name, type === "float_type" ? notNumber : msg.replace(feature.name, feature.title));
  }
  $("patient").querySelector('[aria-invalid="true"]')?.focus();
}
