// The model card: what the model is for, and how well it does.
import { bars, plot } from "./charts.js";
import { $, count, el, percent, span, table, words } from "./dom.js";

const FIGURES = {
  sensitivity: "Sensitivity: cases caught",
  specificity: "Specificity: non-cases cleared",
  accuracy: "Accuracy",
  auc: "Area under the ROC curve",
  log_loss: "Log loss",
  brier: "Brier score",
};
const MOST_BARS = 10;
const FEWEST_ROWS = 5;

export function showCard(card) {
  const { data, algorithm, threshold, performance } = card;
  const settings = Object.entries(algorithm.settings).map(([name, value]) => `${words(name)} ${value}`);
  const facts = {
    "Applies to": card.applies_to,
    "Not for": card.not_for,
    Data: `${data.origin} ${data.credit ?? ""}`,
    Model: `A ${algorithm.name} fitted to ${count(data.rows)} rows; version ${card.model_version}.`,
    Threshold: `${percent(threshold.value)}, chosen to catch ${Math.round(threshold.target_sensitivity * 100)}% of cases.`,
  };
  const figures = Object.entries(FIGURES).map(([name, title]) => {
    const { value, low, high } = performance.figures[name];
    return [title, value.toFixed(3), span(low.toFixed(3), high.toFixed(3))];
  });
  const ranges = card.features.map(({ title, unit, accepted_range, training_range }) => [
    unit ? `${title} (${unit})` : title,
    accepted_range.join(" to "),
    training_range.join(" to "),
  ]);

  $("card").replaceChildren(
    el(
      "div",
      { class: "halves" },
      el("dl", {}, Object.entries(facts).flatMap(([term, text]) => [el("dt", {}, term), el("dd", {}, text)])),
      el("div", {}, table(["How well it does", "Value", "95% interval"], figures), el("p", { class: "hint" }, performance.method)),
    ),
    el("div", { class: "plots" }, roc(card), calibration(card), importance(card)),
    el(
      "details",
      {},
      el("summary", {}, "Ranges and settings"),
      table(["Measurement", "Accepted", "Seen in training"], ranges),
      el("p", { class: "hint" }, `Settings: ${settings.join(", ")}, seed ${algorithm.seed}. Data SHA-256: ${data.sha256}.`),
    ),
  );
}

const figure = (title, chart, caption) =>
  el("figure", {}, el("h3", {}, title), chart, el("figcaption", { class: "hint" }, caption));

function roc({ performance, threshold }) {
  const line = performance.roc.map((point) => [point.false_positive_rate, point.true_positive_rate]);
  const dot = [1 - threshold.specificity, threshold.sensitivity];
  const chart = plot("False alarms", "Cases caught", line, [dot]);
  return figure("ROC curve", chart, "Each threshold trades cases caught for false alarms. The dot is this model’s.");
}

function calibration({ performance }) {
  const points = performance.calibration
    .filter((point) => point.rows >= FEWEST_ROWS)
    .map((point) => [point.predicted, point.observed]);
  const chart = plot("Predicted probability", "Share that were cases", points, points);
  const caption = "Near the diagonal, a probability means what it says.";
  return figure("Calibration", chart, `${caption} Each dot is ${FEWEST_ROWS} rows or more.`);
}

function importance({ features, importances }) {
  const rows = features
    .map(({ name, title }) => ({ title, value: importances.values[name] }))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  const which = rows.length > MOST_BARS ? `The ${MOST_BARS} largest of ${rows.length}` : "All features";
  const chart = bars(rows.slice(0, MOST_BARS), 2, { signed: rows.some((row) => row.value < 0) });
  return figure("Importance", chart, `${which}, by ${importances.kind}.`);
}
