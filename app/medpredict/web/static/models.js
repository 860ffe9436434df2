// Which model is shown, and following the service when that model is replaced.
import { get } from "./api.js";
import { state, update } from "./state.js";

let latest = null; // only the latest choice may finish

/** Show this model, or else the first. If that fails, the model that was shown stays. */
export async function choose(wanted) {
  const mine = Symbol();
  latest = mine;
  try {
    const { models } = await get("models");
    const { name, version } = models.find(({ name }) => name === wanted) ?? models[0];
    const isShown = state.model?.name === name;
    const model = isShown && state.model.version === version ? state.model : await load(name);
    if (latest !== mine) return;
    const isNew = isShown && model !== state.model;
    const notice = isNew ? `The service’s model was replaced. This is version ${model.version}.` : "";
    update({ models, model, notice, trouble: null });
    refreshDrift();
  } catch (error) {
    if (latest === mine) update({ trouble: { message: error.message, retry: () => choose(wanted) } });
  }
}

async function load(name) {
  const [card, task] = await Promise.all([get(`models/${name}`), get(`models/${name}/task`)]);
  const features = card.features.map((feature) => ({
    ...feature,
    levels: feature.levels ?? [],
    otherUnits: task.features[feature.name]?.other_units ?? {},
  }));
  return { name, version: card.model_version, card, features };
}

/** Look again in the background. A failure is not worth a message, as nobody asked. */
export async function refresh() {
  const { model } = state;
  const found = model && (await get("models", { quietly: true }).catch(() => null));
  if (!found || model !== state.model) return;
  if (JSON.stringify(found.models) === JSON.stringify(state.models)) refreshDrift();
  else choose(model.name);
}

export async function refreshDrift() {
  const drift = await get(`models/${state.model.name}/drift`, { quietly: true }).catch(() => null);
  if (drift?.model_version === state.model.version) update({ drift });
}
