// One answer in plain words: the risk against the threshold, the warnings, and what moved it.
import { bars, gauge } from "./charts.js";
import { $, draw, el } from "./dom.js";
import { percent, outcomeOf, percents, titled } from "./wording.js";
import { currentOutcome, watch } from "./state.js";

const MOST_BARS = 8;

watch(
  () => [currentOutcome()],
  (outcome) => {
    draw("result", describe(outcome));
    if (outcome?.answer || outcome?.error)
      $("result").firstChild.scrollIntoView({ block: "nearest" });
  },
);

function describe(outcome) {
  if (!outcome)
    return el(
      "p",
      { class: "empty" },
      "Fill in the measurements and press Predict, or try an example.",
    );
  if (outcome.isPending) return el("p", { class: "empty" }, "Working…");
  if (outcome.error) return el("p", { class: "note bad" }, `No result. ${outcome.error}`);
  if (!outcome.answer)
    return el("p", { class: "note bad" }, "No result. Correct the marked measurements.");

  const { model, answer } = outcome;
  const { prediction, probability, probability_of, threshold, warnings, missing } = answer;
  const isFlagged = prediction === probability_of;
  const [risk, limit] = percents(
    answer.explanation.note ? 1 : Math.min(probability, 1 - 1e-9),
    threshold,
  );
  const isDiagnosis = Boolean(answer.explanation.note);
  const flag = isFlagged
    ? "this one is flagged. That is a reason to look closer, not a diagnosis"
    : "this one is not flagged. That does not rule it out";
  return [
    el(
      "div",
      { class: isFlagged ? "verdict up" : "verdict down" },
      el(
        "p",
        { class: "label" },
        el("strong", { id: "probability" }, risk),
        ` chance of ${outcomeOf(model)}`,
      ),
      gauge(probability, threshold, limit),
    ),
    isDiagnosis
      ? el(
          "p",
          { id: "meaning" },
          `A measurement meets the diagnostic criterion for ${outcomeOf(model)}.`,
        )
      : el(
          "p",
          { id: "meaning" },
          `${frequency(probability)} Patients are flagged from a threshold of ${limit}, so ${flag}.`,
        ),
    el("p", { class: "hint" }, model.card.purpose),
    warnings.map(({ message }) => el("p", { class: "note warn" }, titled(model, message))),
    missing.length > 0 &&
      el("p", { class: "note" }, `Not measured: ${titled(model, missing.join(", "))}.`),
    !isDiagnosis && reasons(outcome),
  ];
}

function frequency(probability) {
  const cases = Math.round(probability * 100);
  const how = cases < 1 ? "fewer than 1" : cases > 99 ? "more than 99" : `about ${cases}`;
  return `Of 100 people with these measurements, the model expects ${how} to have this outcome.`;
}

function reasons({ model, form, answer: { explanation, missing } }) {
  const { unit, base, contributions } = explanation;
  const rows = model.features
    .map(({ name, title }) => ({
      title,
      detail: missing.includes(name)
        ? "not measured"
        : `${form.cells[name]} ${form.units[name] ?? ""}`,
      value: contributions[name],
    }))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  const rest = rows.splice(MOST_BARS);
  if (rest.length)
    rows.push({
      title: `The other ${rest.length}`,
      value: rest.reduce((sum, row) => sum + row.value, 0),
    });

  const isShare = unit === "probability";
  const start = model.card.origin ? "a reference patient’s risk" : "a typical risk";
  const scale = isShare
    ? `Each adds or takes away so many points, from ${start} of ${percent(base)}.`
    : `Each multiplies or divides the odds, from ${start} of ${percent(1 / (1 + Math.exp(-base)))}.`;
  return [
    el("h3", {}, "What pushed the risk up and down"),
    bars(rows, isShare ? asPoints : asFactor),
    el("p", { class: "hint" }, `${scale} They show what the model used, not what causes disease.`),
  ];
}

function asPoints(value) {
  const size = Math.abs(value * 100).toFixed(1);
  return size === "0.0" ? "0" : (value < 0 ? "−" : "+") + size;
}

function asFactor(value) {
  const size = Math.exp(Math.abs(value));
  return size < 1.05 ? "×1" : (value < 0 ? "÷" : "×") + size.toFixed(size < 10 ? 1 : 0);
}
