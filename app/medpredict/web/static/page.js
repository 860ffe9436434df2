// The frame of the page. Each module that it imports draws one part, from the state.
import "./card.js";
import "./file.js";
import "./form.js";
import "./result.js";
import "./what-if.js";
import { $, draw, el } from "./dom.js";
import { choose, refresh } from "./models.js";
import { state, watch } from "./state.js";

const REFRESH_SECONDS = 20;

watch(() => [state.trouble], (trouble) => {
  const retry = trouble && el("button", { onclick: trouble.retry }, "Try again");
  draw("page-error", trouble && el("p", { class: "note bad actions" }, trouble.message, retry));
});

watch(() => [state.notice], (notice) => draw("notice", notice && el("p", { class: "note warn" }, notice)));

watch(() => [JSON.stringify(state.models)], () => {
  const radio = (name) => el("input", { type: "radio", name: "model", value: name, onchange: () => choose(name) });
  draw("models", state.models.map(({ name, title }) => el("label", {}, radio(name), title)));
});

// After a switch that failed, this puts the choice and the address back to the model that is shown.
watch(() => [state.model, state.models, state.trouble], (model) => {
  if (!model) return;
  for (const radio of $("models").elements) radio.checked = radio.value === model.name;
  history.replaceState(null, "", `#${model.name}`);
  $("purpose").textContent = model.card.purpose + (model.card.data.simulated ? " It is trained on simulated rows." : "");
  $("content").hidden = false;
});

const followAddress = () => choose(location.hash.slice(1));
addEventListener("hashchange", followAddress);
addEventListener("focus", refresh);
setInterval(() => document.hidden || refresh(), REFRESH_SECONDS * 1000);
followAddress();
