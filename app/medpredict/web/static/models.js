// Which model is shown, and following the service when that model changes or goes.
import { get } from "./api.js";
import { state, update } from "./state.js";

let latest = null; // only the latest choice may finish

/** Show this model, or else the first. If that fails, the model that was shown stays. */
export async function choose(wanted, options = {}) {
  const mine = Symbol();
  latest = mine;
  if (!options.quietly) update({ loading: wanted !== state.model?.name });
  try {
    const { models } = await get("models", options);
    const { name } = models.find(({ name }) => name === wanted) ?? models[0];
    const loaded = await load(name, options);
    if (latest !== mine) return;
    const model = JSON.stringify(loaded) === JSON.stringify(state.model) ? state.model : loaded;
    const notice = model === state.model && name === wanted ? state.notice : noticeOf(wanted, model);
    const forms = model === state.model ? state.forms : { ...state.forms, [name]: fitted(state.forms[name], model) };
    // The service has answered, so a message that it cannot be reached is out of date.
    const outcome = state.outcome?.isOutage ? null : state.outcome;
    update({ models, model, notice, forms, outcome, trouble: null, loading: false });
    refreshDrift();
  } catch (error) {
    if (latest !== mine || (options.quietly && !state.loading)) return;
    update({ loading: false, trouble: { message: error.message, wanted } });
  }
}

function noticeOf(wanted, { name, version, card }) {
  const shown = state.model;
  if (wanted && wanted !== name) {
    return `The service has no model “${wanted === shown?.name ? shown.card.title : wanted}” now. This is ${card.title}, which predicts something else.`;
  }
  if (shown?.name !== name) return "";
  return shown.version === version ? "This model’s description has been corrected." : `This model has a new version, ${version}. Its answers may differ.`;
}

async function load(name, options) {
  const [card, form] = await Promise.all([get(`models/${name}`, options), get(`models/${name}/form`, options)]);
  const features = card.features.map((feature) => ({ ...feature, ...form.features[feature.name] }));
  return { name, version: card.model_version, card, features, equation: form.equation };
}

/** A value whose unit or level no longer exists would mean something else, so it is cleared. */
function fitted(form, { features }) {
  if (!form) return undefined;
  const exists = ({ name, levels, otherUnits }) =>
    (!form.units[name] || form.units[name] in otherUnits) && (!levels.length || !form.cells[name] || levels.includes(form.cells[name]));
  const names = features.filter(exists).map(({ name }) => name);
  const kept = (part) => Object.fromEntries(Object.entries(part).filter(([name]) => names.includes(name)));
  return { cells: kept(form.cells), units: kept(form.units) };
}

/** Look again in the background. A failure is not worth a message, as nobody asked. */
export function refresh() {
  const wanted = state.trouble?.wanted ?? state.model?.name;
  return wanted === undefined || state.loading ? undefined : choose(wanted, { quietly: true });
}

async function refreshDrift() {
  const drift = await get(`models/${state.model.name}/drift`, { quietly: true }).catch(() => null);
  if (drift?.model_version === state.model.version) update({ drift });
  const shadow = await get(`models/${state.model.name}/shadow`, { quietly: true }).catch(() => null);
  update({ shadow });
}
