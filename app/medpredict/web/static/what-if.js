// How this patient's risk moves with each measurement, while the others are held still.
import { bars, plot } from "./charts.js";
import { draw, el } from "./dom.js";
import { percent } from "./wording.js";
import { currentOutcome, watch } from "./state.js";

const SHOWN_AT_FIRST = 8;
const SCALES = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1];
const CAVEAT =
  "Each chart changes one measurement and holds the others still. This is the model’s view, not the " +
  "effect of treatment: changing a measurement need not change a person’s risk. The dot is this " +
  "patient, and the dashed line is the threshold. Point at a chart, or use the arrow keys on it, for exact values.";

watch(
  () => [currentOutcome()],
  (outcome) => draw("what-if", outcome?.curves && panel(outcome)),
);

function panel(outcome) {
  const { model, curves } = outcome;
  const reach = ({ name }) =>
    Math.max(...curves[name].probability) - Math.min(...curves[name].probability);
  const features = model.features
    .filter(({ name }) => curves[name]?.values.length)
    .sort((a, b) => reach(b) - reach(a));
  const highest = Math.max(
    outcome.answer.probability,
    outcome.answer.threshold,
    ...features.flatMap(({ name }) => curves[name].probability),
  );
  const top = SCALES.find((each) => each >= highest); // all charts share it
  const charts = features.map((feature) => chart(feature, outcome, top));
  const rest = charts.splice(SHOWN_AT_FIRST);
  return el(
    "section",
    { class: "panel", "aria-labelledby": "what-if-title" },
    el("h2", { id: "what-if-title" }, "What if a measurement were different?"),
    el("p", { class: "hint" }, CAVEAT),
    el("div", { class: "plots small" }, charts),
    rest.length > 0 &&
      el(
        "details",
        {},
        el("summary", {}, `The other ${rest.length}`),
        el("div", { class: "plots small" }, rest),
      ),
  );
}

function chart(
  { name, title, unit, whole, levels, otherUnits, distribution },
  { form, values, answer, curves },
  top,
) {
  const curve = curves[name];
  const figure = (content) => el("figure", {}, el("h3", {}, title), content);
  if (levels.length) {
    const isUnseen = (level) => distribution?.counts[levels.indexOf(level)] === 0;
    const detail = (level) =>
      [level === values[name] && "this patient", isUnseen(level) && "never seen"]
        .filter(Boolean)
        .join(", ");
    const row = (level, at) => ({
      title: level,
      detail: detail(level),
      value: curve.probability[at],
    });
    return figure(
      bars(curve.values.map(row), percent, { signed: false, top, guide: answer.threshold }),
    );
  }
  const [factor, shownUnit] = [otherUnits[form.units[name]] ?? 1, form.units[name] || unit || ""];
  const dots = values[name] === null ? [] : [[values[name] / factor, answer.probability]];
  const others = curve.values
    .map((value, at) => [value / factor, curve.probability[at]])
    .filter(([x]) => x !== dots[0]?.[0]);
  const line = [...others, ...dots].sort(([a], [b]) => a - b);
  const exact = (value) => `${Number(value.toPrecision(4))} ${shownUnit}`.trim();
  const x = { title: shownUnit, low: line[0][0], high: line.at(-1)[0], whole, tick: String, exact };
  const guide = [
    [x.low, answer.threshold],
    [x.high, answer.threshold],
  ];
  return figure(plot({ title, x, y: { title: "Risk", high: top }, line, dots, guide }));
}
