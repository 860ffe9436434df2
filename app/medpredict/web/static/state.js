// The one state that the page is drawn from. Its parts are replaced, and never changed in place.

export const state = {
  models: [],
  model: null, // the card and the task of the model that is shown
  loading: false, // whether another is on its way
  trouble: null, // why a model could not be loaded, and which
  notice: "",
  forms: {}, // for each model's name: the text of each field, and the units that were chosen
  outcome: null, // of the last prediction, with the model and the form that it is for
  upload: null, // the last file, with its choices, its results and the name of its model
  progress: 0, // the share of that file that has been sent
  drift: null,
  shadow: null,
};

const EMPTY_FORM = { cells: {}, units: {} };
const views = [];

export const currentForm = () => state.forms[state.model?.name] ?? EMPTY_FORM;

/** An answer is shown only beside the very values and model that it was given for. */
export function currentOutcome() {
  const { outcome, model } = state;
  return outcome && outcome.model === model && outcome.form === currentForm() ? outcome : null;
}

export const currentUpload = () => (state.upload?.modelName === state.model?.name ? state.upload : null);

export const withForm = (form = EMPTY_FORM) => ({ forms: { ...state.forms, [state.model.name]: form } });

/** Call `draw` with what `select` gives, whenever any part of that has been replaced. */
export function watch(select, draw) {
  views.push({ select, draw, drawn: null });
}

export function update(changes) {
  Object.assign(state, changes);
  for (const view of views) {
    const parts = view.select();
    if (view.drawn?.every((part, at) => part === parts[at])) continue;
    view.drawn = parts;
    view.draw(...parts);
  }
}
