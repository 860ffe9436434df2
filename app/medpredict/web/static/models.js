// Which model is shown, and following the service when that model changes or goes.
import { pinned, requestJson } from "./api.js";
import { state, update } from "./state.js";

let latest = null; // only the latest choice may finish

/** Show this model, or else the first. If that fails, the model that was shown stays. */
export async function choose(wanted, options = {}) {
  const mine = Symbol();
  latest = mine;
  update({ isLoading: wanted !== state.model?.name });
  try {
    const { models } = await requestJson("models", options);
    const entry = models.find(({ name }) => name === wanted) ?? models[0];
    const model = await load(entry, options);
    if (latest === mine) show(models, model, wanted);
  } catch (error) {
    if (latest === mine) update({ isLoading: false, trouble: { message: error.message, wanted } });
  }
}

/** Look again at the model that is shown. */
export async function refresh() {
  if (state.model && !state.isLoading) await choose(state.model.name, { inBackground: true });
}

async function load({ name, version }, options) {
  const form = await requestJson(pinned(`models/${name}/form`, { version }), options);
  const features = form.card.features.map((feature, at) => ({ ...feature, ...form.features[at] }));
  const model = { ...form, name, version, features };
  const isUnchanged = JSON.stringify(model) === JSON.stringify(state.model);
  return isUnchanged ? state.model : model;
}

function show(models, model, wanted) {
  const isUnchanged = model === state.model && model.name === wanted;
  const notice = isUnchanged ? state.notice : noticeOf(wanted, model);
  // The service has answered, so a message that it cannot be reached is out of date.
  const outcome = state.outcome?.isOutage ? null : state.outcome;
  update({ models, model, notice, outcome, trouble: null, isLoading: false });
  refreshReport(model, "drift");
  refreshReport(model, "shadow");
}

function noticeOf(wanted, { name, version, card }) {
  const shown = state.model;
  if (wanted && wanted !== name) {
    const title = wanted === shown?.name ? shown.card.title : wanted;
    const instead = `This is ${card.title}, which predicts something else.`;
    return `The service has no model “${title}” now. ${instead}`;
  }
  if (shown?.name !== name) return "";
  if (shown.version === version) return "This model’s description has been corrected.";
  return `This model has a new version, ${version}. Its answers may differ.`;
}

async function refreshReport(model, kind) {
  const path = `models/${model.name}/${kind}`;
  const report = await requestJson(path, { inBackground: true }).catch(() => null);
  if (model === state.model) update({ [kind]: report });
}
