// The choices about a file, and the queries that follow from them. The panel and the requests both
// ask this module, so what is shown is what is sent. A column is known by its place in the file.

const OUTCOME_COLUMNS = ["label_column", "time_column"];
const OTHER_COLUMNS = ["risk_column", "group_column", "against_column"];
const OF_THE_STUDY = ["time_column", "against_column", "date_column"];
const NUMBERS = ["threshold", "against_threshold", "prevalence", "horizon"];
const SCALE_OF = { threshold: "risk_scale", against_threshold: "against_scale" };
const NUMBER = /^-?(\d+[.,]?\d*|[.,]\d+)$/;
const GROUPED_OR_DECIMAL = /^[1-9]\d{0,2},\d{3}$/;

export const NO_CHOICES = { features: new Map(), meanings: new Map(), by: [] };

/** Whether the service takes this option beside the other choices, as its declaration says. */
export function isOffered(upload, name) {
  const { needs, excludes } = upload.model.fields[name] ?? { excludes: [] };
  const isMade = (other) => chosen(upload, other) !== null;
  if (OF_THE_STUDY.includes(name)) return isMade("label_column"); // what they need comes next
  if (name === "prevalence" && !isMade("label_column")) return false;
  return (!needs || isMade(needs)) && !excludes.some(isMade);
}

/** The choice in force: the user's, or else the service's. */
export function chosen(upload, name) {
  const { choices, outline } = upload;
  if (!isOffered(upload, name)) return null;
  if (Object.hasOwn(choices, name)) return choices[name];
  return outline?.[name] ?? null;
}

export const isOfRisks = (upload) => chosen(upload, "risk_column") !== null;

/** A feature's column and unit. The column is null for "not measured", and undefined if open. */
export function placement(upload, feature) {
  return upload.choices.features.get(feature.name) ?? usedPlacement(upload, feature);
}

function usedPlacement({ model, outline }, feature) {
  const found = outline.features[model.features.findIndex(({ name }) => name === feature.name)];
  if (found) return { column: found[0], unit: found[1] ?? feature.unit };
  return { column: outline.is_readable ? null : undefined, unit: feature.unit };
}

/** The service has the last word on a chosen column, whose header may state another unit. */
export function withUsedPlacements(upload) {
  const features = new Map();
  for (const feature of upload.model.features) {
    const isChosen = upload.choices.features.has(feature.name);
    if (isChosen) features.set(feature.name, usedPlacement(upload, feature));
  }
  return { ...upload, choices: { ...upload.choices, features } };
}

/** The columns that this option cannot have, because they have another use. */
export function takenColumns(upload, name) {
  const columnsOf = (names) => {
    const others = names.filter((other) => other !== name);
    return others.map((other) => chosen(upload, other));
  };
  const features = isOffered(upload, "columns") ? upload.model.features : [];
  const measured = features.map((feature) => placement(upload, feature).column);
  const grouped = [...upload.choices.by, chosen(upload, "date_column")];

  const taken = columnsOf(OUTCOME_COLUMNS);
  if (OUTCOME_COLUMNS.includes(name)) {
    taken.push(...columnsOf(OTHER_COLUMNS), ...grouped, ...measured);
  }
  if (name === "group_column") taken.push(...measured);
  return new Set(taken);
}

/** The option under which a value of the outcome's column is sent, or null if it is not known. */
export function meaningOf(upload, value) {
  const { choices, outline } = upload;
  const own = choices.meanings.get(value);
  if (own !== undefined) return own && isOffered(upload, own) ? own : null;
  if (chosen(upload, "label_column") !== outline.label_column) return null;
  const found = ["positive_label", "negative_label"].find((name) => outline[name].includes(value));
  return found ?? null;
}

export function valuesOfOutcome(upload) {
  return upload.outline.columns[chosen(upload, "label_column")]?.values ?? [];
}

// Numbers that are typed.

export function unitOf(upload, name) {
  if (name === "horizon") return "";
  const scale = SCALE_OF[name];
  return scale && chosen(upload, scale) === "points" ? "points" : "%";
}

/** Each unit has its own text, so that 20 points is never read as 20%. */
export const typedKey = (upload, name) => `${name} ${unitOf(upload, name)}`;

export const typedText = (upload, name) => upload.typed[typedKey(upload, name)] ?? "";

/** As the service takes it. It is null if the field is empty, and NaN if it is not a number. */
function typedNumber(upload, name) {
  const isPercent = unitOf(upload, name) === "%";
  const whole = typedText(upload, name).trim();
  const text = isPercent ? whole.replace(/(?<=\d)\s*%$/, "") : whole;
  if (!text || !isOffered(upload, name)) return null;
  if (!NUMBER.test(text) || GROUPED_OR_DECIMAL.test(text)) return NaN;
  const number = Number(text.replace(",", "."));
  return isPercent ? Number((number / 100).toPrecision(12)) : number;
}

function problemOfNumber(upload, name) {
  const number = typedNumber(upload, name);
  const isNeeded = name === "horizon" && isOffered(upload, name);
  if (number === null) return isNeeded ? "Give the time span of the risk." : null;
  if (Number.isNaN(number)) return "Give a number, such as 7.5, with no thousands separator.";
  return problemOfRange(upload, name, number);
}

function problemOfRange(upload, name, number) {
  const { gt = -Infinity, lt = Infinity } = upload.model.fields[name].limits;
  const isWithinLimits = gt < number && number < lt;
  if (unitOf(upload, name) !== "%") return isWithinLimits ? null : `Give a number above ${gt}.`;
  const isShare = 0 <= number && number <= 1;
  return isWithinLimits && isShare ? null : "Give a percentage between 0 and 100.";
}

/** What must be corrected before anything is sent: pairs of an option and a message. */
export function problemsOf(upload) {
  const problems = NUMBERS.map((name) => [name, problemOfNumber(upload, name)]);
  for (const name of Object.values(SCALE_OF)) {
    const isOpen = isOffered(upload, name) && chosen(upload, name) === null;
    if (isOpen) problems.push([name, "Choose how that column is written."]);
  }
  return problems.filter(([, message]) => message);
}

// Queries, as lists of pairs.

const given = (pairs) => pairs.filter(([, value]) => value !== null && value !== undefined);
const nameOf = ({ outline }, column) => outline.columns[column]?.name ?? null;

function fileQuery(upload) {
  const sheet = upload.sheets.length > 1 ? chosen(upload, "sheet") : null;
  return given([
    ["filename", upload.file.name],
    ["sheet", sheet],
    ["encoding", upload.choices.encoding],
  ]);
}

/** With the columns that the user has chosen. The service finds the others, and reports them. */
export function readingQuery(upload) {
  const query = fileQuery(upload);
  if (!isOffered(upload, "columns")) return query;
  for (const { name, otherUnits } of upload.model.features) {
    const { column, unit } = upload.choices.features.get(name) ?? {};
    const feature = Object.hasOwn(otherUnits, unit) ? `${name} (${unit})` : name;
    if (column !== undefined) query.push(["column", `${feature}=${nameOf(upload, column) ?? ""}`]);
  }
  return query;
}

export function scoringQuery(upload) {
  return [...readingQuery(upload), ...given([["threshold", typedNumber(upload, "threshold")]])];
}

/** Null until both classes have a value. A value with no meaning is then left out, not guessed. */
export function validationQuery(upload) {
  const meanings = valuesOfOutcome(upload).map(([value]) => [meaningOf(upload, value), value]);
  const labels = meanings.filter(([meaning]) => meaning);
  const hasValue = (name) => labels.some(([meaning]) => meaning === name);
  if (!hasValue("positive_label") || !hasValue("negative_label")) return null;

  const columnPair = (name) => [name, nameOf(upload, chosen(upload, name))];
  const columns = [...OUTCOME_COLUMNS, "risk_column", "against_column"].map(columnPair);
  const patient = ["group_column", nameOf(upload, chosen(upload, "group_column")) ?? ""];
  const scales = Object.values(SCALE_OF).map((name) => [name, chosen(upload, name)]);
  const numbers = NUMBERS.map((name) => [name, typedNumber(upload, name)]);
  const groups = upload.choices.by.map((column) => ["by", nameOf(upload, column)]);
  const dates = nameOf(upload, chosen(upload, "date_column"));
  if (dates) groups.push(["by", `${dates}:${periodOf(upload)}`]);
  const options = [...columns, patient, ...labels, ...scales, ...numbers, ...groups];
  return [...readingQuery(upload), ...given(options)];
}

export const periodOf = (upload) => chosen(upload, "period") ?? "quarter";
