// The panel that shows how a file was read, and lets each choice be changed.
import { chosen, isOfRisks, meanings, placement } from "./choices.js";
import { $, draw, el } from "./dom.js";
import { outcomeOf, rowCount } from "./wording.js";
import { currentUpload, state, watch } from "./state.js";
import { apply, choose } from "./upload.js";

const ENCODINGS = {
  "utf-8": "Unicode (UTF-8)",
  cp1252: "Western European",
  cp1250: "Central European",
  cp1251: "Cyrillic",
  cp1253: "Greek",
  cp1254: "Turkish",
  cp1255: "Hebrew",
  cp1256: "Arabic",
  cp1257: "Baltic",
  cp874: "Thai",
  cp932: "Japanese",
  gb18030: "Chinese",
  cp949: "Korean",
};
const SCALES = [
  [null, "As the column shows"],
  ["probability", "0 to 1"],
  ["percent", "Percent"],
  ["points", "Points"],
];
const PERIODS = [
  [null, "No"],
  ...["month", "quarter", "year"].map((period) => [period, `By ${period}`]),
];

$("reading").onsubmit = (event) => {
  event.preventDefault();
  apply();
};

watch(
  () => [currentUpload(), state.model],
  (upload, model) => {
    const focused = $("reading").contains(document.activeElement) && document.activeElement.id;
    const isOpen = $("columns")?.open;
    draw(
      "reading",
      (upload?.outline || upload?.error) && upload.file.size > 0 && panel(upload, model, isOpen),
    );
    if (focused) $(focused)?.focus();
  },
);

function panel(upload, model, isOpen) {
  const { outline, controller, isEdited } = upload;
  return [
    el("h3", {}, "How the file is read"),
    el("div", { class: "list" }, source(upload)),
    outline && [
      !isOfRisks(upload) && measurements(upload, model, isOpen),
      outcome(upload, model),
      study(upload),
    ],
    el(
      "div",
      { class: "actions" },
      el("button", { id: "apply", class: "primary", disabled: Boolean(controller) }, "Apply"),
      isEdited && el("span", { class: "hint" }, "The results do not have your changes yet."),
    ),
  ];
}

/** `options` are pairs of a value of any kind and its text. */
function select(id, label, options, current, onChange) {
  const choices = options.map(([value, text]) =>
    el("option", { selected: value === current }, text),
  );
  const onchange = ({ target }) => onChange(options[target.selectedIndex][0]);
  return field(id, label, el("select", { id, onchange }, choices));
}

const field = (id, label, control) =>
  el("div", { class: "field" }, el("label", { for: id }, label), control);
const option = (upload, name, label, options) =>
  select(name, label, options, chosen(upload, name), (value) => choose({ [name]: value }));
const columns = ({ outline }, none, keep = () => true) => [
  [null, none],
  ...outline.columns.flatMap((column, at) => (keep(column, at) ? [[at, column.title]] : [])),
];

/** Its value is taken without drawing the panel again, which would swallow a click on Apply. */
function number(upload, name, label) {
  const oninput = ({ target }) =>
    (state.upload.choices = {
      ...state.upload.choices,
      [name]: target.value === "" ? null : target.valueAsNumber,
    });
  return field(
    name,
    label,
    el("input", {
      id: name,
      type: "number",
      step: "any",
      required: name === "horizon",
      value: chosen(upload, name) ?? "",
      oninput,
    }),
  );
}

function source(upload) {
  const { sheets = [], encoding = "unknown" } = upload.outline ?? {};
  const found =
    { ascii: "Plain text", "utf-8-sig": ENCODINGS["utf-8"], unknown: "Found by itself" }[
      encoding
    ] ??
    ENCODINGS[encoding] ??
    encoding;
  const first = [null, upload.choices.encoding ? "Found by itself" : found];
  return [
    sheets.length > 0 &&
      option(
        upload,
        "sheet",
        "Sheet",
        sheets.map((name) => [name, name]),
      ),
    encoding &&
      select(
        "encoding",
        "Alphabet",
        [first, ...Object.entries(ENCODINGS)],
        upload.choices.encoding ?? null,
        (value) => choose({ encoding: value }),
      ),
    upload.outline &&
      option(
        upload,
        "risk_column",
        "Risks to judge",
        columns(upload, "The model’s").map(([at, title]) => [
          at,
          at === null ? title : `The column ${title}`,
        ]),
      ),
    upload.outline && isOfRisks(upload) && option(upload, "risk_scale", "Their scale", SCALES),
  ];
}

function measurements(upload, { features }, isOpen) {
  const lacking = features.filter(({ name }) => placement(upload, name).column === null);
  const controls = features.map(({ name, title, unit, otherUnits }) => {
    const place = placement(upload, name);
    const change = (changes) =>
      choose({
        features: {
          ...upload.choices.features,
          [name]: { column: place.column, unit: place.unit, ...changes },
        },
      });
    const options = [
      ...(place.isOpen ? [[undefined, "Choose…"]] : []),
      ...columns(upload, "None: it was not measured"),
    ];
    const units = [[null, unit], ...Object.keys(otherUnits).map((other) => [other, other])];
    return [
      select(
        `column-${name}`,
        `Column of ${title}`,
        options,
        place.isOpen ? undefined : place.column,
        (column) => change({ column: column ?? null }),
      ),
      units.length > 1 &&
        place.column !== null &&
        select(`file-unit-${name}`, `${title} is in`, units, place.unit, (value) =>
          change({ unit: value }),
        ),
    ];
  });
  const summary = `Measurements: ${features.length - lacking.length} of ${features.length} have a column`;
  const open = Boolean(isOpen || lacking.length || (upload.error && !upload.scoring));
  return el(
    "details",
    { id: "columns", open },
    el("summary", {}, summary),
    el("div", { class: "list" }, controls),
  );
}

function outcome(upload, model) {
  const column = chosen(upload, "label_column");
  const known = meanings(upload);
  const what = isOfRisks(upload) ? "the outcome" : outcomeOf(model);
  const options = [
    [null, "Not known"],
    ["positive", `Had ${what}`],
    ["negative", "Did not"],
  ];
  if (chosen(upload, "time_column") !== null)
    options.push(["competing", "Had another event that rules it out"]);
  const meaning = ([value, rows], at) =>
    select(
      `meaning-${at}`,
      `“${value}” (${rowCount(rows)}) means`,
      options,
      known[value] ?? null,
      (picked) =>
        choose({
          meanings: { ...upload.choices.meanings, [column]: { ...known, [value]: picked } },
        }),
    );
  return group("The true outcome", [
    option(
      upload,
      "label_column",
      "Column of the outcome",
      columns(upload, "None", ({ values }, at) => values || at === column),
    ),
    upload.outline.columns[column]?.values?.map(meaning),
    option(upload, "group_column", "Patient’s id", columns(upload, "None")),
  ]);
}

function study(upload) {
  if (chosen(upload, "label_column") === null) return null;
  const by = upload.choices.by ?? {};
  const setBy = (at, period) => choose({ by: { ...by, [at]: period } });
  const isFree = ({ is_date }, at) => !is_date && (by[at] ?? null) === null;
  const remove = (at) =>
    el(
      "button",
      { type: "button", onclick: () => setBy(at, null) },
      `Remove the subgroups of ${upload.outline.columns[at].title}`,
    );
  const isPoints = isOfRisks(upload) && chosen(upload, "risk_scale") === "points";
  return group("The validation (optional)", [
    select(
      "add-by",
      "Add subgroups by",
      columns(upload, "Choose…", isFree),
      null,
      (at) => at !== null && setBy(at, ""),
    ),
    Object.keys(by)
      .filter((at) => by[at] === "")
      .map(remove),
    upload.outline.columns.map(
      ({ title, is_date }, at) =>
        is_date &&
        select(`by-${at}`, `Over time, by ${title}`, PERIODS, by[at] ?? null, (period) =>
          setBy(at, period),
        ),
    ),
    option(upload, "time_column", "Length of follow-up", columns(upload, "None")),
    chosen(upload, "time_column") !== null &&
      number(upload, "horizon", "The risk is within (in that column’s unit)"),
    option(upload, "against_column", "Compare with the score in", columns(upload, "None")),
    chosen(upload, "against_column") !== null &&
      option(upload, "against_scale", "That score’s scale", SCALES),
    number(upload, "prevalence", "Prevalence in %, if rows were picked by outcome"),
    number(upload, "threshold", isPoints ? "Threshold in points" : "Another threshold, in %"),
  ]);
}

const group = (title, controls) =>
  el("fieldset", {}, el("legend", {}, title), el("div", { class: "list" }, controls));
