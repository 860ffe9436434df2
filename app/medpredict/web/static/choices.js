// What the user has chosen about a file, on top of what the service found, and the queries that follow.
// A column is kept by its place, so that a choice outlasts a change of encoding.

/** The choice in force: the user's, or else the service's. */
export const chosen = ({ choices, outline }, name) =>
  name in choices ? choices[name] : (outline?.[name] ?? null);

export function placement({ choices, outline }, name) {
  return (
    choices.features?.[name] ?? outline.features[name] ?? { column: null, unit: null, isOpen: true }
  );
}

/** What each value of the outcome's column means: positive, negative, competing or nothing. */
export function meanings(upload) {
  const column = chosen(upload, "label_column");
  const found = column === upload.outline.label_column ? upload.outline.meanings : {};
  return { ...found, ...upload.choices.meanings?.[column] };
}

export const isOfRisks = (upload) => chosen(upload, "risk_column") !== null;

export function fileQuery({ file, choices, outline }) {
  const sheet = choices.sheet ?? (outline?.sheets.length > 1 ? outline.sheet : null);
  return given([
    ["filename", file.name],
    ["sheet", sheet],
    ["encoding", choices.encoding],
  ]);
}

export function scoringQuery(upload) {
  const pair = ([name, { column, unit }]) => [
    "column",
    `${unit ? `${name} (${unit})` : name}=${nameOf(upload, column) ?? ""}`,
  ];
  return [...fileQuery(upload), ...Object.entries(upload.choices.features ?? {}).map(pair)];
}

/** Null until it is known which value is the outcome. */
export function validationQuery(upload) {
  const column = (name) => [name, nameOf(upload, chosen(upload, name))];
  const value = (name) => [name, chosen(upload, name)];
  const hasTime = chosen(upload, "time_column") !== null;
  const labels = Object.entries(meanings(upload)).filter(
    ([, meaning]) => meaning && (hasTime || meaning !== "competing"),
  );
  if (!labels.some(([, meaning]) => meaning === "positive")) return null;
  const share = (name) => [
    name,
    chosen(upload, name) === null ? null : Number((chosen(upload, name) / 100).toPrecision(12)),
  ];
  const by = Object.entries(upload.choices.by ?? {}).filter(([, period]) => period !== null);
  const isPoints = isOfRisks(upload) && chosen(upload, "risk_scale") === "points";
  return [
    ...(isOfRisks(upload) ? fileQuery(upload) : scoringQuery(upload)),
    ["group_column", nameOf(upload, chosen(upload, "group_column")) ?? ""],
    ...labels.map(([label, meaning]) => [`${meaning}_label`, label]),
    ...by.map(([at, period]) => ["by", nameOf(upload, at) + (period && `:${period}`)]),
    ...given([
      ...["label_column", "risk_column", "time_column", "against_column"].map(column),
      share("prevalence"),
      isPoints ? value("threshold") : share("threshold"),
      ...(hasTime ? [value("horizon")] : []),
      ...(isOfRisks(upload) ? [value("risk_scale")] : []),
      ...(chosen(upload, "against_column") === null ? [] : [value("against_scale")]),
    ]),
  ];
}

const nameOf = ({ outline }, column) => outline.columns[column]?.name ?? null;
const given = (pairs) => pairs.filter(([, value]) => value !== null && value !== undefined);
