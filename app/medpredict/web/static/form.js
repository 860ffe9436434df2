// The form for one patient. It is built from the model's features, and filled from the state.
import { $, draw, el, say } from "./dom.js";
import { clear, edit, fillExample, paste, predict } from "./patient.js";
import { currentForm, currentOutcome, state, watch } from "./state.js";

Object.assign($("patient"), {
  onsubmit(event) {
    event.preventDefault();
    predict();
  },
  onreset(event) {
    event.preventDefault();
    clear();
  },
  onpaste(event) {
    const text = event.clipboardData.getData("text");
    const isOneValue = !/[\t\n;]|,.*,|\d .*\d .*\d/.test(text.trim());
    if (isOneValue) return;
    event.preventDefault();
    paste(text);
  },
});

watch(
  () => [state.model],
  (model) => model && build(model),
);
watch(
  () => [state.model, currentForm(), state.outcome],
  (model, form, outcome) => model && fill(model, form, outcome),
);
watch(
  () => [currentOutcome()],
  (outcome) => outcome?.problems && focusFirstProblem(),
);

function build({ card, features }) {
  draw(
    "fields",
    features.every((feature) => feature.grid)
      ? grid(features)
      : el("div", { class: "list" }, features.map(field)),
  );
  const button = ([title, values]) =>
    el("button", { type: "button", onclick: () => fillExample(values) }, title);
  draw(
    "examples",
    el("span", { class: "hint" }, "Examples"),
    Object.entries(card.examples).map(button),
  );
}

function fill(model, form, outcome) {
  for (const feature of model.features) {
    const { name, levels } = feature;
    const [cell, unit] = [form.cells[name] ?? "", form.units[name] ?? ""];
    const control = $(`field-${name}`);
    if (control.value !== cell) control.value = cell;
    if ($(`unit-${name}`)) $(`unit-${name}`).value = unit;
    $(`range-${name}`).textContent = levels.length ? "" : feature.ranges[unit];

    // A field keeps its message until that field is changed.
    const judged = outcome?.model === model ? outcome.form : null;
    const isUnchanged =
      judged && judged.cells[name] === form.cells[name] && judged.units[name] === form.units[name];
    const message = (isUnchanged && outcome.problems?.[name]) || "";
    say($(`error-${name}`), message);
    control.setAttribute("aria-invalid", Boolean(message));
  }
}

function focusFirstProblem() {
  const control = $("patient").querySelector('[aria-invalid="true"]');
  control?.focus({ preventScroll: true });
  control?.closest(".row, .list > .field").scrollIntoView({ block: "center" }); // with its label and its message
}

function control({ name, title, meaning, optional, levels, grid, accepted_range }) {
  const attributes = {
    id: `field-${name}`,
    title: meaning || false,
    "aria-label": grid ? title : false,
    "aria-required": !optional && "true",
    "aria-describedby": `hint-${name} error-${name}`,
    oninput: ({ target }) => edit("cells", name, target.value),
  };
  const inputmode = accepted_range[0] >= 0 && "decimal"; // that keypad may have no minus sign
  if (!levels.length)
    return el("input", { ...attributes, inputmode, placeholder: optional && "not measured" });
  const none = el("option", { value: "" }, optional ? "not known" : "Choose…");
  return el(
    "select",
    attributes,
    none,
    levels.map((level) => el("option", { value: level }, level)),
  );
}

function unitOf({ name, title, unit, otherUnits }) {
  const others = Object.keys(otherUnits);
  if (!others.length) return unit && el("span", { class: "unit" }, unit);
  return el(
    "select",
    {
      id: `unit-${name}`,
      "aria-label": `Unit of ${title}`,
      oninput: ({ target }) => edit("units", name, target.value),
    },
    el("option", { value: "" }, unit),
    others.map((other) => el("option", { value: other }, other)),
  );
}

function field(feature) {
  const { name, title, meaning, optional, grid } = feature;
  return el(
    "div",
    { class: "field" },
    el(
      "label",
      { for: `field-${name}` },
      grid ? grid[1] : title,
      optional && el("span", { class: "unit" }, " optional"),
    ),
    el("div", { class: "entry" }, control(feature), unitOf(feature)),
    el(
      "span",
      { id: `hint-${name}`, class: "hint" },
      !grid && meaning && `${meaning}. `,
      el("span", { id: `range-${name}` }),
    ),
    !grid && errorOf(feature),
  );
}

const errorOf = ({ name }) => el("span", { id: `error-${name}`, class: "error", hidden: true });

function grid(features) {
  const row = (name) => {
    const members = features.filter((feature) => feature.grid[0] === name);
    const cells = el("div", { class: "cells" }, members.map(field));
    return el(
      "div",
      { class: "row", role: "group", "aria-label": name },
      el("span", { class: "row-name" }, name),
      cells,
      members.map(errorOf),
    );
  };
  return el(
    "div",
    { class: "grid" },
    [...new Set(features.map((feature) => feature.grid[0]))].map(row),
  );
}
