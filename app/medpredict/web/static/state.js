// The one state that the page is drawn from. Its parts are replaced, and never changed in place.

export const state = {
  models: [],
  model: null, // the version that is shown: its card, and what its form and panel need
  isLoading: false, // whether another model is on its way
  trouble: null, // why the service could not be asked, and for which model
  notice: "",
  drift: null,
  shadow: null,
  forms: {}, // what has been typed for one patient, by the model's name
  outcome: null, // the last answer for one patient, with the model and the form that it is for
  upload: null, // the last file, with its outline and the choices about it
  result: null, // what became of a file, with the inputs that it is for
  transfer: null, // the request with a file that is under way
  download: null, // the scored file that is being made in a second format, or why that failed
};

const views = [];

/** Call `draw` with what `select` gives, whenever any part of that has been replaced. */
export function watch(select, draw) {
  views.push({ select, draw, drawn: null });
}

export function update(changes) {
  Object.assign(state, changes);
  for (const view of views) {
    const parts = view.select();
    const isDrawn = view.drawn?.every((part, at) => part === parts[at]);
    if (isDrawn) continue;
    view.drawn = parts;
    view.draw(...parts);
  }
}
