// Score a dropped file: a summary, the bad rows, and the scored file to download.
import { request } from "./api.js";
import { $, count, el, table, words } from "./dom.js";

const MOST_BAD_ROWS = 50;
let turn = 0; // only the latest file's result is shown
let download = "";

export function prepareUpload(card) {
  turn++;
  $("file-result").replaceChildren();
  $("file").onchange = ({ target }) => {
    if (target.files.length) score(card, target.files[0]);
    target.value = ""; // so that the same file, corrected, can be chosen again
  };
  // A drop anywhere counts: otherwise the browser would leave the page to open the file.
  document.ondragover = (event) => (event.preventDefault(), $("drop").classList.add("over"));
  document.ondragleave = () => $("drop").classList.remove("over");
  document.ondrop = (event) => {
    $("drop").classList.remove("over");
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    score(card, event.dataTransfer.files[0]);
  };
}

async function score(card, file) {
  const mine = ++turn;
  const show = (...parts) => {
    if (mine !== turn) return;
    $("file-result").replaceChildren(el("h3", {}, file.name), ...parts);
    $("file-result").scrollIntoView({ block: "nearest" });
  };
  const send = (Accept) =>
    request(`predict/${card.model}/file`, { method: "POST", body: file, headers: { Accept } });
  show(el("p", { class: "hint" }, "Scoring…"));
  try {
    const reply = await (await send("application/json")).json();
    const csv = await send("text/csv");
    if (csv.headers.get("X-Model-Version") !== reply.model_version) return score(card, file);
    const blob = await csv.blob();
    if (mine !== turn) return;
    URL.revokeObjectURL(download);
    download = URL.createObjectURL(blob);
    show(...report(card, file, reply.predictions));
  } catch (error) {
    const messages = error.problems?.map(({ msg }) => msg) ?? [error.message];
    show(el("ul", { class: "note bad" }, messages.map((message) => el("li", {}, message))));
  }
}

function report(card, file, rows) {
  const bad = rows.filter((row) => row.error);
  const tiles = [
    [rows.length - bad.length, "scored"],
    [rows.filter((row) => row.prediction === card.labels[1]).length, `predicted ${words(card.labels[1])}`],
    [rows.filter((row) => row.warnings?.length).length, "with warnings"],
    [bad.length, "not scored"],
  ].map(([number, what]) => el("li", {}, el("strong", {}, count(number)), ` ${what}`));
  const name = `${file.name.replace(/\.[^.]*$/, "")}-scored.csv`;
  const shown = bad.slice(0, MOST_BAD_ROWS).map(({ row, error }) => [String(row), error]);
  return [
    el("ul", { class: "tiles" }, tiles),
    el("a", { class: "button primary", href: download, download: name }, "Download the scored file"),
    bad.length ? table(["Row", "Why it was not scored"], shown) : "",
    bad.length > shown.length ? el("p", { class: "hint" }, "The scored file lists the rest.") : "",
  ];
}
