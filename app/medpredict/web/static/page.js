// Choose a model, and hand its card to the parts of the page.
import { json } from "./api.js";
import { showCard } from "./card.js";
import { $, el, say } from "./dom.js";
import { prepareUpload } from "./file.js";
import { buildForm } from "./form.js";

async function choose(name) {
  const card = await json(`models/${name}`);
  if ($("models").querySelector(":checked").value !== name) return;
  history.replaceState(null, "", `#${name}`);
  const simulated = card.data.simulated ? " It is trained on simulated rows." : "";
  $("purpose").textContent = card.purpose + simulated;
  buildForm(card);
  prepareUpload(card);
  showCard(card);
  say($("page-error"), "");
  $("content").hidden = false;
}

async function start() {
  const { models } = await json("models");
  const first = models.find(({ name }) => location.hash === `#${name}`) ?? models[0];
  for (const { name, title } of models) {
    const checked = name === first.name;
    const onchange = () => choose(name).catch(fail);
    const radio = el("input", { type: "radio", name: "model", value: name, checked, onchange });
    $("models").append(el("label", {}, radio, title));
  }
  await choose(first.name);
}

const fail = (error) => say($("page-error"), error.message);

start().catch(fail);
