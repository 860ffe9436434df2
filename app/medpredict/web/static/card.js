// The model card: what the model is for, where it came from, how well it does, and its drift.
import { bars, plot } from "./charts.js";
import { draw, el, table } from "./dom.js";
import { count, percent, rowCount, short, span, titled, words } from "./wording.js";
import { state, watch } from "./state.js";

// Each figure in lay words, its usual name, and whether it is a share.
const FIGURES = {
  sensitivity: ["Of the patients with the outcome, it flags", "sensitivity", true],
  specificity: ["Of those without it, it clears", "specificity", true],
  ppv: ["When it flags, it is right in", "positive predictive value", true],
  npv: ["When it does not flag, it is right in", "negative predictive value", true],
  auc: [
    "It gives a patient with the outcome a higher risk than one without in",
    "area under the ROC curve; chance is 50%",
    true,
  ],
  observed_expected: ["Cases found for each one that it expects", "1 is right"],
  brier: ["The typical squared error of a risk", "Brier score; lower is better"],
};
const UNMEASURED =
  "How well it predicts has not been measured here. To find out, send a file of your own patients with their outcomes.";
const UPDATES = {
  intercept: "Its risks were moved",
  slope: "Its risks were moved and spread",
  none: "Its threshold was set",
};
const AUTOMATIC_AT_ZERO = ["max_features", "min_leaf", "bags"];
const MOST_BARS = 10;
const FEWEST_ROWS = 5;

watch(
  () => [state.model],
  (model) => model && draw("card", describe(model)),
);

watch(
  () => [state.model, state.drift],
  (model, drift) => {
    if (!model || drift?.model_version !== model.version || !model.features[0].distribution)
      return draw("drift");
    const shifts = (drift.shifted ?? []).map(({ message }) =>
      el("p", { class: "note warn" }, titled(model, message)),
    );
    draw(
      "drift",
      el("h3", {}, "Its input since this version went into service"),
      el("p", {}, titled(model, drift.message)),
      shifts,
    );
  },
);

watch(
  () => [state.model, state.shadow],
  (model, shadow) => {
    const isCurrent = model && shadow?.live_version === model.version;
    draw("shadow", isCurrent && el("p", {}, describeShadow(shadow)));
  },
);

function describeShadow({ model_version, rows, newly_flagged, no_longer_flagged }) {
  const trial = `Version ${model_version} is on trial beside this one, and gives none of the answers here`;
  if (!rows) return `${trial}.`;
  return `${trial}: of ${rowCount(rows)}, it would newly flag ${count(newly_flagged)} and no longer flag ${count(no_longer_flagged)}.`;
}

function describe(model) {
  const { card, features, equation } = model;
  const { data, algorithm, threshold, performance, importances, odds_ratios } = card;
  const target = threshold.target_sensitivity;
  const fitted = data ? `, fitted to ${rowCount(data.rows)}` : "";
  const facts = [
    ["Applies to", card.applies_to],
    ["Not for", card.not_for],
    ["Origin", card.origin],
    ["Data", data && `${data.origin} ${data.credit ?? ""}`],
    [
      "Model",
      `${algorithm.name[0].toUpperCase()}${algorithm.name.slice(1)}${fitted}; version ${card.model_version}.`,
    ],
    ["History", lineage(card)],
    [
      "Threshold",
      `Patients are flagged from ${percent(threshold.value)}, ${target ? `which was chosen to catch ${Math.round(target * 100)}% of cases` : "which was set for this service"}.`,
    ],
    ["Gaps", titled(model, card.missing_values)],
    ["Notes", titled(model, (card.notes ?? []).join(" "))],
  ].filter(([, text]) => text?.length);
  const steps = Object.entries(equation).map(([name, text]) => `${name} = ${text}`);
  return [
    el(
      "div",
      { class: "halves" },
      el(
        "dl",
        {},
        facts.map(([term, text]) => [el("dt", {}, term), el("dd", {}, text)]),
      ),
      el(
        "div",
        {},
        performance ? figures(performance) : el("p", { class: "note warn" }, UNMEASURED),
      ),
    ),
    (performance || importances) &&
      el(
        "div",
        { class: "plots" },
        performance && [roc(card), calibration(card)],
        importances && importance(card),
      ),
    steps.length > 0 && details("The equation", el("pre", {}, steps.join("\n"))),
    odds_ratios?.length > 0 && details("Odds ratios", oddsRatios(card)),
    details("Ranges and settings", [
      ranges(
        features,
        `${card.origin ? "In the reference rows" : "Seen in training"}, rounded outwards`,
      ),
      data &&
        el(
          "p",
          { class: "hint" },
          `Settings: ${settings(algorithm)}.`,
          data.sha256 && ` Data SHA-256: ${data.sha256}.`,
        ),
    ]),
  ];
}

const details = (title, content) => el("details", {}, el("summary", {}, title), content);

function ranges(features, heading) {
  const width = features.some((feature) => "training_range" in feature) ? 3 : 2;
  const cells = ({ title, unit, levels, accepted_range, training_range }) => [
    unit ? `${title} (${unit})` : title,
    levels.length ? levels.join(", ") : accepted_range.join(" to "),
    training_range === null ? "not used" : levels.length ? "" : (training_range ?? []).join(" to "),
  ];
  return table(
    ["Measurement", "Accepted", heading].slice(0, width),
    features.map((feature) => cells(feature).slice(0, width)),
  );
}

function figures({ figures, method }) {
  const row = ([name, [words, term, isShare]]) => {
    const [value, low, high] = ["value", "low", "high"].map((key) =>
      isShare ? percent(figures[name][key]) : figures[name][key].toFixed(3),
    );
    return [[words, el("span", { class: "unit" }, ` (${term})`)], value, span(low, high)];
  };
  const rows = Object.entries(FIGURES).filter(([name]) => typeof figures[name]?.low === "number");
  return [
    table(["How well it does", "Value", "Likely range"], rows.map(row)),
    el("p", { class: "hint" }, `The likely range is the 95% interval. ${method}`),
  ];
}

function oddsRatios({ features, odds_ratios }) {
  const row = ({ feature, value, against, odds_ratio: ratio }) => {
    const { title, unit } = features.find(({ name }) => name === feature);
    return [
      title,
      `${value ?? "not measured"} against ${against} ${unit ?? ""}`,
      short(ratio.value),
      span(short(ratio.low), short(ratio.high)),
    ];
  };
  return table(
    ["Measurement", "Compared", "Multiplies the odds by", "Likely range"],
    odds_ratios.map(row),
  );
}

function lineage({ lineage = [], replaces, data }) {
  const steps = lineage.map(
    ({ parent, method, cohort }) =>
      `Recalibrated from version ${parent}. ${UPDATES[method]} to fit ${count(cohort.rows)} rows. ${cohort.origin}`,
  );
  const trained = replaces
    ? `Trained to replace version ${replaces.model_version}.`
    : "Trained on the data above, and not recalibrated.";
  return steps.length ? steps.map((step) => el("p", {}, step)) : data && trained;
}

function settings({ settings, seed }) {
  const shown = Object.entries(settings).filter(
    ([name, value]) => value !== 0 || !AUTOMATIC_AT_ZERO.includes(name),
  );
  return [...shown, ["seed", seed]]
    .map(([name, value]) => `${words(name)} ${{ true: "yes", false: "no" }[value] ?? value}`)
    .join(", ");
}

const figure = (title, chart, caption) =>
  el("figure", {}, el("h3", {}, title), chart, el("figcaption", { class: "hint" }, caption));

function roc({ performance, threshold }) {
  const line = performance.roc.map((point) => [
    point.false_positive_rate,
    point.true_positive_rate,
  ]);
  const dots = [[1 - threshold.specificity, threshold.sensitivity]];
  const chart = plot({
    x: { title: "False alarms", exact: (share) => `${percent(share)} false alarms` },
    y: { title: "Cases caught" },
    line,
    dots,
  });
  return figure(
    "ROC curve",
    chart,
    "Each threshold trades cases caught for false alarms. The dot is this model’s.",
  );
}

function calibration({ performance }) {
  const dots = performance.calibration
    .filter((point) => point.rows >= FEWEST_ROWS)
    .map((point) => [point.predicted, point.observed]);
  const chart = plot({
    x: { title: "Predicted risk", exact: (share) => `a predicted ${percent(share)}` },
    y: { title: "Share that were cases" },
    line: dots,
    dots,
  });
  return figure(
    "Calibration",
    chart,
    `Near the diagonal, a risk means what it says. Each dot is ${FEWEST_ROWS} rows or more.`,
  );
}

function importance({ features, importances }) {
  const rows = features
    .map(({ name, title }) => ({ title, value: Math.abs(importances.values[name]) }))
    .sort((a, b) => b.value - a.value);
  const which =
    rows.length > MOST_BARS ? `The ${MOST_BARS} largest of ${rows.length}` : "All measurements";
  const chart = bars(rows.slice(0, MOST_BARS), (value) => value.toFixed(2), { signed: false });
  return figure(
    "Importance",
    chart,
    `${which}. A longer bar moves the risk more (${importances.kind}).`,
  );
}
