// The frame of the page. Each module that it imports draws one part, from the state.
import "./card.js";
import "./file.js";
import "./form.js";
import "./reading.js";
import "./result.js";
import "./what-if.js";
import { $, draw, el } from "./dom.js";
import { choose, refresh } from "./models.js";
import { state, watch } from "./state.js";

const REFRESH_SECONDS = 10;

watch(() => [state.trouble], (trouble) => {
  const retry = trouble && el("button", { onclick: () => choose(trouble.wanted) }, "Try again");
  draw("page-error", trouble && el("p", { class: "note bad actions" }, trouble.message, retry));
});

watch(() => [state.notice, state.loading], (notice, loading) => {
  draw("notice", loading ? el("p", { class: "note" }, "Loading the model…") : notice && el("p", { class: "note warn" }, notice));
});

// A click changes the address, so that Back returns to the model before.
watch(() => [JSON.stringify(state.models)], () => {
  const radio = (name) => el("input", { type: "radio", name: "model", value: name, onchange: () => (location.hash = name) });
  draw("models", state.models.map(({ name, title }) => el("label", {}, radio(name), title)));
});

// The mark is always on the model whose form is shown, also while another is loading.
watch(() => [state.model, state.models, state.trouble, state.loading], (model, _, __, loading) => {
  if (!model) return;
  for (const radio of $("models").elements) radio.checked = radio.value === model.name;
  if (!loading) history.replaceState(null, "", `#${model.name}`);
  $("purpose").textContent = model.card.purpose + (model.card.data?.simulated ? " It is trained on simulated rows." : "");
  $("content").hidden = false;
});

const followAddress = () => choose(location.hash.slice(1));
addEventListener("hashchange", followAddress);
addEventListener("focus", refresh);
setInterval(() => document.hidden || refresh(), REFRESH_SECONDS * 1000);
followAddress();
