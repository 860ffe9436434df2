// The model card: what the model is for, where it came from, how well it does, and its drift.
import { bars, plot, shareAxis } from "./charts.js";
import { draw, el, table } from "./dom.js";
import { state, watch } from "./state.js";
import { count, percent, rowCount, short, titled, words } from "./wording.js";

const decimal = (number) => number.toFixed(3);

// Each figure in lay words, its usual name, and how its number is written.
const FIGURES = {
  sensitivity: ["Of the patients with the outcome, it flags", "sensitivity", percent],
  specificity: ["Of those without it, it clears", "specificity", percent],
  ppv: ["When it flags, it is right in", "positive predictive value", percent],
  npv: ["When it does not flag, it is right in", "negative predictive value", percent],
  auc: [
    "It gives a patient with the outcome a higher risk than one without in",
    "area under the ROC curve; chance is 50%",
    percent,
  ],
  observed_expected: ["Cases found for each one that it expects", "1 is right", decimal],
  brier: ["The typical squared error of a risk", "Brier score; lower is better", decimal],
};
const SETTING_TITLES = {
  trees: "Trees",
  max_depth: "Greatest depth of a tree",
  max_features: "Measurements tried at a split",
  min_leaf: "Fewest rows in a leaf",
  criterion: "Measure of a split",
  features_per: "Measurements are drawn for each",
  bags: "Samples of the rows",
  vote: "How the trees vote",
  monotone: "Keeps to known directions",
  blank_share: "Share of values hidden in training",
  sharpness: "Sharpness of the risks",
  solver: "Method of fitting",
  c: "Inverse strength of the penalty",
  iterations: "Most steps in fitting",
  step: "Size of a gradient step",
  transform: "Transformation of the values",
  knots: "Allows curved effects",
  seed: "Random seed",
};
const AUTOMATIC_AT_ZERO = ["max_features", "min_leaf", "bags"];
const UPDATES = {
  intercept: "Its risks were moved",
  slope: "Its risks were moved and spread",
  none: "Its threshold was set",
};
const UNMEASURED =
  "How well it predicts has not been measured here. " +
  "To find out, send a file of your own patients with their outcomes.";
const DIAGONAL = [
  [0, 0],
  [1, 1],
];
const QUOTED_TEXT_OR_NAME = /'[^']*'|"[^"]*"|[\p{L}\p{N}_]+/gu;
const MOST_BARS = 10;
const FEWEST_ROWS = 5;

const hint = (text) => el("p", { class: "hint" }, text);
const unbroken = (text) => el("span", { class: "number" }, text);
const details = (title, content) => el("details", {}, el("summary", {}, title), content);
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** A range may break between its numbers, but not within one. */
const range = (low, high) => [unbroken(`${low} to`), " ", unbroken(String(high))];

// The facts.

function algorithmFact({ algorithm, data, model_version }) {
  const fitted = data ? `, fitted to ${rowCount(data.rows)}` : "";
  return `${capitalised(algorithm.name)}${fitted}; version ${model_version}.`;
}

function recalibration({ parent, method, cohort }) {
  const change = `${UPDATES[method]} to fit ${rowCount(cohort.rows)}`;
  return el("p", {}, `Recalibrated from version ${parent}. ${change}. ${cohort.origin}`);
}

function historyFact({ lineage, replaces, data }) {
  if (lineage?.length) return lineage.map(recalibration);
  if (!data) return "";
  if (replaces) return `Trained to replace version ${replaces.model_version}.`;
  return "Trained on the data above, and not recalibrated.";
}

function thresholdFact({ value, target_sensitivity: target }) {
  const why = target ? `chosen to catch ${short(target * 100)}% of cases` : "set for this service";
  return `Patients are flagged from ${percent(value)}, which was ${why}.`;
}

function facts(model) {
  const { card } = model;
  const notes = card.notes ?? [];
  const all = [
    ["Applies to", card.applies_to],
    ["Not for", card.not_for],
    ["Origin", card.origin],
    ["Data", card.data && `${card.data.origin} ${card.data.credit ?? ""}`],
    ["Model", algorithmFact(card)],
    ["History", historyFact(card)],
    ["Threshold", thresholdFact(card.threshold)],
    ["Missing values", titled(model, card.missing_values)],
    ["Notes", titled(model, notes.join(" "))],
  ];
  const known = all.filter(([, text]) => text);
  const entries = known.map(([term, text]) => [el("dt", {}, term), el("dd", {}, text)]);
  return el("dl", {}, entries);
}

// How well it does.

function figureRow(name, { value, low, high }) {
  const [plain, term, format] = FIGURES[name];
  const label = [plain, el("span", { class: "unit" }, ` (${term})`)];
  return [label, unbroken(format(value)), range(format(low), format(high))];
}

function figureTable(performance) {
  if (!performance) return el("p", { class: "note warn" }, UNMEASURED);
  const { figures, method } = performance;
  const measured = Object.keys(FIGURES).filter((name) => typeof figures[name]?.low === "number");
  const rows = measured.map((name) => figureRow(name, figures[name]));
  const headings = ["How well it does", "Value", "Likely range"];
  return el(
    "div",
    {},
    table(headings, rows),
    hint(`The likely range is the 95% interval. ${method}`),
  );
}

function figure(title, chart, caption) {
  return el("figure", {}, el("h3", {}, title), chart, el("figcaption", { class: "hint" }, caption));
}

function rocFigure({ performance, threshold }) {
  const x = shareAxis("False alarms", (share) => `${percent(share)} false alarms`);
  const y = shareAxis("Cases caught");
  const points = performance.roc.map((each) => [each.false_positive_rate, each.true_positive_rate]);
  const mark = [1 - threshold.specificity, threshold.sensitivity];
  const caption = "Each threshold trades cases caught for false alarms. The dot is this model’s.";
  return figure("ROC curve", plot({ x, y, points, mark, guide: DIAGONAL }), caption);
}

function calibrationFigure({ performance }) {
  const x = shareAxis("Predicted risk", (share) => `a predicted ${percent(share)}`);
  const y = shareAxis("Share that were cases");
  const groups = performance.calibration.filter((group) => group.rows >= FEWEST_ROWS);
  const points = groups.map((group) => [group.predicted, group.observed]);
  const chart = plot({ x, y, points, guide: DIAGONAL, isDotted: true });
  const size = `Each dot is ${FEWEST_ROWS} rows or more.`;
  return figure("Calibration", chart, `Near the diagonal, a risk means what it says. ${size}`);
}

function importanceFigure({ features, importances }) {
  const { values, kind } = importances;
  const rows = features.map(({ name, title }) => ({ title, value: Math.abs(values[name]) }));
  rows.sort((a, b) => b.value - a.value);
  const chart = bars(rows.slice(0, MOST_BARS), (value) => value.toFixed(2));
  const isCut = rows.length > MOST_BARS;
  const which = isCut ? `The ${MOST_BARS} largest of ${rows.length}` : "All measurements";
  return figure("Importance", chart, `${which}. A longer bar moves the risk more (${kind}).`);
}

function charts(card) {
  const figures = [];
  if (card.performance) figures.push(rocFigure(card), calibrationFigure(card));
  if (card.importances) figures.push(importanceFigure(card));
  return figures.length > 0 && el("div", { class: "plots" }, figures);
}

// The details.

function equationDetails({ equation, features }) {
  const titles = new Map(features.map(({ name, title }) => [name, `[${title}]`]));
  const spelt = (word) => titles.get(word) ?? words(word);
  const steps = Object.entries(equation).map(([name, formula]) => {
    const oneLine = `${name} = ${formula}`.replace(/\s+/g, " ");
    return el("p", { class: "formula" }, oneLine.replace(QUOTED_TEXT_OR_NAME, spelt));
  });
  return steps.length > 0 && details("The equation", steps);
}

function comparedValue(value) {
  if (value === null) return "not measured";
  return typeof value === "number" ? unbroken(String(value)) : words(value);
}

function oddsRatioRow(features, { feature, value, against, odds_ratio: ratio }) {
  const { title, unit } = features.find(({ name }) => name === feature);
  const compared = [comparedValue(value), " against ", comparedValue(against), ` ${unit ?? ""}`];
  const interval = el("div", { class: "unit" }, range(short(ratio.low), short(ratio.high)));
  return [title, compared, [unbroken(short(ratio.value)), interval]];
}

function oddsRatioDetails({ features, odds_ratios: ratios = [] }) {
  const headings = ["Measurement", "Compared", "Multiplies the odds by (likely range)"];
  const rows = ratios.map((ratio) => oddsRatioRow(features, ratio));
  return rows.length > 0 && details("Odds ratios", table(headings, rows));
}

function seenRange({ levels, training_range: seen }) {
  if (seen === null) return "not used";
  return seen && !levels.length ? range(...seen) : "";
}

function rangeRow(feature) {
  const { title, unit, levels, accepted_range } = feature;
  const accepted = levels.length ? levels.map(words).join(", ") : range(...accepted_range);
  return [unit ? `${title} (${unit})` : title, accepted, seenRange(feature)];
}

function rangeTable({ features, origin }) {
  const headings = ["Measurement", "Accepted"];
  const seenIn = origin ? "In the reference rows" : "Seen in training";
  const hasSeenRows = features.some((feature) => "training_range" in feature);
  if (hasSeenRows) headings.push(`${seenIn}, rounded outwards`);
  const rows = features.map((feature) => rangeRow(feature).slice(0, headings.length));
  return table(headings, rows);
}

function settingRow([name, value]) {
  const title = SETTING_TITLES[name] ?? capitalised(words(name));
  if (value === 0 && AUTOMATIC_AT_ZERO.includes(name)) return [title, "automatic"];
  if (typeof value === "boolean") return [title, value ? "yes" : "no"];
  return [title, unbroken(words(String(value)))];
}

function trainingSettings({ algorithm, data }) {
  if (!algorithm.settings) return null;
  const settings = Object.entries({ ...algorithm.settings, seed: algorithm.seed });
  const fingerprint = data?.sha256 && hint(`The data’s fingerprint (SHA-256) is ${data.sha256}.`);
  return [table(["Setting in training", "Value"], settings.map(settingRow)), fingerprint];
}

function drawCard(model) {
  if (!model) return;
  const { card } = model;
  const overview = el("div", { class: "halves" }, facts(model), figureTable(card.performance));
  const ranges = details("Ranges and settings", [rangeTable(card), trainingSettings(card)]);
  draw("card", overview, charts(card), equationDetails(model), oddsRatioDetails(card), ranges);
}

// What has happened in service.

function drawDrift(model, drift) {
  const isCurrent = model && drift?.model_version === model.version;
  if (!isCurrent || !model.features[0].distribution) return draw("drift");
  const heading = el("h3", {}, "Its input since this version went into service");
  const summary = el("p", {}, titled(model, drift.message));
  const shifts = (drift.shifted ?? []).map(({ message }) => titled(model, message));
  const notes = shifts.map((text) => el("p", { class: "note warn" }, text));
  draw("drift", heading, summary, notes);
}

function shadowText({ model_version, rows, newly_flagged, no_longer_flagged }) {
  const trial = `Version ${model_version} is on trial beside this one`;
  const role = `${trial}, and gives none of the answers here`;
  if (!rows) return `${role}.`;
  const changes = `newly flag ${count(newly_flagged)} and no longer flag ${count(no_longer_flagged)}`;
  return `${role}: of ${rowCount(rows)}, it would ${changes}.`;
}

function drawShadow(model, shadow) {
  const isCurrent = model && shadow?.live_version === model.version;
  draw("shadow", isCurrent && el("p", {}, shadowText(shadow)));
}

watch(() => [state.model], drawCard);
watch(() => [state.model, state.drift], drawDrift);
watch(() => [state.model, state.shadow], drawShadow);
