// The frame of the page. Each module that it imports draws one part, from the state.
import "./card.js";
import "./file.js";
import "./form.js";
import "./panel.js";
import "./result.js";
import "./what-if.js";
import { $, button, draw, el } from "./dom.js";
import { choose, refresh } from "./models.js";
import { state, update, watch } from "./state.js";

const REFRESH_SECONDS = 10;

function drawTrouble(trouble) {
  if (!trouble) return draw("page-error");
  const retry = button("Try again", () => choose(trouble.wanted));
  draw("page-error", el("p", { class: "note bad actions" }, trouble.message, retry));
}

function drawNotice(notice, isLoading) {
  if (isLoading) return draw("notice", el("p", { class: "note" }, "Loading the model…"));
  if (!notice) return draw("notice");
  const dismiss = button("Dismiss", () => update({ notice: "" }));
  draw("notice", el("p", { class: "note warn actions" }, notice, dismiss));
}

/** A click changes the address, so that Back returns to the model before. */
function modelChoice({ name, title }) {
  const onchange = () => (location.hash = name);
  const radio = el("input", { type: "radio", name: "model", value: name, onchange });
  return el("label", {}, radio, title);
}

/** The mark is always on the model whose form is shown, also while another is loading. */
function markModel(model, isLoading) {
  if (!model) return;
  for (const radio of $("models").elements) radio.checked = radio.value === model.name;
  if (!isLoading) history.replaceState(null, "", `#${model.name}`);
  const caveat = model.card.data?.simulated ? " It is trained on simulated rows." : "";
  $("purpose").textContent = model.card.purpose + caveat;
  $("content").hidden = false;
}

function followAddress() {
  choose(location.hash.slice(1));
}

watch(() => [state.trouble], drawTrouble);
watch(() => [state.notice, state.isLoading], drawNotice);
watch(
  () => [JSON.stringify(state.models)],
  () => draw("models", state.models.map(modelChoice)),
);
watch(() => [state.model, state.isLoading, state.models, state.trouble], markModel);

addEventListener("hashchange", followAddress);
addEventListener("focus", refresh);
setInterval(() => document.hidden || refresh(), REFRESH_SECONDS * 1000);
followAddress();
