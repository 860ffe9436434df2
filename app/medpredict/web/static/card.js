// The model card: what the model is for, where it came from, how well it does, and its drift.
import { bars, plot } from "./charts.js";
import { count, draw, el, percent, span, table, titled, words } from "./dom.js";
import { state, watch } from "./state.js";

const FIGURES = {
  sensitivity: "Sensitivity: cases caught",
  specificity: "Specificity: non-cases cleared",
  ppv: "Flagged patients who were cases",
  accuracy: "Accuracy",
  auc: "Area under the ROC curve",
  observed_expected: "Cases found over cases predicted",
  brier: "Brier score",
};
const UPDATES = { intercept: "Its risks were moved", slope: "Its risks were moved and spread", none: "Its threshold was set" };
const AUTOMATIC_AT_ZERO = ["max_features", "min_leaf", "bags"];
const MOST_BARS = 10;
const FEWEST_ROWS = 5;

watch(() => [state.model], (model) => model && draw("card", describe(model)));

watch(() => [state.model, state.drift], (model, drift) => {
  if (!model || drift?.model_version !== model.version) return draw("drift");
  const shifts = (drift.shifted ?? []).map(({ message }) => el("p", { class: "note warn" }, titled(model, message)));
  draw("drift", el("h3", {}, "Its input since this version went into service"), el("p", {}, titled(model, drift.message)), shifts);
});

function describe(model) {
  const { card, features } = model;
  const { data, algorithm, threshold, performance, importances } = card;
  const target = threshold.target_sensitivity;
  const fitted = data ? ` fitted to ${count(data.rows)} rows` : "";
  const facts = [
    ["Applies to", card.applies_to],
    ["Not for", card.not_for],
    ["Data", data && `${data.origin} ${data.credit ?? ""}`],
    ["Model", `A ${algorithm.name}${fitted}; version ${card.model_version}.`],
    ["Lineage", lineage(card)],
    ["Threshold", `${percent(threshold.value)}, ${target ? `chosen to catch ${Math.round(target * 100)}% of cases` : "as it was given"}.`],
    ["Notes", titled(model, (card.notes ?? []).join(" "))],
  ].filter(([, text]) => text);
  const ranges = features.map(({ title, unit, levels, accepted_range, training_range }) => [
    unit ? `${title} (${unit})` : title,
    levels.length ? levels.join(", ") : accepted_range.join(" to "),
    training_range === null ? "not used" : levels.length ? "" : (training_range ?? []).join(" to "),
  ]);
  return [
    el(
      "div",
      { class: "halves" },
      el("dl", {}, facts.map(([term, text]) => [el("dt", {}, term), el("dd", {}, text)])),
      performance && figures(performance),
    ),
    el("div", { class: "plots" }, performance && [roc(card), calibration(card)], importances && importance(card)),
    el(
      "details",
      {},
      el("summary", {}, "Ranges and settings"),
      table(["Measurement", "Accepted", "Seen in training"], ranges),
      data && el("p", { class: "hint" }, `Settings: ${settings(algorithm)}.`, data.sha256 && ` Data SHA-256: ${data.sha256}.`),
    ),
  ];
}

function figures({ figures, method }) {
  const rows = Object.entries(FIGURES)
    .map(([name, title]) => ({ title, ...figures[name] }))
    .filter(({ value }) => typeof value === "number")
    .map(({ title, value, low, high }) => [title, value.toFixed(3), span(low.toFixed(3), high.toFixed(3))]);
  return el("div", {}, table(["How well it does", "Value", "95% interval"], rows), el("p", { class: "hint" }, method));
}

function lineage({ lineage = [], replaces, data }) {
  const steps = lineage.map(
    ({ parent, method, cohort }) => `Recalibrated from version ${parent}. ${UPDATES[method]} to fit ${count(cohort.rows)} rows. ${cohort.origin}`,
  );
  const trained = replaces ? `Trained to replace version ${replaces.model_version}.` : "Trained on the data above, and not recalibrated.";
  return steps.length ? steps.map((step) => el("p", {}, step)) : data && trained;
}

function settings({ settings, seed }) {
  const shown = Object.entries(settings).filter(([name, value]) => value !== 0 || !AUTOMATIC_AT_ZERO.includes(name));
  return [...shown, ["seed", seed]].map(([name, value]) => `${words(name)} ${{ true: "yes", false: "no" }[value] ?? value}`).join(", ");
}

const figure = (title, chart, caption) => el("figure", {}, el("h3", {}, title), chart, el("figcaption", { class: "hint" }, caption));

function roc({ performance, threshold }) {
  const line = performance.roc.map((point) => [point.false_positive_rate, point.true_positive_rate]);
  const dots = [[1 - threshold.specificity, threshold.sensitivity]];
  const chart = plot({ x: { title: "False alarms" }, y: { title: "Cases caught" }, line, dots });
  return figure("ROC curve", chart, "Each threshold trades cases caught for false alarms. The dot is this model’s.");
}

function calibration({ performance }) {
  const dots = performance.calibration.filter((point) => point.rows >= FEWEST_ROWS).map((point) => [point.predicted, point.observed]);
  const chart = plot({ x: { title: "Predicted risk" }, y: { title: "Share that were cases" }, line: dots, dots });
  return figure("Calibration", chart, `Near the diagonal, a risk means what it says. Each dot is ${FEWEST_ROWS} rows or more.`);
}

function importance({ features, importances }) {
  const rows = features.map(({ name, title }) => ({ title, value: Math.abs(importances.values[name]) })).sort((a, b) => b.value - a.value);
  const which = rows.length > MOST_BARS ? `The ${MOST_BARS} largest of ${rows.length}` : "All features";
  const chart = bars(rows.slice(0, MOST_BARS), (value) => value.toFixed(2), { signed: false });
  return figure("Importance", chart, `${which}, by ${importances.kind}.`);
}
