// How this patient's risk moves with each measurement, while the others are held still.
import { bars, plot, shareAxis } from "./charts.js";
import { draw, el } from "./dom.js";
import { currentOutcome, factorIn, unitIn } from "./patient.js";
import { watch } from "./state.js";
import { percent, words } from "./wording.js";

const SHOWN_AT_FIRST = 8;
const SCALES = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1];
const CAVEAT =
  "Each chart changes one measurement and holds the others still. This is the model’s view, " +
  "not the effect of treatment: changing a measurement need not change a person’s risk. " +
  "The dot is this patient, and the dashed line is the threshold. " +
  "Touch a chart, point at it or use the arrow keys on it, for exact values.";

const toDigits = (number, digits) => Number(number.toPrecision(digits));

function levelDetail({ levels, distribution }, level, ownLevel) {
  const details = [];
  if (level === ownLevel) details.push("this patient");
  if (distribution?.counts[levels.indexOf(level)] === 0) details.push("never seen");
  return details.join(", ");
}

function levelChart(feature, { values, answer, curves }, top) {
  const curve = curves.get(feature.name);
  const rows = curve.values.map((level, at) => ({
    title: words(level),
    detail: levelDetail(feature, level, values[feature.name]),
    value: curve.probability[at],
  }));
  return bars(rows, percent, { top, guide: answer.threshold });
}

/** The curve's points, in the unit on screen. */
function curvePoints({ values, probability }, factor) {
  const shown = factor === 1 ? values : values.map((value) => toDigits(value / factor, 4));
  return shown.map((value, at) => [value, probability[at]]);
}

function numberChart(feature, { form, values, answer, curves }, top) {
  const factor = factorIn(form, feature);
  const unit = unitIn(form, feature);
  const value = values[feature.name];
  const mark = value === null ? null : [toDigits(value / factor, 6), answer.probability];
  const others = curvePoints(curves.get(feature.name), factor).filter(([x]) => x !== mark?.[0]);
  const across = [...others, mark].filter(Boolean).map(([x]) => x);
  const x = {
    title: unit,
    low: Math.min(...across),
    high: Math.max(...across),
    isWhole: feature.whole && factor === 1,
    tick: String,
    exact: (number) => `${number} ${unit}`.trim(),
  };
  const y = { ...shareAxis("Risk"), high: top };
  const guide = [x.low, x.high].map((end) => [end, answer.threshold]);
  return plot({ title: feature.title, x, y, points: others, mark, guide });
}

function figure(feature, outcome, top) {
  const chart = feature.levels.length ? levelChart : numberChart;
  const isMissing = outcome.values[feature.name] === null;
  const aside = isMissing && el("span", { class: "unit" }, " not measured");
  const heading = el("h3", {}, feature.title, aside);
  return el("figure", {}, heading, chart(feature, outcome, top));
}

/** The features that have a curve, from the one that moves the risk most. */
function byReach(features, curves) {
  const risksOf = ({ name }) => curves.get(name)?.probability ?? [];
  const reach = (feature) => Math.max(...risksOf(feature)) - Math.min(...risksOf(feature));
  const drawable = features.filter((feature) => risksOf(feature).length);
  return drawable.sort((a, b) => reach(b) - reach(a));
}

/** The top of the scale of risk, which all the charts share. */
function sharedTop({ answer, curves }) {
  const peaks = [...curves.values()].map((curve) => Math.max(...curve.probability));
  const highest = Math.max(answer.probability, answer.threshold, ...peaks);
  return SCALES.find((scale) => scale >= highest);
}

const gallery = (figures) => el("div", { class: "plots small" }, figures);

function folded(figures) {
  const summary = el("summary", {}, `The other ${figures.length}`);
  return figures.length > 0 && el("details", {}, summary, gallery(figures));
}

function drawPanel(outcome) {
  if (!outcome?.answer) return draw("what-if");
  const top = sharedTop(outcome);
  const features = byReach(outcome.form.model.features, outcome.curves);
  const figures = features.map((feature) => figure(feature, outcome, top));
  const parts = [
    el("h2", { id: "what-if-title" }, "What if a measurement were different?"),
    el("p", { class: "hint" }, CAVEAT),
    gallery(figures.slice(0, SHOWN_AT_FIRST)),
    folded(figures.slice(SHOWN_AT_FIRST)),
  ];
  draw("what-if", el("section", { class: "panel", "aria-labelledby": "what-if-title" }, parts));
}

watch(() => [currentOutcome()], drawPanel);
