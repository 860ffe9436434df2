// One answer: the probability against the threshold, the warnings, and what moved it.
import { bars, gauge } from "./charts.js";
import { $, el, percent, words } from "./dom.js";

const MOST_BARS = 8;

export function clearResult() {
  const hint = "Fill in the measurements and press Predict, or try an example.";
  $("result").replaceChildren(el("p", { class: "empty" }, hint));
}

export function showResult(card, values, answer) {
  const { prediction, probability, probability_of, threshold, warnings, missing } = answer;
  const titles = Object.fromEntries(card.features.map(({ name, title }) => [name, title]));
  const inWords = (text) => text.replace(/\w+/g, (word) => titles[word] ?? word);
  const side = probability >= threshold ? "at or above" : "below";

  $("result").replaceChildren(
    el(
      "div",
      { class: prediction === probability_of ? "verdict up" : "verdict down" },
      el("p", { class: "label" }, `Predicted: ${words(prediction)}`),
      el("p", {}, el("strong", { id: "probability" }, percent(probability)), ` probability of “${probability_of}”`),
      gauge(probability, threshold),
    ),
    el("p", { class: "hint" }, `This is ${side} the threshold, from which the model predicts “${probability_of}”.`),
    ...warnings.map(({ message }) => el("p", { class: "note warn" }, inWords(message))),
    ...(missing.length ? [el("p", { class: "note" }, `Not measured: ${inWords(missing.join(", "))}.`)] : []),
    el("h3", {}, "What pushed the risk up and down"),
    ...reasons(card, values, answer),
  );
  $("answer").scrollIntoView({ block: "nearest" });
}

function reasons(card, values, { explanation: { unit, base, contributions }, missing }) {
  const isShare = unit === "probability";
  const rows = card.features
    .map(({ name, title }) => ({
      title,
      detail: missing.includes(name) ? "not measured" : String(values[name]),
      value: contributions[name] * (isShare ? 100 : 1),
    }))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value));
  const rest = rows.splice(MOST_BARS);
  if (rest.length) {
    const value = rest.reduce((sum, row) => sum + row.value, 0);
    rows.push({ title: `The other ${rest.length}`, value });
  }
  const scale = isShare
    ? `In percentage points, from the training average of ${percent(base)}.`
    : `In log-odds, from ${base.toFixed(2)} for an average training row.`;
  const caveat = "They show what the model used, not what causes disease.";
  return [bars(rows, isShare ? 1 : 2), el("p", { class: "hint" }, `${scale} ${caveat}`)];
}
