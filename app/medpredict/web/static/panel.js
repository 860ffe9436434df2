// The panel that shows how a file is read, and lets each choice be changed. The service declares
// the fields' labels, and which of them go together.
import * as choice from "./choices.js";
import { $, button, draw, el } from "./dom.js";
import { state, watch } from "./state.js";
import { apply, choose, currentResult, currentUpload, isOutdated } from "./upload.js";
import { readAgain, type } from "./upload.js";
import { percent, rowCount } from "./wording.js";

const ENCODINGS = new Map([
  ["utf-8", "Unicode (UTF-8)"],
  ["cp1252", "Western European"],
  ["cp1250", "Central European"],
  ["cp1251", "Cyrillic"],
  ["cp1253", "Greek"],
  ["cp1254", "Turkish"],
  ["cp1255", "Hebrew"],
  ["cp1256", "Arabic"],
  ["cp1257", "Baltic"],
  ["cp874", "Thai"],
  ["cp932", "Japanese"],
  ["gb18030", "Chinese"],
  ["cp949", "Korean"],
]);
const SCALES = { probability: "Probability, 0 to 1", percent: "Percent", points: "Points" };
const PERIODS = ["month", "quarter", "year"].map((period) => [period, `By ${period}`]);
const CLASSES = ["negative_label", "positive_label"];
const HINTS = {
  risk_column: "The model’s own, or risks from elsewhere that the file holds.",
  threshold: "Patients are flagged from this value on.",
  group_column: "So that a patient with several rows counts once.",
  time_column: "If some patients were not followed for the whole time.",
  horizon:
    "The time span of the risk, in the unit of that column: 10 for ten years, or 3652 in days.",
  prevalence: "Only for a case-control study: the share of the population with the outcome.",
};

function drawPanel() {
  const upload = currentUpload();
  const focused = $("reading").contains(document.activeElement) && document.activeElement.id;
  const isShown = upload?.bytes && !isOutdated(upload);
  draw("reading", isShown && panel(upload));
  if (focused) $(focused)?.focus({ preventScroll: true });
}

function panel(upload) {
  const isOutlined = upload.outlinedFor === upload.model;
  const source = [sheetField(upload), encodingField(upload), isOutlined && riskFields(upload)];
  const details = isOutlined && [measurements(upload), outcome(upload), study(upload)];
  const submit = el("button", { id: "apply", class: "primary" }, "Apply");
  return [
    el("h3", {}, `How ${upload.file.name} is read`),
    upload.note && el("p", { class: "note warn" }, upload.note),
    list(source),
    details,
    el("div", { class: "actions" }, submit),
  ];
}

// Kinds of field.

const list = (fields) => el("div", { class: "list" }, fields);
const group = (title, fields) => el("fieldset", {}, el("legend", {}, title), list(fields));
const labelOf = (upload, name) => upload.model.fields[name].label;

function field(label, control) {
  const { id } = control;
  control.setAttribute("aria-describedby", `${id}-hint ${id}-error`);
  return el(
    "div",
    { class: "field" },
    el("label", { for: id }, label),
    control,
    el("span", { id: `${id}-hint`, class: "hint" }, HINTS[id]),
    el("span", { id: `${id}-error`, class: "error" }),
  );
}

/** `options` are pairs of a value of any kind and its text. Until one is current, it asks. */
function select(id, label, options, current, onChange) {
  const isOpen = !options.some(([value]) => value === current);
  const all = isOpen ? [[current, "Choose…"], ...options] : options;
  const items = all.map(([value, text]) => el("option", { selected: value === current }, text));
  const onchange = ({ target }) => onChange(all[target.selectedIndex][0]);
  return field(label, el("select", { id, onchange }, items));
}

function optionField(upload, name, options, label = labelOf(upload, name)) {
  if (!choice.isOffered(upload, name)) return null;
  const onChange = (value) => choose({ [name]: value });
  return select(name, label, options, choice.chosen(upload, name), onChange);
}

function freeColumns(upload, name) {
  const taken = choice.takenColumns(upload, name);
  const own = choice.chosen(upload, name);
  const columns = upload.outline.columns.map(({ title }, at) => [at, title]);
  return columns.filter(([at]) => at === own || !taken.has(at));
}

function columnField(upload, name, none = "None", label = undefined) {
  return optionField(upload, name, [[null, none], ...freeColumns(upload, name)], label);
}

function scaleField(upload, name) {
  const scales = upload.model.fields[name].choices.map((scale) => [scale, SCALES[scale]]);
  return optionField(upload, name, scales);
}

function numberField(upload, name, placeholder = false) {
  if (!choice.isOffered(upload, name)) return null;
  const unit = choice.unitOf(upload, name);
  const title = labelOf(upload, name);
  const label = title.endsWith(unit) ? title : `${title} in ${unit}`;
  const oninput = ({ target }) => type(choice.typedKey(upload, name), target.value);
  const value = choice.typedText(upload, name);
  const inputmode = unit !== "points" && "decimal"; // that keypad may have no minus sign
  return field(label, el("input", { id: name, inputmode, value, placeholder, oninput }));
}

// The file and its risks.

function sheetField(upload) {
  if (upload.sheets.length < 2) return null;
  const sheets = upload.sheets.map((name) => [name, name]);
  const current = choice.chosen(upload, "sheet");
  const onChange = (sheet) => readAgain({ sheet });
  return select("sheet", labelOf(upload, "sheet"), sheets, current, onChange);
}

function encodingField(upload) {
  const { outline, choices } = upload;
  const hasNone = outline ? !outline.encoding : upload.sheets.length > 0;
  if (hasNone) return null;
  const found = !choices.encoding && ENCODINGS.get(outline?.encoding);
  const automatic = [null, found ? `Automatic: ${found}` : "Automatic"];
  const onChange = (encoding) => readAgain({ encoding });
  const label = labelOf(upload, "encoding");
  return select("encoding", label, [automatic, ...ENCODINGS], choices.encoding ?? null, onChange);
}

function riskFields(upload) {
  const own = percent(upload.model.card.threshold.value).replace("%", ", the model’s own");
  const usual = choice.isOfRisks(upload) ? "from the outcome’s rate" : own;
  return [
    columnField(upload, "risk_column", "The model’s"),
    scaleField(upload, "risk_scale"),
    numberField(upload, "threshold", usual),
  ];
}

// The measurements.

function measurements(upload) {
  if (!choice.isOffered(upload, "columns")) return null;
  const { features } = upload.model;
  const columns = features.map((feature) => choice.placement(upload, feature).column);
  const placed = columns.filter(Number.isInteger).length;
  const isPlain = placed === features.length && !upload.choices.features.size;
  const open = Boolean($("columns")?.open || !isPlain || features.some(hasOtherUnits));
  const title = labelOf(upload, "columns");
  const summary = el("summary", {}, `${title}: ${placed} of ${features.length} have a column`);
  const free = freeColumns(upload, "columns");
  const fields = features.map((feature) => featureFields(upload, feature, free));
  return el("details", { id: "columns", open }, summary, list(fields));
}

/** Only the user knows a column's unit, so that choice is never folded away. */
const hasOtherUnits = ({ otherUnits }) => Object.keys(otherUnits).length > 0;

function featureFields(upload, feature, free) {
  const { name, title, optional, otherUnits } = feature;
  const { column, unit } = choice.placement(upload, feature);
  const columns = optional ? [[null, "None: it was not measured"], ...free] : free;
  const units = [feature.unit, ...Object.keys(otherUnits)].map((each) => [each, each]);
  const setColumn = (picked) => place(upload, feature, { column: picked, unit });
  const setUnit = (picked) => place(upload, feature, { column, unit: picked });
  const hasOneUnit = feature.unit && units.length === 1;
  const label = hasOneUnit ? `Column of ${title} (${feature.unit})` : `Column of ${title}`;
  const asksUnit = units.length > 1 && Number.isInteger(column);
  return [
    select(`column-${name}`, label, columns, column, setColumn),
    asksUnit && select(`file-unit-${name}`, `${title} is in`, units, unit, setUnit),
  ];
}

/** A column holds one feature, so any other that had it is open again. */
function place(upload, feature, wanted) {
  const features = new Map(upload.choices.features);
  for (const other of upload.model.features) {
    const { column, unit } = choice.placement(upload, other);
    const isTaken = column !== null && column === wanted.column;
    if (isTaken) features.set(other.name, { column: undefined, unit });
  }
  features.set(feature.name, wanted);
  choose({ features });
}

// The validation.

function outcome(upload) {
  const hasFewValues = ([at]) => upload.outline.columns[at].values;
  const columns = [[null, "None"], ...freeColumns(upload, "label_column").filter(hasFewValues)];
  const current = choice.chosen(upload, "label_column");
  const onChange = (column) => choose({ label_column: column, meanings: new Map() });
  const label = labelOf(upload, "label_column");
  const meanings = choice.valuesOfOutcome(upload).map((each, at) => meaningField(upload, each, at));
  return group("The true outcome", [
    select("label_column", label, columns, current, onChange),
    meanings,
  ]);
}

function meaningField(upload, [value, rows], at) {
  const fixed = new Map(choice.isOfRisks(upload) ? [] : upload.outline.fixed_meanings);
  const opposite = CLASSES[1 - fixed.get(value)];
  const isPossible = (name) => name !== opposite && choice.isOffered(upload, name);
  const names = ["positive_label", "negative_label", "competing_label"].filter(isPossible);
  const options = names.map((name) => [name, labelOf(upload, name)]);
  const onChange = (name) => {
    choose({ meanings: new Map([...upload.choices.meanings, [value, name]]) });
  };
  const shown = value ? `“${value}”` : "An empty cell";
  const label = `${shown} (${rowCount(rows)}) means`;
  const current = choice.meaningOf(upload, value);
  return select(`meaning-${at}`, label, [[null, "Not known"], ...options], current, onChange);
}

function study(upload) {
  if (choice.chosen(upload, "label_column") === null) return null;
  const hasDates = choice.chosen(upload, "date_column") !== null;
  const setPeriod = (period) => choose({ period });
  return group("The validation (optional)", [
    columnField(upload, "group_column"),
    columnField(upload, "time_column"),
    numberField(upload, "horizon"),
    numberField(upload, "prevalence"),
    subgroupFields(upload),
    columnField(upload, "date_column", "None", "Over time, by the dates in"),
    hasDates && select("period", "Periods", PERIODS, choice.periodOf(upload), setPeriod),
    columnField(upload, "against_column"),
    scaleField(upload, "against_scale"),
    numberField(upload, "against_threshold", "automatic"),
  ]);
}

function subgroupFields(upload) {
  const { by } = upload.choices;
  const free = freeColumns(upload, "by").filter(([at]) => !by.includes(at));
  const add = (column) => column !== null && choose({ by: [...by, column] });
  const remover = (column) => {
    const remove = () => choose({ by: by.filter((other) => other !== column) });
    return button(`Remove the subgroups of ${upload.outline.columns[column].title}`, remove);
  };
  const control = select("add-by", labelOf(upload, "by"), free, null, add);
  control.append(...by.map(remover));
  return control;
}

function markProblems(result) {
  for (const control of $("reading").querySelectorAll("input, select")) {
    const message = result?.problems?.get(control.id) ?? "";
    $(`${control.id}-error`).textContent = message;
    control.setAttribute("aria-invalid", Boolean(message));
  }
  $("reading").querySelector('[aria-invalid="true"]')?.focus();
}

$("reading").onsubmit = (event) => {
  event.preventDefault();
  apply();
};

// Typing changes none of these, so it does not redraw the field that is being typed in.
watch(() => {
  const { file, bytes, outline, choices, sheets, note } = currentUpload() ?? {};
  return [state.model, file, bytes, outline, choices, sheets, note];
}, drawPanel);
watch(() => [currentResult(), state.model], markProblems);
