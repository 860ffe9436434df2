// What happens to one patient's form. The service reads all text, whether typed or pasted.
import { post } from "./api.js";
import { choose } from "./models.js";
import { currentForm, currentOutcome, state, update, withForm } from "./state.js";

export function edit(part, name, value) {
  const form = currentForm();
  update(withForm({ ...form, [part]: { ...form[part], [name]: value } }));
}

export const clear = () => update({ ...withForm(), outcome: null });

export function fillExample(values) {
  const cells = Object.entries(values).map(([name, value]) => [name, String(value ?? "")]);
  update(withForm({ cells: Object.fromEntries(cells), units: {} }));
  predict();
}

/** The last patient's answer goes at once. Their values stay until the next can be read. */
export const paste = (text) => answer({ text });

export const predict = () => answer(currentForm());

async function answer(entry, triesLeft = 2) {
  const { model } = state;
  const show = (parts) => update({ outcome: { model, form: currentForm(), ...parts } });
  show({ isPending: true });
  let pending = state.outcome;
  const isWanted = () => currentOutcome() === pending;
  try {
    const { cells, units, values, problems, model_version } = await post(
      `models/${model.name}/read`,
      { units: currentForm().units, ...entry },
    );
    if (!isWanted()) return;
    const path = `predict/${model.name}`;
    const isReadable = !Object.keys(problems).length;
    if (entry.text) update(withForm({ cells, units: { ...currentForm().units, ...units } }));
    show({ isPending: true });
    pending = state.outcome;

    const replies = isReadable
      ? await Promise.all([post(`${path}?explain=true`, values), post(`${path}/what-if`, values)])
      : [];
    if (!isWanted()) return;
    if ([{ model_version }, ...replies].some((reply) => reply.model_version !== model.version)) {
      await choose(model.name);
      if (triesLeft && state.model.name === model.name) await answer(currentForm(), triesLeft - 1);
      else if (isWanted()) show({ error: "The service is changing to a new version. Try again." });
    } else {
      show({ problems, values, answer: replies[0], curves: replies[1]?.curves });
    }
  } catch (error) {
    if (isWanted()) show({ error: error.message, isOutage: error.isOutage });
    if (error.status === 404) choose(model.name);
  }
}
