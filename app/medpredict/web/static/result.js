// One answer in plain words: the risk against the threshold, the warnings, and what moved it.
import { gauge, signedBars } from "./charts.js";
import { $, draw, el } from "./dom.js";
import { currentOutcome, factorIn, unitIn } from "./patient.js";
import { state, watch } from "./state.js";
import { outcomeOf, percent, percents, short, span, titled, words } from "./wording.js";

const MOST_BARS = 8;
const ALMOST_CERTAIN = 1 - 1e-9; // only a diagnosis is shown as 100%
const INVITATION = "Fill in the measurements and press Predict, or try an example.";
const CHANGED = "The model has changed. Check the measurements, and press Predict again.";
const FLAGGED = "this one is flagged. That is a reason to look closer, not a diagnosis.";
const NOT_FLAGGED = "this one is not flagged. That is not a diagnosis, and does not rule it out.";

const paragraph = (kind, text) => el("p", { class: kind }, text);
const featureNamed = (model, name) => model.features.find((each) => each.name === name);
const isDiagnosis = (answer) => Boolean(answer.explanation.note);

function frequency(probability) {
  const cases = Math.round(probability * 100);
  if (cases < 1) return "fewer than 1";
  return cases > 99 ? "more than 99" : `about ${cases}`;
}

function meaning(model, answer, isFlagged, threshold) {
  if (isDiagnosis(answer)) {
    return `A measurement meets the diagnostic criterion for ${outcomeOf(model)}.`;
  }
  const expected = `the model expects ${frequency(answer.probability)} to have ${outcomeOf(model)}`;
  const flag = isFlagged ? FLAGGED : NOT_FLAGGED;
  return [
    `Of 100 people with these measurements, ${expected}. `,
    `Patients are flagged from a threshold of ${threshold}, so ${flag}`,
  ];
}

/** The risk, what it is the risk of, and what it means. They are scrolled into view together. */
function verdict(model, answer) {
  const isFlagged = answer.prediction === answer.probability_of;
  const probability = isDiagnosis(answer) ? 1 : Math.min(answer.probability, ALMOST_CERTAIN);
  const [risk, threshold] = percents(probability, answer.threshold);
  const number = el("strong", { id: "probability" }, risk);
  const parts = [
    paragraph("label", [number, " chance"]),
    paragraph("purpose", model.card.purpose),
    gauge(probability, answer.threshold, threshold),
    el("p", { id: "meaning" }, meaning(model, answer, isFlagged, threshold)),
  ];
  return el("div", { class: isFlagged ? "verdict up" : "verdict down" }, parts);
}

/** A number of the feature's own unit, as a number of the unit on screen. */
function converted(number, form, feature) {
  const factor = factorIn(form, feature);
  return factor === 1 ? String(number) : short(number / factor);
}

const withUnit = (text, form, feature) => `${text} ${unitIn(form, feature)}`.trim();

function outsideRange(form, feature) {
  const [low, high] = feature.training_range.map((end) => converted(end, form, feature));
  const range = withUnit(span(low, high), form, feature);
  return (
    `${feature.title} is outside the range in the model’s own patients (${range}, rounded), ` +
    "so the model knows little of such values."
  );
}

function diagnosticLevel(form, feature) {
  const level = withUnit(converted(feature.diagnosticFrom, form, feature), form, feature);
  return (
    `${feature.title} of ${level} or more meets the diagnostic criterion, so the chance is ` +
    "100% by definition. The other measurements play no part."
  );
}

/** The service's warnings give numbers in a feature's own unit, so those are worded here. */
function warningText(form, { code, feature: name, message }) {
  const feature = featureNamed(form.model, name);
  const hasRange = feature.training_range && !feature.levels.length;
  if (code === "outside_training_range" && hasRange) return outsideRange(form, feature);
  if (code === `diagnostic_${name}`) return diagnosticLevel(form, feature);
  return titled(form.model, message);
}

function unmeasured(model, missing) {
  const titles = missing.map((name) => featureNamed(model, name).title);
  return titles.length > 0 && paragraph("note", `Not measured: ${titles.join(", ")}.`);
}

function asPoints(value) {
  const size = Math.abs(value * 100).toFixed(1);
  if (size === "0.0") return "0";
  return (value < 0 ? "−" : "+") + size;
}

function asFactor(value) {
  const size = Math.exp(Math.abs(value));
  if (size < 1.05) return "×1";
  return (value < 0 ? "÷" : "×") + size.toFixed(size < 10 ? 1 : 0);
}

function asTyped(form, feature, missing) {
  if (missing.includes(feature.name)) return "not measured";
  return withUnit(words(form.cells.get(feature.name)), form, feature);
}

/** The largest contributions, and then the others as one. */
function contributionRows(form, { explanation, missing }) {
  const rows = form.model.features.map((feature) => ({
    title: feature.title,
    detail: asTyped(form, feature, missing),
    value: explanation.contributions[feature.name],
  }));
  rows.sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  const rest = rows.splice(MOST_BARS);
  const value = rest.reduce((sum, row) => sum + row.value, 0);
  return rest.length ? [...rows, { title: `The other ${rest.length}`, value }] : rows;
}

function referenceValue(form, feature, value) {
  if (value === null) return "not measured";
  if (feature.levels.length) return words(value);
  return withUnit(short(value / factorIn(form, feature)), form, feature);
}

function referencePatient(form, reference) {
  const values = form.model.features.map((feature) => {
    const value = referenceValue(form, feature, reference[feature.name]);
    return `${feature.title}: ${value}`;
  });
  const text = `The bars compare with this reference patient. ${values.join("; ")}.`;
  return el("p", { id: "reference", class: "hint" }, text);
}

function reasons(form, answer) {
  const { unit, base, reference } = answer.explanation;
  const inPoints = unit === "probability";
  const baseRisk = inPoints ? base : 1 / (1 + Math.exp(-base));
  const effect = inPoints ? "adds or takes away so many points" : "multiplies or divides the odds";
  const start = reference ? "the reference patient’s risk" : "a typical risk";
  const scale = `Each ${effect}, from ${start} of ${percent(baseRisk)}.`;
  return [
    el("h3", {}, "What pushed the risk up and down"),
    signedBars(contributionRows(form, answer), inPoints ? asPoints : asFactor),
    paragraph("hint", `${scale} They show what the model used, not what causes disease.`),
    reference && referencePatient(form, reference),
  ];
}

function describe({ form, answer, error, isPending }) {
  if (isPending) return paragraph("empty", "Working…");
  if (error) return paragraph("note bad", `No result. ${titled(form.model, error)}`);
  if (!answer) return paragraph("note bad", "No result. Correct the marked measurements.");
  const warnings = answer.warnings.map((warning) => warningText(form, warning));
  return [
    verdict(form.model, answer),
    warnings.map((text) => paragraph("note warn", text)),
    unmeasured(form.model, answer.missing),
    !isDiagnosis(answer) && reasons(form, answer),
  ];
}

function isLastAnswerOfAnotherVersion() {
  const asked = state.outcome?.form.model;
  return Boolean(asked) && asked.name === state.model.name && asked.version !== state.model.version;
}

function drawResult(outcome, hasChanged) {
  if (!outcome) return draw("result", paragraph("empty", hasChanged ? CHANGED : INVITATION));
  draw("result", describe(outcome));
  if (outcome.answer || outcome.error) $("result").firstChild.scrollIntoView({ block: "nearest" });
}

watch(() => [currentOutcome(), isLastAnswerOfAnotherVersion()], drawResult);
