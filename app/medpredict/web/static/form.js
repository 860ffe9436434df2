// The form for one patient. It is built from the model's features, and filled from the state.
import { $, button, draw, el, say } from "./dom.js";
import { clear, currentForm, currentOutcome, edit } from "./patient.js";
import { fillExample, paste, predict } from "./patient.js";
import { state, watch } from "./state.js";
import { words } from "./wording.js";

// A tab, a line end or a semicolon, or two commas, or three numbers with spaces between them.
const SEVERAL_CELLS = /[\t\n;]|,.*,|\d .*\d .*\d/;

const option = (value, text) => el("option", { value }, text);

function numberInput({ optional, accepted_range }) {
  const input = el("input");
  if (optional) input.placeholder = "not measured";
  if (accepted_range[0] >= 0) input.inputMode = "decimal"; // that keypad may have no minus sign
  return input;
}

function control(feature) {
  const { name, title, meaning, optional, levels } = feature;
  const element = levels.length ? el("select") : numberInput(feature);
  element.id = `field-${name}`;
  element.oninput = () => edit("cells", name, element.value);
  element.setAttribute("aria-required", !optional);
  element.setAttribute("aria-describedby", `hint-${name} note-${name} error-${name}`);
  if (feature.grid) element.setAttribute("aria-label", title);
  if (meaning) element.title = meaning;
  return element;
}

function unitControl({ name, title, unit, otherUnits }) {
  const others = Object.keys(otherUnits).map((other) => option(other, other));
  if (!others.length) return unit && el("span", { class: "unit" }, unit);
  const attributes = { id: `unit-${name}`, "aria-label": `Unit of ${title}` };
  const select = el("select", attributes, option("", unit), others);
  select.oninput = () => edit("units", name, select.value);
  return select;
}

function field(feature, title, meaning) {
  const { name } = feature;
  const optional = feature.optional && el("span", { class: "unit" }, " optional");
  const label = el("label", { for: `field-${name}` }, title, optional);
  const entry = el("div", { class: "entry" }, control(feature), unitControl(feature));
  const range = el("span", { id: `range-${name}` });
  const hint = el("span", { id: `hint-${name}`, class: "hint" }, meaning && `${meaning}. `, range);
  const note = el("span", { id: `note-${name}`, class: "changed", hidden: true });
  const error = el("span", { id: `error-${name}`, class: "error", hidden: true });
  return el("div", { class: "field" }, label, entry, hint, note, error);
}

function plainFields(features) {
  const fields = features.map((feature) => field(feature, feature.title, feature.meaning));
  return el("div", { class: "list" }, fields);
}

/**
 * Neighbours that share a row or a column of the task's grid, under its name. The fields stay in
 * the features' order, so a row that is copied in the order on screen lands in the right fields.
 */
function groupedFields(features) {
  const shared = features[0].grid[0] === features[1]?.grid[0] ? 0 : 1;
  const groups = [];
  for (const feature of features) {
    const name = feature.grid[shared];
    if (groups.at(-1)?.name !== name) groups.push({ name, fields: [] });
    groups.at(-1).fields.push(field(feature, feature.grid[1 - shared]));
  }
  return groups.map(group);
}

function group({ name, fields }) {
  const legend = el("legend", {}, name);
  return el("fieldset", { class: "group" }, legend, el("div", {}, fields));
}

function exampleButton([title, values]) {
  return button(title, () => fillExample(values));
}

function build({ card, features }) {
  const hasGrid = features.every((feature) => feature.grid);
  draw("fields", hasGrid ? groupedFields(features) : plainFields(features));
  const examples = Object.entries(card.examples).map(exampleButton);
  draw("examples", el("span", { class: "hint" }, "Examples"), examples);
}

/** Pasted text that is no level becomes a choice too, so that the field shows what is refused. */
function offerLevels(select, { levels, optional }, cell) {
  if (!select.options.length) {
    const choices = levels.map((level) => option(level, words(level)));
    select.append(option("", optional ? "not known" : "Choose…"), ...choices);
  }
  select.length = levels.length + 1;
  if (cell && !levels.includes(cell)) select.append(option(cell, cell));
}

/** A field keeps its message until that field is changed. */
function problemAt(name, form, outcome) {
  if (outcome?.form.model !== form.model) return "";
  const isSame = (part) => outcome.form[part].get(name) === form[part].get(name);
  if (!isSame("cells") || !isSame("units")) return "";
  return outcome.problems?.get(name) ?? "";
}

function fillField(feature, form, outcome) {
  const { name } = feature;
  const element = $(`field-${name}`);
  const cell = form.cells.get(name) ?? "";
  const unit = form.units.get(name) ?? "";
  if (feature.levels.length) offerLevels(element, feature, cell);
  else $(`range-${name}`).textContent = feature.ranges[unit];
  if (element.value !== cell) element.value = cell;
  if ($(`unit-${name}`)) $(`unit-${name}`).value = unit;

  const problem = problemAt(name, form, outcome);
  say($(`note-${name}`), form.notes.get(name) ?? "");
  say($(`error-${name}`), problem);
  element.setAttribute("aria-invalid", Boolean(problem));
}

function fill(form, outcome) {
  if (!form) return;
  for (const feature of form.model.features) fillField(feature, form, outcome);
}

function focusFirstProblem(outcome) {
  if (!outcome?.problems?.size) return;
  const element = $("patient").querySelector('[aria-invalid="true"]');
  element.focus({ preventScroll: true });
  element.closest(".field").scrollIntoView({ block: "center" }); // with its label and its message
}

$("patient").onsubmit = (event) => {
  event.preventDefault();
  predict();
};

$("patient").onreset = (event) => {
  event.preventDefault();
  clear();
};

$("patient").onpaste = (event) => {
  const text = event.clipboardData.getData("text");
  if (!SEVERAL_CELLS.test(text.trim())) return;
  event.preventDefault();
  paste(text);
};

watch(
  () => [state.model],
  (model) => model && build(model),
);
watch(() => [currentForm(), state.outcome], fill);
watch(() => [currentOutcome()], focusFirstProblem);
