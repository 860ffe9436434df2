// When the service needs something chosen before it can read a file, the page asks.
import { el, words } from "./dom.js";
import { choose } from "./models.js";
import { state } from "./state.js";
import { score, validate } from "./upload.js";

const ENCODINGS = {
  cp1252: "Western European",
  cp1250: "Central European",
  cp1251: "Cyrillic",
  cp1253: "Greek",
  cp1254: "Turkish",
  cp1255: "Hebrew",
  cp1256: "Arabic",
  cp1257: "Baltic",
  cp874: "Thai",
  cp932: "Japanese",
  gb18030: "Chinese",
  cp949: "Korean",
};

const same = (values) => values.map((value) => [value, value]);

/** A required choice among [value, text] pairs. Its name and value go into the query string. */
function select(label, name, options) {
  const choices = options.map(([value, text]) => el("option", { value }, text));
  const control = el("select", { name, required: true }, el("option", { value: "" }, "Choose…"), choices);
  return el("label", { class: "field" }, label, control);
}

function question(selects, button, onAnswer) {
  const onsubmit = (event) => {
    event.preventDefault();
    onAnswer([...new FormData(event.target)]);
  };
  return el("form", { class: "question", onsubmit }, el("div", { class: "list" }, selects), el("button", { class: "primary" }, button));
}

function columnSelect(name, columns) {
  const { title, unit, optional, otherUnits } = state.model.features.find((feature) => feature.name === name);
  const units = [[name, unit], ...Object.keys(otherUnits).map((other) => [`${name} (${other})`, other])];
  const options = columns.flatMap((column) => units.map(([key, shown]) => [`${key}=${column}`, shown ? `${column}, in ${shown}` : column]));
  return select(`Which column is ${title}?`, "column", optional ? [...options, [`${name}=`, "None: it was not measured"]] : options);
}

/** With fewer spare columns than required features, no answer could mend the file. */
function mayBeAmong({ features, columns }) {
  const required = state.model.features.filter(({ name, optional }) => features.includes(name) && !optional);
  return columns.length >= Math.max(required.length, 1);
}

export function askHowToRead({ file, choices, error: { problems } }) {
  const selects = [];
  for (const { type, ctx = {} } of problems) {
    if (ctx.models) {
      const { name, title } = state.models.find((model) => model.name === ctx.models[0]) ?? {};
      const onclick = () => choose(name).then(() => state.model.name === name && score(file));
      return name && el("button", { class: "primary question", onclick }, `Score it with ${title}`);
    }
    if (ctx.sheets) selects.push(select("Which sheet?", "sheet", same(ctx.sheets)));
    if (ctx.features && mayBeAmong(ctx)) selects.push(ctx.features.map((name) => columnSelect(name, ctx.columns)));
    if (type === "encoding") selects.push(select("Which alphabet is it in?", "encoding", Object.entries(ENCODINGS)));
  }
  return selects.length > 0 && question(selects, "Score the file", (answers) => score(file, merged(choices, answers)));
}

export function askAboutEncoding({ file, choices, summary: { encoding } }) {
  if (!encoding || /^(ascii|utf-8)/.test(encoding)) return null;
  const selects = select("Which alphabet is it in?", "encoding", Object.entries(ENCODINGS));
  const hint = `The text was read as ${ENCODINGS[encoding] ?? encoding}. Do letters look wrong?`;
  return el("details", {}, el("summary", {}, hint), question(selects, "Score it again", (answers) => score(file, merged(choices, answers))));
}

export function askAboutLabels({ labelChoices = [], validation: { problems } }) {
  const { ctx = {} } = problems[0];
  const disease = words(state.model.card.labels[1]);
  const selects = [
    ctx.columns?.length > 0 && select("Which column holds the true outcome?", "label_column", same(ctx.columns)),
    ctx.labels?.length > 0 && select(`Which value means “${disease}”?`, "positive_label", same(ctx.labels)),
  ].filter(Boolean);
  return selects.length > 0 && question(selects, "Validate the model", (answers) => validate(merged(labelChoices, answers)));
}

/** A new answer replaces an earlier one, except that there is a `column` for each feature. */
const merged = (earlier, answers) => [
  ...earlier.filter(([name]) => name === "column" || !answers.some(([answered]) => answered === name)),
  ...answers,
];
