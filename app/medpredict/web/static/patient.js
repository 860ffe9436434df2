// One patient's form, and the answer for it. The service reads all text, whether typed or pasted.
//
// A form belongs to one version of a model. Its `cells`, `units` and `notes` are Maps, by the
// feature's name. `chosenUnits` leaves out the units that only a pasted header has stated.
// An outcome is shown only while the form that it answers is the current one.
import { pinned, requestJson } from "./api.js";
import { refresh } from "./models.js";
import { state, update, watch } from "./state.js";

export const currentForm = () => state.model && state.forms[state.model.name];

export function currentOutcome() {
  return state.outcome?.form === currentForm() ? state.outcome : null;
}

/** The unit in which this feature's field is filled in, if it has any. */
export const unitIn = (form, feature) => form.units.get(feature.name) || feature.unit || "";

/** What a number in that unit is multiplied by, to give the feature's own unit. */
export function factorIn(form, feature) {
  const chosen = form.units.get(feature.name);
  return chosen ? feature.otherUnits[chosen] : 1;
}

const mapOf = (object) => new Map(Object.entries(object));
const emptyForm = (model) => ({
  model,
  cells: new Map(),
  units: new Map(),
  chosenUnits: new Map(),
  notes: new Map(),
});
const withForm = (form) => ({ forms: { ...state.forms, [form.model.name]: form } });

/** Change one field's text or unit. `part` is "cells" or "units". */
export function edit(part, name, value) {
  const form = currentForm();
  const changed = new Map(form[part]).set(name, value);
  const notes = new Map(form.notes);
  notes.delete(name);
  const chosenUnits = new Map(form.chosenUnits);
  if (part === "units") chosenUnits.set(name, value);
  update(withForm({ ...form, [part]: changed, chosenUnits, notes }));
}

export function clear() {
  update({ ...withForm(emptyForm(state.model)), outcome: null });
}

export function fillExample(values) {
  const form = emptyForm(state.model);
  for (const [name, value] of Object.entries(values)) form.cells.set(name, String(value ?? ""));
  ask(form);
}

export const predict = () => ask(currentForm());

/** The last patient's values go at once, whatever becomes of the text. The chosen units stay. */
export function paste(text) {
  const { model, chosenUnits } = currentForm();
  ask({ ...emptyForm(model), units: chosenUnits, chosenUnits }, text);
}

async function ask(form, text = "") {
  const pending = { form, isPending: true };
  update({ ...withForm(form), outcome: pending });
  const outcome = await outcomeFor(form, text);
  if (currentOutcome() === pending) update({ ...withForm(outcome.form), outcome });
  if (outcome.isVersionGone) refresh();
}

async function outcomeFor(form, text) {
  const path = pinned(`models/${form.model.name}/read`, form.model);
  const cells = Object.fromEntries(form.cells);
  const units = Object.fromEntries(form.units);
  const body = JSON.stringify({ text, cells, units });
  try {
    const reply = await requestJson(path, { body, isExploring: true });
    return {
      form: { ...form, cells: mapOf(reply.cells), units: mapOf(reply.units) },
      problems: mapOf(reply.problems),
      values: reply.values,
      answer: reply.answer,
      curves: mapOf(reply.curves ?? {}),
    };
  } catch (error) {
    const isVersionGone = error.status === 404;
    return { form, error: error.message, isOutage: error.isOutage, isVersionGone };
  }
}

/** What becomes of a field in another version: its `cell` and `unit`, and a `note` that says so. */
function carriedField(form, before, feature) {
  const cell = form.cells.get(feature.name) ?? "";
  const unit = unitIn(form, before);
  const ownUnit = feature.unit ?? "";
  const cleared = (what) => {
    const typed = `${cell} ${unit}`.trim();
    return { note: `The new version has ${what} here, so “${typed}” was cleared.` };
  };

  if (JSON.stringify(before.levels) !== JSON.stringify(feature.levels)) {
    return cleared(feature.levels.length ? "other choices" : "a number");
  }
  if (unit === ownUnit) return { cell };
  if (!Object.hasOwn(feature.otherUnits, unit)) return cleared("another unit");
  if (before.unit === feature.unit) return { cell, unit };
  const note = `The new version works in ${ownUnit}. This is still in ${unit}, and is converted.`;
  return { cell, unit, note };
}

/** The form for another version of its model. No value is ever read in another unit. */
function carriedOver(form, model) {
  const carried = emptyForm(model);
  for (const feature of model.features) {
    const { name } = feature;
    const before = form.model.features.find((each) => each.name === name);
    if (!before) continue;
    const { cell, unit, note } = carriedField(form, before, feature);
    const wasFilled = Boolean(form.cells.get(name));
    carried.cells.set(name, cell ?? "");
    carried.units.set(name, unit ?? "");
    const isPasted = (form.units.get(name) ?? "") !== (form.chosenUnits.get(name) ?? "");
    if (!isPasted) carried.chosenUnits.set(name, unit ?? "");
    carried.notes.set(name, (wasFilled && note) || form.notes.get(name));
  }
  return carried;
}

function adoptForm(model) {
  if (!model) return;
  const hasForm = Object.hasOwn(state.forms, model.name);
  const form = hasForm ? carriedOver(state.forms[model.name], model) : emptyForm(model);
  update(withForm(form));
}

// Every view of the form imports this module, so this runs before any of them is drawn.
watch(() => [state.model], adoptForm);
