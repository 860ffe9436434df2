// How this patient's risk moves with each measurement, while the others are held still.
import { bars, plot } from "./charts.js";
import { draw, el, percent, short } from "./dom.js";
import { currentOutcome, watch } from "./state.js";

const SHOWN_AT_FIRST = 8;
const CAVEAT =
  "Each chart changes one measurement and holds the others still. This is the model’s view, not the " +
  "effect of treatment: changing a measurement need not change a person’s risk. The dot is this " +
  "patient, and the dashed line is the threshold.";

watch(() => [currentOutcome()], (outcome) => draw("what-if", outcome?.curves && panel(outcome)));

function panel(outcome) {
  const { model, curves } = outcome;
  const reach = ({ name }) => Math.max(...curves[name].probability) - Math.min(...curves[name].probability);
  const features = model.features.filter(({ name }) => curves[name]).sort((a, b) => reach(b) - reach(a));
  const charts = features.map((feature) => chart(feature, outcome));
  const rest = charts.splice(SHOWN_AT_FIRST);
  return el(
    "section",
    { class: "panel", "aria-labelledby": "what-if-title" },
    el("h2", { id: "what-if-title" }, "What if a measurement were different?"),
    el("p", { class: "hint" }, CAVEAT),
    el("div", { class: "plots small" }, charts),
    rest.length > 0 && el("details", {}, el("summary", {}, `The other ${rest.length}`), el("div", { class: "plots small" }, rest)),
  );
}

function chart({ name, title, unit, levels, otherUnits }, { form, values, answer, curves }) {
  const curve = curves[name];
  const figure = (content) => el("figure", {}, el("h3", {}, title), content);
  if (levels.length) {
    const row = (level, at) => ({ title: level, detail: level === values[name] && "this patient", value: curve.probability[at] });
    return figure(bars(curve.values.map(row), percent, { signed: false }));
  }
  const factor = otherUnits[form.units[name]] ?? 1;
  const line = curve.values.map((value, at) => [value / factor, curve.probability[at]]);
  const dots = values[name] === null ? [] : [[values[name] / factor, answer.probability]];
  const across = [...line, ...dots].map(([x]) => x);
  const x = { title: form.units[name] || unit || "", low: Math.min(...across), high: Math.max(...across), format: short };
  const guide = [[x.low, answer.threshold], [x.high, answer.threshold]];
  return figure(plot({ title, x, y: { title: "Risk" }, line, dots, guide }));
}
